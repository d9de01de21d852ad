"""Where a drain's async jobs run. Waiting for one blocks a thread, which must not be that of a running loop."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from queueworker.runtime.children.event_loop import process_loop

T = TypeVar("T")


def with_process_loop(work: Callable[[], T]) -> T:
    """Call `work`, which runs async jobs on the process's event loop.

    It runs in the caller's thread, where debuggers and thread-local connections are, unless a loop is running there.
    """
    __tracebackhide__ = True

    def work_and_tidy() -> T:
        __tracebackhide__ = True
        try:
            return work()
        finally:
            _cancel_leftovers(loop)

    with ThreadPoolExecutor(1, "queueworker-drain") as thread:
        # A loop that was made in this thread would become its current one, which pytest-asyncio replaces and closes.
        loop = thread.submit(process_loop).result()
        if _loop_is_running():
            return thread.submit(contextvars.copy_context().run, work_and_tidy).result()
    return work_and_tidy()


def completing_on(loop: asyncio.AbstractEventLoop) -> Callable[[object], Any]:
    """A function for other threads, which awaits a job's result on `loop` and blocks until it has it."""

    async def capture(result: Awaitable[Any]) -> tuple[Any, BaseException | None]:
        try:
            return await result, None
        except BaseException as error:  # returned, because raising SystemExit here would stop the test's loop
            return None, error

    def complete(result: object) -> Any:
        if not inspect.isawaitable(result):
            return result
        value, error = asyncio.run_coroutine_threadsafe(capture(result), loop).result()
        if error:
            raise error
        return value

    return complete


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _cancel_leftovers(loop: asyncio.AbstractEventLoop) -> None:
    """Tasks that a job has left would otherwise wake up in some later test."""
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks, timeout=1))
