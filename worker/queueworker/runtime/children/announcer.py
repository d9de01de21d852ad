"""Puts a job on the board for each step of its tasks, so that a blocked loop or a crash has a culprit."""

import asyncio
from collections.abc import Coroutine, Generator
from typing import Any

from queueworker.jobs.context import running
from queueworker.runtime.ipc.board import JOB, Board


class Announcer:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._nowhere = memoryview(bytearray(8 * (JOB + 1))).cast("q")
        self.words = self._nowhere

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        self.words = self._board.words
        loop.set_task_factory(self._make_task)

    def stop(self, loop: asyncio.AbstractEventLoop) -> None:
        """From now on, a task that was left behind cannot hide a job that has the process to itself."""
        self.words = self._nowhere
        loop.set_task_factory(None)

    def _make_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        job = running.get(None)
        return asyncio.Task(Announced(coroutine, job.id if job else 0, self), loop=loop, **options)


class Announced(Coroutine[Any, Any, Any]):
    """Stands in for the coroutine of a task."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any], job_id: int, announcer: Announcer) -> None:
        self._coroutine = coroutine
        self.job_id = job_id
        self._announcer = announcer

    def send(self, value: Any, *, is_error: bool = False) -> Any:
        words = self._announcer.words
        outer, words[JOB] = words[JOB], self.job_id
        try:
            return self._coroutine.throw(value) if is_error else self._coroutine.send(value)
        finally:
            words[JOB] = outer

    def throw(self, error: Any, *_: Any) -> Any:
        return self.send(error, is_error=True)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # cr_frame and the like, which anyio and debuggers read


def jobs_with_tasks() -> set[int]:
    return {each.job_id for task in asyncio.all_tasks() if isinstance(each := task.get_coro(), Announced)}
