"""Finding out whether a unique job is being enqueued by its own run. Such a call is not dropped as a duplicate."""

from collections.abc import Callable
from typing import Any

from queueworker.jobs.context import Job, running


class OwnRuns:
    """The runs of one job name that are under way in this process."""

    def __init__(self) -> None:
        self._ids: set[int] = set()

    def callers(self) -> tuple[int, ...]:
        """The id of the job that is making this call.

        A thread that a job has started has no current job. There, any run of this name may be the caller.
        """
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
