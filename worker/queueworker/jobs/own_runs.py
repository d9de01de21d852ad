"""Tells a unique job that enqueues its own continuation from any other caller."""

from collections.abc import Callable
from typing import Any

from queueworker.jobs.context import Job, running


class OwnRuns:
    """The runs of one job name that are under way in this process."""

    def __init__(self) -> None:
        self._ids: set[int] = set()

    def callers(self) -> tuple[int, ...]:
        """The ids of the jobs that this code may belong to. A thread that a job starts does not inherit its context."""
        return (job.id,) if (job := running.get(None)) else tuple(self._ids)

    def around(self, call: Callable[[Job], Any]) -> Callable[[Job], Any]:
        def noted(job: Job) -> Any:
            self._ids.add(job.id)
            try:
                return call(job)
            finally:
                self._ids.discard(job.id)

        return noted

    def around_async(self, call: Callable[[Job], Any]) -> Callable[[Job], Any]:
        async def noted(job: Job) -> Any:
            self._ids.add(job.id)
            try:
                return await call(job)
            finally:
                self._ids.discard(job.id)

        return noted
