"""Waiting for the server's reply, up to a deadline. Neither keepalives nor statement_timeout notice a frozen server.

An exchange is a generator that sends, and yields whenever it has to wait for the socket. So the same one can be run
by a thread or by an event loop.
"""

import asyncio
import selectors
from collections.abc import Generator
from selectors import EVENT_READ, EVENT_WRITE
from time import monotonic
from typing import TypeVar

import psycopg
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus
from psycopg.pq.abc import PGconn, PGresult

T = TypeVar("T")
Exchange = Generator[int, None, T]  # yields the selector events that it waits for

# select() cannot take descriptors above 1023, except on Windows, which has no poll().
_Selector: type[selectors.BaseSelector] = getattr(selectors, "PollSelector", selectors.SelectSelector)
_loop_watches_sockets: dict[type, bool] = {}
# If a server starts a COPY, libpq repeats that result for ever. We never send nearly this many statements at once.
_MOST_RESULTS = 2000


class StatementFailed(Exception):
    def __init__(self, message: str, sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


def replies(pgconn: PGconn) -> Exchange[list[PGresult]]:
    """Finish sending, and return a result for each statement, or raise the first error among them."""
    results: list[PGresult] = []
    failure = None
    try:
        while pgconn.flush():
            yield EVENT_READ | EVENT_WRITE  # the server may stop reading until we have read its output
            pgconn.consume_input()
        while True:
            while pgconn.is_busy():
                yield EVENT_READ
                pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                if pgconn.status == ConnStatus.BAD:
                    raise psycopg.OperationalError("the server closed the connection")
                if not pgconn.pipeline_status:  # in a pipeline, None only separates statements
                    break
            elif result.status == ExecStatus.PIPELINE_SYNC:
                pgconn.exit_pipeline_mode()
                break
            elif result.status == ExecStatus.FATAL_ERROR:
                failure = failure or _failure(result)
            elif len(results) < _MOST_RESULTS:
                results.append(result)
            else:
                raise psycopg.OperationalError("the server sent results that nobody asked for")
    except psycopg.OperationalError:
        if not failure:  # a failure is the server's reason for hanging up, and says more
            raise
    if failure:
        raise failure
    return results


def _failure(result: PGresult) -> StatementFailed:
    message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message.strip().partition(b"\n")[0]
    state = result.error_field(DiagnosticField.SQLSTATE)
    return StatementFailed(message.decode(errors="replace"), state.decode() if state else None)


class Waiter:
    """Runs exchanges on one socket."""

    def __init__(self, socket: int) -> None:
        self._socket = socket
        self._selector = _Selector()
        self._events = EVENT_READ
        self._selector.register(socket, EVENT_READ)

    def is_ready(self, events: int, timeout: float | None) -> bool:
        if events != self._events:
            self._events = self._selector.modify(self._socket, events).events
        return bool(self._selector.select(timeout))

    def run(self, exchange: Exchange[T], deadline: float | None) -> T:
        end = None if deadline is None else monotonic() + deadline
        try:
            while True:
                if not self.is_ready(next(exchange), None if end is None else end - monotonic()):
                    raise StatementFailed(f"no answer within {deadline:g} s")
        except StopIteration as done:
            result: T = done.value
            return result

    def works_on_running_loop(self) -> bool:
        """Windows' default event loop cannot watch a socket that it does not own."""
        loop = asyncio.get_running_loop()
        if type(loop) not in _loop_watches_sockets:
            try:
                loop.add_reader(self._socket, lambda: None)
                loop.remove_reader(self._socket)
                _loop_watches_sockets[type(loop)] = True
            except NotImplementedError:
                _loop_watches_sockets[type(loop)] = False
        return _loop_watches_sockets[type(loop)]

    async def run_async(self, exchange: Exchange[T], deadline: float | None) -> T:
        loop = asyncio.get_running_loop()
        ready = loop.create_future()

        def wake(in_time: bool) -> None:
            if not ready.done():
                ready.set_result(in_time)

        end = loop.time() + (deadline or 0)
        timer = None if deadline is None else loop.call_at(end, wake, False)
        events = EVENT_READ
        loop.add_reader(self._socket, wake, True)
        try:
            while True:
                if (events := next(exchange)) & EVENT_WRITE:
                    loop.add_writer(self._socket, wake, True)
                # Check the clock too: if the timer and the socket fired in one turn of the loop, `ready` may hide it.
                if (timer and loop.time() >= end) or not await ready:
                    raise StatementFailed(f"no answer within {deadline:g} s")
                if events & EVENT_WRITE:
                    loop.remove_writer(self._socket)
                ready = loop.create_future()
        except StopIteration as done:
            result: T = done.value
            return result
        finally:
            if timer:
                timer.cancel()
            if events & EVENT_WRITE:
                loop.remove_writer(self._socket)
            loop.remove_reader(self._socket)
