"""A worker without processes: it claims, runs and records one job at a time in the thread that calls it.

Claims, runners, rules and records are those of a real worker. What is missing is the supervisor, so nothing kills a
job for its time or memory.
"""

import asyncio
import contextvars
import os
import secrets
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic_ns, sleep
from typing import Any

from queueworker.jobs.context import Job, running
from queueworker.jobs.encoding import encode_result
from queueworker.jobs.producer import Producer
from queueworker.rules.call_options import timeout_of
from queueworker.rules.checkpoints import Checkpoint, superseded
from queueworker.rules.job import ClaimedJob, Outcome
from queueworker.rules.transitions import decide
from queueworker.runtime.children.failures import TimedOut, explain
from queueworker.runtime.children.runners import Program, Runner
from queueworker.runtime.stacks import describe_place
from queueworker.storage.connections.pool import Pool
from queueworker.storage.schedules import in_code
from queueworker.storage.workers import checkpoints, claims, declarations, registry, upkeep
from queueworker.storage.workers.bookmarks import Bookmarks
from queueworker.storage.workers.claims import ClaimRequest
from queueworker.storage.workers.registry import Registration
from queueworker.storage.workers.results import Results, record
from queueworker.storage.workers.running import Report, check_in

# Nothing renews the lease, and a job may sit in a debugger.
_LEASE = _KEEP_SUCCEEDED = 86_400.0


@dataclass(frozen=True)
class InlineRun:
    """One run of a job. There is a `failure_reason` if the job has now failed for good."""

    job_id: int
    name: str
    outcome: Outcome
    exception: BaseException | None = None
    failure_reason: str | None = None


class InlineWorker:
    def __init__(self, program: Program, pool: Pool, *, schedules: bool = False) -> None:
        self._program = program
        self._pool = pool
        self._bookmarks = Bookmarks()
        self._worker = Registration(
            id=secrets.token_hex(8),
            name=f"inline-{os.getpid()}",
            queues=(),
            concurrency=1,
            lease=_LEASE,
            policies={name: runner.kind.policy for name, runner in program.runners.items()},
            schedules=program.schedules if schedules else {},
        )

    @contextmanager
    def started(self) -> Iterator[None]:
        """The life of one job process, with its hooks."""
        self._pool.call(registry.register, self._worker)
        try:
            self._pool.call(declarations.declare_limits, self._worker)
            self._program.start()
            try:
                yield
            finally:
                self._program.stop()
        finally:
            self._pool.call(registry.deregister, self._worker.id)

    def declare_schedules(self) -> list[str]:
        return self._pool.call(in_code.declare_schedules, self._worker) if self._worker.schedules else []

    def promote(self, queues: Sequence[str]) -> float | None:
        """Promote the jobs whose time has come. Returns the seconds until there are more."""
        while self._pool.call(upkeep.expire) or self._pool.call(upkeep.sweep_batches):
            pass
        return self._pool.call(upkeep.promote, queues)[1]

    def run_next(self, queues: Sequence[str]) -> InlineRun | None:
        """Run a ready job from the first of the queues that has one."""
        claimed = self._claim(queues)
        return contextvars.copy_context().run(self._run, claimed) if claimed else None

    def _claim(self, queues: Sequence[str]) -> ClaimedJob | None:
        policies = self._worker.policies
        while True:
            request = ClaimRequest(
                worker_id=self._worker.id,
                queues=queues,
                modes=dict.fromkeys(policies, "single"),
                free=1,
                limit=1,
                empty=True,
                last_lanes=self._bookmarks.last_lanes,
            )
            reply = self._pool.call(claims.claim, request)
            self._bookmarks.advance(reply)
            if reply.jobs:
                return reply.jobs[0]
            if reply.status.ask_again_in is None or reply.status.ask_again_in > 0:
                return None

    def _run(self, claimed: ClaimedJob) -> InlineRun:
        runner = self._program.runners[claimed.name]
        running.set(job := Job(claimed, _Host(self._pool, claimed.claim, self._program.producer)))
        results, started = Results(), monotonic_ns()
        try:
            value = self._program.complete(_with_timeout(runner, job) if runner.kind.is_async else runner.run(job))
        except BaseException as error:
            transition = decide(claimed, explain(error, started, monotonic_ns(), runner.retry_on), runner.kind.policy)
            results.transitions.append(transition)
            run = InlineRun(claimed.id, claimed.name, transition.outcome, error, transition.failure_reason)
        else:
            results.add_successes([claimed], [started], [monotonic_ns()], [0])
            if value is not None:
                results.add_return_value(encode_result(value))
            run = InlineRun(claimed.id, claimed.name, Outcome.SUCCEEDED)
        self._pool.call(record, results, self._worker.name, _KEEP_SUCCEEDED)
        return run


async def _with_timeout(runner: Runner, job: Job) -> Any:
    """An async job can be stopped without a supervisor."""
    timeout = asyncio.timeout(seconds := timeout_of(job._claimed, runner.kind.policy))
    try:
        async with timeout:
            return await runner.run(job)
    except Exception as error:
        if not timeout.expired():
            raise
        # Python 3.11.2, which Debian 12 has, gives its TimeoutError a context and no cause.
        where = describe_place(traceback.extract_tb((error.__cause__ or error.__context__ or error).__traceback__))
        raise TimedOut(f"Timed out after {seconds:g} s.\n\n{where}") from None


class _Store:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def save(self, checkpoint: Checkpoint) -> None:
        while (fates := self._pool.call(checkpoints.save, [checkpoint])) == ["locked"]:
            sleep(0.01)
        if fates == ["refused"]:
            raise superseded(checkpoint.job_id)

    async def save_async(self, checkpoint: Checkpoint) -> None:
        await asyncio.to_thread(self.save, checkpoint)

    def load(self, job: ClaimedJob) -> dict[str, str]:
        return self._pool.call(checkpoints.load, job.id)

    async def load_async(self, job: ClaimedJob) -> dict[str, str]:
        return await asyncio.to_thread(self.load, job)


class _Host:
    """Writes progress at once, since there is no supervisor to do it later."""

    stopping = False

    def __init__(self, pool: Pool, claim: int, producer: Producer) -> None:
        self.producer = producer
        self._pool = pool
        self._claim = claim
        self.store = _Store(pool)
        self._last_report: Report | None = None

    def progress(self, job_id: int, fraction: float, note: str | None) -> None:
        report = Report(job_id, self._claim, fraction, note)
        if report != self._last_report:
            self._last_report = report
            self._pool.call(check_in, [report])
