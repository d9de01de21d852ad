"""A database connection that the supervisor's loop can use without ever waiting for it."""

import logging
import select
import threading
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import closing
from typing import Any, Concatenate, ParamSpec, TypeVar

from queueworker.errors import DatabaseError, SchemaError
from queueworker.rules.asking import Hint
from queueworker.runtime.supervisor.bell import Bell
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.notifications import Listener

P = ParamSpec("P")
T = TypeVar("T")

RETRY_DELAY = 0.5
DATABASE_ERRORS = (DatabaseError, SchemaError)

log = logging.getLogger("queueworker")


class Link:
    """Runs storage calls in a thread of its own, one at a time and in order, and rings `loop` after each.

    Between calls it listens for hints about `queues`, if it is given any.
    """

    def __init__(self, database: Database, loop: Bell, queues: Collection[str] = ()) -> None:
        self.database = database
        self.problem: str | None = None
        self.hints: deque[Hint] = deque()  # for the loop to take
        self._loop = loop
        self._queues = frozenset(queues)
        self._listener = Listener(database)
        self._prompted = False
        self._calls: deque[tuple[Callable[[Database], Any], Future[Any]] | None] = deque()
        self._bell = Bell()
        # A daemon, so that a call which hangs does not keep the worker from exiting.
        self._thread = threading.Thread(target=self._serve, name="queueworker-database", daemon=True)
        self._thread.start()

    def start(self, function: Callable[Concatenate[Database, P], T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """An error is logged with "will keep trying", so the caller has to try again."""

        def call(database: Database) -> T:
            try:
                self._listen()
                result = function(database, *args, **kwargs)
            except DATABASE_ERRORS as error:
                self.note(error)
                raise
            self.note(None)
            return result

        return self.start_quietly(call)

    def start_quietly(self, function: Callable[[Database], T]) -> Future[T]:
        """Like `start`, but it neither logs an error nor starts listening."""
        future: Future[T] = Future()
        self._calls.append((function, future))
        self._bell.ring()
        return future

    def note(self, error: Exception | None) -> None:
        """Log when a problem begins, changes or ends."""
        problem = str(error) if error else None
        if problem and problem != self.problem:
            log.warning("%s; will keep trying", problem)
        elif self.problem and not problem:
            log.info("the database at %s is answering again", self.database.address)
        self.problem = problem

    def prompt(self) -> None:
        """Have the worker ask for jobs now."""
        self._prompted = True
        self._loop.ring()

    def take_prompt(self) -> bool:
        if prompted := self._prompted:
            self._prompted = False
        return prompted

    def close(self) -> None:
        self._calls.append(None)
        self._bell.ring()
        self._thread.join(0.2)

    def _serve(self) -> None:
        with closing(self.database):
            while self._serve_next():
                pass

    def _serve_next(self) -> bool:
        """A function of its own, so that no reply stays in memory while the thread waits."""
        while not self._calls:
            self._wait()
        if (call := self._calls.popleft()) is None:
            return False
        function, future = call
        try:
            result = function(self.database)
            self._take_hints()
            future.set_result(result)
        except BaseException as error:
            future.set_exception(error)
        self._loop.ring()
        return True

    def _listen(self) -> None:
        if self._queues and self._listener.listen():
            self.prompt()  # hints may have been missed while it was not listening

    def _take_hints(self) -> bool:
        hints = [hint for hint in self._listener.take() if hint.queue in self._queues]
        self.hints += hints
        return bool(hints)

    def _wait(self) -> None:
        if self._take_hints():
            self._loop.ring()
        poll = select.poll()
        poll.register(self._bell, select.POLLIN)
        if (socket := self._listener.socket) is not None:
            poll.register(socket, select.POLLIN)
        ready = dict(poll.poll())
        self._bell.silence()
        if socket in ready:
            try:
                self._listener.receive()
            except DATABASE_ERRORS as error:
                self.note(error)
                self.prompt()  # the claim that follows will reconnect
