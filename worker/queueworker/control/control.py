"""`Control`, through which Python, the command line and the dashboard look at jobs and change them."""

import asyncio
import builtins
import math
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Self, TypeVar, Unpack, overload

import msgspec
from msgspec import UNSET

from queueworker.control import changes, consequences, notices, pipelines
from queueworker.control.by_name import CallOptions, job_by_name
from queueworker.control.changes import Changes, OnProgress, Preview
from queueworker.control.consequences import Consequences
from queueworker.control.doctor import Finding, examine
from queueworker.control.explanations import Explanation, explain_state, explain_wait
from queueworker.control.filters import Filter, check_id, check_limit, select
from queueworker.control.fleet import Fleet
from queueworker.control.pipelines import Chain
from queueworker.control.tallies import Tally, tally
from queueworker.errors import InvalidSetting, JobFailed, NotFound, QueueWorkerError
from queueworker.rules.models import load_model
from queueworker.rules.names import check_queue
from queueworker.rules.new_job import Enqueued
from queueworker.storage.connections.pool import Pool
from queueworker.storage.connections.sources import Dsn
from queueworker.storage.people import browse, commands, waits
from queueworker.storage.people.browse import NEWEST, BatchInfo, JobInfo, JobSummary, Page
from queueworker.storage.people.commands import Action
from queueworker.storage.people.dashboard_state import DashboardState
from queueworker.storage.producers.enqueue import insert
from queueworker.storage.workers import upkeep
from queueworker.units import Duration, parse_duration

T = TypeVar("T")


def _no_code(name: str) -> Any:
    raise KeyError(name)


class Control:
    """Finds, inspects and changes jobs. Get one as `app.control`, or from `Control.connect(dsn)`.

    Methods that take `**filter` accept the keys of `Filter`, as in `control.retry(queue="mail", reason="timeout")`.
    """

    def __init__(self, pool: Pool, result_type: Callable[[str], Any] = _no_code) -> None:
        self._result_type = result_type
        self.fleet = Fleet(pool)
        self.dashboard_state = DashboardState(pool)
        self._pool = pool
        self._call = pool.call

    @classmethod
    def connect(cls, dsn: Dsn | None = None) -> Self:
        """A Control that needs no app. It connects on first use, to `dsn` or else to $QUEUEWORKER_DSN."""
        return cls(Pool(dsn, size=8))

    def close(self) -> None:
        """Close the idle connections. A later call opens a new one."""
        self._pool.close()

    def get(self, job_id: int) -> JobInfo:
        """The job with its arguments, result, error, runs and checkpoints. Raises NotFound."""
        if job := self._call(browse.get_job, check_id(job_id)):
            return job
        raise NotFound(f"there is no job {job_id}; if it succeeded, it may have been pruned")

    def explain(self, job_id: int) -> Explanation:
        """Why the job waits. If it does not, `.reason` is None and `.summary` says what it does instead."""
        while not (found := self.explain_all([job_id])):
            if (job := self.get(job_id)).state not in ("scheduled", "ready"):  # else its run ended in between
                return explain_state(job)
        return found[job_id]

    def explain_all(self, ids: Iterable[int]) -> dict[int, Explanation]:
        """`explain` for many jobs at once, by id. Jobs that do not wait are left out."""
        wanted = {check_id(job_id) for job_id in ids}
        found = self._call(waits.waits, wanted) if wanted else []
        now = datetime.now(UTC)
        return {wait.id: explain_wait(wait, now) for wait in found}

    def pipeline(self, job_id: int) -> Chain | None:
        """The steps around the job, with a few members of each batch. None for a job that stands alone."""
        return self._call(pipelines.draw, check_id(job_id))

    def batch_pipeline(self, batch_id: int) -> Chain | None:
        """As `pipeline`, for the steps around a batch."""
        return self._call(pipelines.draw, -check_id(batch_id))

    def page(
        self, *, before: int | None = None, limit: int = 100, timeout: Duration | None = 0, **filter: Unpack[Filter]
    ) -> Page:
        """Up to `limit` matching jobs, newest first. For the next page, pass this page's `.before`.

        The search stops after `timeout`. If few jobs match, a page can therefore be short or empty and not be the last.
        """
        selection, deadline = select(filter), _deadline(timeout)
        page = self._call(browse.page, selection, _start(before), check_limit(limit))
        while page.before and len(page.jobs) < limit and time.monotonic() < deadline:
            older = self._call(browse.page, selection, page.before, limit - len(page.jobs))
            page = Page(page.jobs + older.jobs, older.before)
        return page

    def list(self, *, limit: int = 100, **filter: Unpack[Filter]) -> builtins.list[JobSummary]:
        """Up to `limit` matching jobs, newest first. Unlike `page`, it searches for as long as that takes."""
        return self.page(limit=limit, timeout=None, **filter).jobs

    def count(self, **filter: Unpack[Filter]) -> int:
        """The exact number of matching jobs. It may read all jobs; `tally` is the quick alternative."""
        selection, count = select(filter), 0
        before: int | None = NEWEST
        while before:
            found = self._call(browse.matching_ids, selection, before)
            count, before = count + len(found.ids), found.before
        return count

    def tally(self, **filter: Unpack[Filter]) -> Tally:
        """A `count` that is quick however many jobs there are. Its `.accuracy` says whether it is exact."""
        return tally(self._pool, self.fleet, select(filter))

    def consequences(self, action: Action, ids: Sequence[int]) -> Consequences:
        """How many other jobs would change with these, because they are in the same pipelines."""
        return self._call(consequences.forecast, action, ids)

    def preview(
        self,
        action: Action,
        *,
        before: int | None = None,
        limit: int | None = None,
        timeout: Duration | None = None,
        **filter: Unpack[Filter],
    ) -> Preview:
        """The `.ids` of the jobs that the action would change, for `apply`. Nothing is changed.

        If a `limit` or `timeout` stops the search early, `.before` says where to go on.
        """
        limit = None if limit is None else check_limit(limit)
        return changes.preview(self._pool, action, select(filter), _start(before), limit, _deadline(timeout))

    def apply(
        self, action: Action, ids: Iterable[int], *, on_progress: OnProgress | None = None, **filter: Unpack[Filter]
    ) -> Changes:
        """Change those of these jobs that still match the filter. With no ids it changes nothing."""
        return changes.apply(self._pool, action, map(check_id, ids), select(filter), on_progress)

    def describe(self, action: Action, changes: Changes) -> str:
        """What has just been changed, such as "Cancelled 3 jobs. Asked running job 7 to stop." """
        running = self.preview("cancel", state="running", timeout=1).ids if action == "cancel" else ()
        return notices.changed_jobs(action, changes, running)

    def retry(self, *ids: int, on_progress: OnProgress | None = None, **filter: Unpack[Filter]) -> Changes:
        """Make failed or cancelled jobs ready again, with all their tries."""
        return self._change("retry", ids, on_progress, filter)

    def cancel(self, *ids: int, on_progress: OnProgress | None = None, **filter: Unpack[Filter]) -> Changes:
        """Cancel unfinished jobs. A running one is stopped within about a second, unless it ends first."""
        return self._change("cancel", ids, on_progress, filter)

    def delete(self, *ids: int, on_progress: OnProgress | None = None, **filter: Unpack[Filter]) -> Changes:
        """Remove jobs that are not running, with their history."""
        return self._change("delete", ids, on_progress, filter)

    def run_now(self, *ids: int, on_progress: OnProgress | None = None, **filter: Unpack[Filter]) -> Changes:
        """Make scheduled jobs due now, also those that wait for other jobs. Limits and pauses still hold."""
        return self._change("run_now", ids, on_progress, filter)

    def enqueue(self, name: str, args: Mapping[str, object], **options: Unpack[CallOptions]) -> int:
        """Enqueue a job by its name, without importing its code, and return its id.

        It goes to the queue `default` unless you give `queue=`. Only a worker can check that the arguments fit.
        """
        return self._call(insert, [job_by_name(name, args, **options)])[0].id

    def doctor(self, *, snapshot_age: Duration = "5m") -> builtins.list[Finding]:
        """Run the checks of `queueworker doctor`. A database that cannot be reached gives a finding, not an error."""
        return builtins.list(examine(self._pool, parse_duration(snapshot_age)))

    @overload
    def wait(self, job_id: int | Enqueued, *, timeout: Duration | None = None, type: type[T]) -> T: ...
    @overload
    def wait(self, job_id: Enqueued[Coroutine[Any, Any, T]], *, timeout: Duration | None = None) -> T: ...
    @overload
    def wait(self, job_id: Enqueued[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    def wait(self, job_id: int | Enqueued, *, timeout: Duration | None = None, type: Any = ...) -> Any: ...
    def wait(self, job_id: int | Enqueued, *, timeout: Duration | None = None, type: Any = UNSET) -> Any:
        """Wait for the job to end, and return its result as `type`. Raises JobFailed or TimeoutError.

        If you pass what `enqueue` returned and not an id, `type` defaults to the return annotation of the job.
        """
        number = job_id.id if isinstance(job_id, Enqueued) else job_id
        for delay in _polls(number, timeout):
            time.sleep(delay)
            if self._has_ended(number):
                break
        return self._result(self._ended(number), job_id, type)

    @overload
    async def wait_async(self, job_id: int | Enqueued, *, timeout: Duration | None = None, type: type[T]) -> T: ...
    @overload
    async def wait_async(self, job_id: Enqueued[Coroutine[Any, Any, T]], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def wait_async(self, job_id: Enqueued[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def wait_async(self, job_id: int | Enqueued, *, timeout: Duration | None = None, type: Any = ...) -> Any: ...
    async def wait_async(self, job_id: int | Enqueued, *, timeout: Duration | None = None, type: Any = UNSET) -> Any:
        """As `wait`, without blocking the event loop."""
        number = job_id.id if isinstance(job_id, Enqueued) else job_id
        for delay in _polls(number, timeout):
            await asyncio.sleep(delay)
            if await asyncio.to_thread(self._has_ended, number):
                break
        return self._result(await asyncio.to_thread(self._ended, number), job_id, type)

    def pause(self, queue: str) -> bool:
        """Workers claim nothing more from the queue. Jobs can still be enqueued. False if it was paused already."""
        return self._call(commands.pause, check_queue(queue))

    def resume(self, queue: str) -> bool:
        """Let workers claim from a paused queue again. False if it was not paused."""
        return self._call(commands.resume, check_queue(queue))

    def paused_queues(self) -> builtins.list[str]:
        """The names of the paused queues, in order."""
        return self._call(commands.paused_queues)

    def batch(self, batch_id: int) -> BatchInfo:
        """The batch's counts and progress. Raises NotFound."""
        if batch := self._call(browse.get_batch, check_id(batch_id)):
            return batch
        raise NotFound(f"there is no batch {batch_id}; a batch is pruned a week after it has finished")

    def batches(self, *, before: int | None = None, limit: int = 100) -> builtins.list[BatchInfo]:
        """Up to `limit` batches, newest first. For the next page, give the last id as `before`."""
        return self._call(browse.batches, _start(before), limit)

    def cancel_batch(self, batch_id: int) -> BatchInfo:
        """Cancel the members that have not started. Running ones finish."""
        self._call(commands.cancel_batch, check_id(batch_id))
        while self._call(upkeep.sweep_batches):
            pass
        return self.batch(batch_id)

    def _change(self, action: Action, ids: Sequence[int], on_progress: OnProgress | None, filter: Filter) -> Changes:
        return self.apply(action, ids or self.preview(action, **filter).ids, on_progress=on_progress, **filter)

    def _ended(self, job_id: int) -> JobInfo:
        try:
            return self.get(job_id)
        except NotFound:
            if not self._call(browse.get_batch, job_id):
                raise
        raise InvalidSetting(
            f"{job_id} is the id of a batch, which has no result; wait for a step after it, as in "
            f"chain(batch(…), job.prepare()), or look at control.batch({job_id}).finished_at"
        )

    def _result(self, job: JobInfo, asked_for: int | Enqueued, kind: Any) -> Any:
        if job.state != "succeeded":
            raise JobFailed(f"job {job.id} is {job.state}: {job.error_summary}", job.failure_reason, job.error)
        if job.error:
            raise QueueWorkerError(f"job {job.id} succeeded, but has no result. {job.error}")
        if kind is UNSET:
            kind = self._annotated_result(job.name) if isinstance(asked_for, Enqueued) else Any
        try:
            return msgspec.json.decode(job.result_json or "null", type=kind, dec_hook=load_model)
        except msgspec.ValidationError as error:
            raise QueueWorkerError(f"the result of job {job.id} does not fit the type: {error}") from None

    def _annotated_result(self, name: str) -> Any:
        try:
            return msgspec.json.Decoder(self._result_type(name)).type
        except KeyError:
            problem = "this control is not that of its app"
        except (NameError, TypeError) as error:
            problem = f"its annotation cannot be used ({error})"
        raise InvalidSetting(f"the type of the result of {name} is unknown, because {problem}; pass `type=`")

    def _has_ended(self, job_id: int) -> bool:
        return not self._call(browse.is_unfinished, check_id(job_id))


def _start(before: int | None) -> int:
    return NEWEST if before is None else check_id(before)


def _deadline(timeout: Duration | None) -> float:
    return math.inf if timeout is None else time.monotonic() + parse_duration(timeout)


def _polls(job_id: int, timeout: Duration | None) -> Iterator[float]:
    """The pause before each check. It grows from 3 ms, for quick jobs, to 250 ms. Raises TimeoutError at the end."""
    seconds = math.inf if timeout is None else parse_duration(timeout)
    deadline, delay = time.monotonic() + seconds, 0.002
    yield 0
    while (left := deadline - time.monotonic()) > 0:
        yield min(left, delay := min(delay * 1.5, 0.25))
    raise TimeoutError(f"job {job_id} has not ended within {seconds:g} s")
