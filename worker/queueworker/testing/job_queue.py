"""What the `job_queue` fixture gives a test."""

import asyncio
import sys
from contextlib import suppress
from typing import Any, Unpack

from queueworker.control import Control, JobInfo
from queueworker.jobs.app import App
from queueworker.jobs.definition import JobDefinition
from queueworker.runtime.children.runners import Program
from queueworker.runtime.inline import InlineRun
from queueworker.storage.connections.pool import Pool
from queueworker.testing.calls import ExpectedCall
from queueworker.testing.drain import Drain, DrainOptions
from queueworker.testing.loops import completing_on, with_process_loop
from queueworker.testing.ticks import Ticks

_NOTHING_WAITS = (
    "No job is waiting. One that is enqueued with connection= shows once that has committed, "
    "and only if it is a connection to job_queue.dsn."
)


class JobQueue:
    """A test's own database. Arguments are compared as the job would get them, and any left out match anything."""

    def __init__(self, dsn: str, pool: Pool) -> None:
        self.dsn = dsn
        self.control = Control(pool, self._result_type)
        self._apps: list[App] = []  # those that have been drained, the latest last
        self._pool = pool
        self._ticks = Ticks(pool)

    def enqueued(self, job: JobDefinition[..., Any], /, *args: object, **kwargs: object) -> list[JobInfo]:
        """The matching jobs that are ready or scheduled, oldest first."""
        return list(filter(ExpectedCall(job, args, kwargs).matches, self._waiting()))

    def assert_enqueued(self, job: JobDefinition[..., Any], /, *args: object, **kwargs: object) -> JobInfo:
        """Fail unless a ready or scheduled job matches. Returns the oldest match, to check its queue or time."""
        __tracebackhide__ = True
        expected, waiting = ExpectedCall(job, args, kwargs), self._waiting()
        if found := next(filter(expected.matches, waiting), None):
            return found
        instead = f"Waiting instead:\n{expected.show(waiting)}" if waiting else _NOTHING_WAITS
        raise AssertionError(f"{expected} is not enqueued. {instead}")

    def assert_not_enqueued(self, job: JobDefinition[..., Any], /, *args: object, **kwargs: object) -> None:
        """Fail if a job that is ready or scheduled matches."""
        __tracebackhide__ = True
        expected = ExpectedCall(job, args, kwargs)
        if found := list(filter(expected.matches, self._waiting())):
            raise AssertionError(f"{expected} is enqueued:\n{expected.show(found)}")

    def drain(self, app: App, /, **options: Unpack[DrainOptions]) -> list[InlineRun]:
        """Run the app's due jobs in this process, and those that they enqueue. Returns the runs in order."""
        __tracebackhide__ = True
        self._apps.append(app)
        drain, program = Drain(**options), Program(app)
        return with_process_loop(lambda: drain.run(program, self._pool, self._ticks))

    async def drain_async(self, app: App, /, **options: Unpack[DrainOptions]) -> list[InlineRun]:
        """`drain`, with async jobs and hooks on the test's own event loop, and plain ones in a thread."""
        __tracebackhide__ = True
        self._apps.append(app)
        drain, program = Drain(**options), Program(app, completing_on(asyncio.get_running_loop()))
        return await asyncio.to_thread(drain.run, program, self._pool, self._ticks)

    def _result_type(self, name: str) -> Any:
        for app in reversed(self._apps):
            with suppress(KeyError):
                return app._result_type(name)
        raise KeyError(name)

    def _waiting(self) -> list[JobInfo]:
        # Scheduled first: a job that falls due between the two reads is then seen twice, and not missed.
        jobs = [
            *self.control.list(state="scheduled", limit=sys.maxsize - 1),
            *self.control.list(state="ready", limit=sys.maxsize - 1),
        ]
        return [self.control.get(job_id) for job_id in sorted({job.id for job in jobs})]
