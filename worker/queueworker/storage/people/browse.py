"""Finding jobs and batches, at a cost that does not grow with the tables."""

import re
from datetime import datetime
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from queueworker.rules.call_options import given_options
from queueworker.rules.checkpoints import CURSOR
from queueworker.rules.names import is_hook
from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.people.selection import (
    CHEAP_ARGS,
    ERROR_SUMMARY,
    ERROR_TYPE,
    INDEXED,
    MATCHES,
    Selection,
    State,
    parameters,
)

NEWEST = 2**63 - 1
PREVIEW_CHARS = 200
LISTED_RUNS = 100
# Most filters have no index, because each index slows every job down. So one query reads at most 100,000 jobs.
WINDOW = 100_000
# Fewer with a filter that reads errors or arguments, which costs ten times as much for each job.
TEXT_WINDOW = 10_000
# A run that ends in one of these ways leaves a message, and nothing has gone wrong with the job.
FAULTLESS_OUTCOMES = ("released", "interrupted", "cancelled")
LAST_OUTCOME = "(SELECT outcome FROM queueworker.run WHERE job_id = any_job.id ORDER BY run.finished_at DESC LIMIT 1)"


class JobSummary(Struct, frozen=True):
    """A job as lists show it. `control.get(id)` adds its arguments, result, whole error and runs."""

    id: int
    name: str
    queue: str
    state: State
    attempts: int
    priority: int
    failure_reason: str | None
    created_at: datetime
    run_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    worker: str | None
    peak_memory: int | None  # bytes
    memory_limit: int | None
    unique_key: str | None
    held_for: str | None  # "limit", "predecessor" or "batch", if it waits for one of those
    batch_id: int | None
    next_id: int | None  # the next step of its chain
    progress: float | None  # from 0 to 1
    progress_note: str | None
    args_preview: str
    error_summary: str | None
    error_type: str | None  # the class of the exception that failed it
    cancelling: bool  # it has been cancelled, and runs until its worker has stopped it
    last_outcome: str | None  # of an unfinished job's last run

    @property
    def subject(self) -> str:
        """What a list shows for the arguments. A failure hook's are the whole failed job, so only its id is shown."""
        failed = is_hook(self.name) and re.match(r'{"id" ?: ?(\d+)', self.args_preview)
        return f"for job {failed[1]}" if failed else self.args_preview

    @property
    def error_is_fault(self) -> bool:
        """Whether the error tells of a failure, and not just of a run that was released, interrupted or cancelled."""
        if self.finished_at:
            return self.state == "failed"
        return self.last_outcome not in (None, *FAULTLESS_OUTCOMES)


class RunInfo(Struct, frozen=True):
    """A run that did not succeed."""

    outcome: str
    error: str | None
    worker: str | None
    started_at: datetime
    finished_at: datetime
    peak_memory: int | None
    memory_limit: int | None


class CheckpointInfo(Struct, frozen=True):
    """What a run saved with `job.step` or `job.save`."""

    step: str | None  # None for the value of `job.save`
    saved_at: datetime
    value_json: str

    @property
    def value(self) -> Any:
        return msgspec.json.decode(self.value_json)


class JobInfo(JobSummary, frozen=True):
    """All that is stored about one job, as `control.get(id)` returns it."""

    error: str | None
    args_json: str
    result_json: str | None
    runs: list[RunInfo]  # the last LISTED_RUNS, oldest first
    earlier_runs: int  # how many that leaves out
    checkpoints: list[CheckpointInfo]  # oldest first
    meta: dict[str, str]
    # The options of the call that enqueued it, with durations in seconds. None means that the job's own applies.
    timeout: float | None
    tries: int | None
    expires: float | None

    @property
    def run_count(self) -> int:
        """All its runs. `attempts` leaves out those that cost no try, and starts again after a retry by hand."""
        return self.earlier_runs + len(self.runs) + (self.state in ("running", "succeeded"))

    @property
    def saved(self) -> Any:
        """What the job's next run would find in `job.saved`."""
        return next((checkpoint.value for checkpoint in self.checkpoints if checkpoint.step is None), None)

    @property
    def steps(self) -> dict[str, Any]:
        """The results of the steps that it has finished, by name."""
        return {checkpoint.step: checkpoint.value for checkpoint in self.checkpoints if checkpoint.step}

    @property
    def args(self) -> dict[str, Any]:
        """The arguments by name, as plain JSON values."""
        return msgspec.json.decode(self.args_json, type=dict[str, Any])

    @property
    def result(self) -> Any:
        """The return value as plain JSON values, or None. `control.wait` can rebuild its type."""
        return msgspec.json.decode(self.result_json or "null")


class Page(Struct, frozen=True):
    """One page of a list of jobs."""

    jobs: list[JobSummary]  # newest first
    before: int | None  # where to go on, or None at the end


class Matches(Struct, frozen=True):
    ids: list[int]  # newest first
    in_pipelines: list[int]  # those of the ids that are in a chain or batch
    before: int | None  # where to go on, or None at the end


class BatchInfo(Struct, frozen=True):
    """A batch and its progress. The counts are of members, and a nested chain or batch is one member."""

    id: int
    name: str | None
    total: int
    succeeded: int
    failed: int
    cancelled: int
    allowed_failures: int | None
    created_at: datetime
    cancelled_at: datetime | None
    finished_at: datetime | None
    cancelled_by: str | None  # "allowed_failures" or "cancel_batch"
    awaited: str  # how the step before it has ended, or "pending"; without one, "succeeded"

    @property
    def progress(self) -> float:
        """The share of its members that have ended."""
        return (self.succeeded + self.failed + self.cancelled) / self.total if self.total else 1.0


# SQL can enqueue for a year that Python's datetime does not have.
_RUN_AT = "greatest(least(run_at, '9999-12-30'), '0001-01-03')"
_SUMMARY = f"""
    id, name, queue, state, attempts, priority, failure_reason, created_at, {_RUN_AT}, started_at, finished_at, worker,
    peak_memory, memory_limit, unique_key, held_for, batch_id, next_id, progress, progress_note,
    substr({CHEAP_ARGS}, 1, {PREVIEW_CHARS}), {ERROR_SUMMARY}, {ERROR_TYPE},
    state = 'running' AND (SELECT cancel_requested FROM queueworker.job WHERE id = any_job.id),
    CASE WHEN NOT finished THEN {LAST_OUTCOME} END
"""


class Reader(Protocol):
    """A Database, or a connection of the application's, which also sees what that has not yet committed."""

    def query(self, sql: str, params: tuple[object, ...], /) -> list[Any]: ...


def get_job(database: Reader, job_id: int) -> JobInfo | None:
    rows = database.query(
        f"SELECT {_SUMMARY}, error, args, result FROM queueworker.any_job WHERE id = %s::bigint", (job_id,)
    )
    if not rows:
        return None
    runs = database.query(
        """
        SELECT outcome, error, worker, started_at, finished_at, peak_memory, memory_limit, count(*) OVER ()
        FROM queueworker.run WHERE job_id = %s ORDER BY finished_at DESC LIMIT %s
        """,
        (job_id, LISTED_RUNS),
    )
    saved = database.query(
        "SELECT nullif(name, %s::text), saved_at, value FROM queueworker.checkpoint WHERE job_id = %s ORDER BY 2",
        (CURSOR, job_id),
    )
    [(meta,)] = database.query(
        """
        SELECT coalesce((SELECT meta FROM queueworker.job WHERE id = %s),
                        (SELECT meta FROM queueworker.finished_job WHERE id = %s))
        """,
        (job_id, job_id),
    )
    listed, earlier = [RunInfo(*run[:-1]) for run in reversed(runs)], runs[0][-1] - len(runs) if runs else 0
    fields: list[Any] = [*rows[0], listed, earlier, [CheckpointInfo(*row) for row in saved]]
    return JobInfo(*fields, **given_options(meta))


def is_unfinished(database: Database, job_id: int) -> bool:
    sql = "SELECT FROM queueworker.any_job WHERE id = %s::bigint AND NOT finished AND state <> 'cancelled'"
    return bool(database.query(sql, (job_id,)))


def page(database: Database, selection: Selection, before: int, limit: int) -> Page:
    params = _window(database, selection, before) | {"limit": limit + 1}
    rows = database.query(
        f"SELECT {_SUMMARY} FROM queueworker.any_job WHERE {MATCHES} ORDER BY id DESC LIMIT %(limit)s", params
    )
    jobs = [JobSummary(*row) for row in rows[:limit]]
    return Page(jobs, jobs[-1].id if len(rows) > limit else params["edge"] or None)


def matching_ids(database: Database, selection: Selection, before: int) -> Matches:
    """The matches among the WINDOW jobs that come before the id `before`."""
    params = _window(database, selection, before)
    [(ids, in_pipelines)] = database.query(
        f"""
        SELECT json_agg(id ORDER BY id DESC)::text, (json_agg(id) FILTER (WHERE in_pipeline))::text
        FROM queueworker.any_job WHERE {MATCHES}
        """,
        params,
    )
    return Matches(msgspec.json.decode(ids or "[]"), msgspec.json.decode(in_pipelines or "[]"), params["edge"] or None)


def count_in_window(database: Database, selection: Selection) -> tuple[int, bool]:
    """How many of the newest window's jobs match, and whether that window holds all jobs."""
    params = _window(database, selection, NEWEST)
    [(count,)] = database.query(f"SELECT count(*) FROM queueworker.any_job WHERE {MATCHES}", params)
    return count, not params["edge"]


def batches(database: Database, before: int, limit: int) -> list[BatchInfo]:
    rows = database.query(
        """
        SELECT id, name, total, succeeded, failed, cancelled, allowed_failures, created_at, cancelled_at, finished_at,
               cancelled_by, awaited
        FROM queueworker.batch WHERE id < %s::bigint ORDER BY id DESC LIMIT %s
        """,
        (before, limit),
    )
    return [BatchInfo(*row) for row in rows]


def get_batch(database: Database, batch_id: int) -> BatchInfo | None:
    return next((batch for batch in batches(database, batch_id + 1, 1) if batch.id == batch_id), None)


def _any_expired(database: Database) -> bool:
    """An expired job is listed as cancelled, but stays among the unfinished jobs until a worker moves it."""
    return bool(database.query("SELECT queueworker.any_expired()")[0][0])


def _window(database: Database, selection: Selection, before: int) -> dict[str, Any]:
    """The parameters for one window. `edge` is its oldest id, or 0 if it reaches the start."""
    params = parameters(selection) | {"before": before}
    if selection.ids is None and selection.states == ("running",):
        claimed = database.query("SELECT unnest(job_ids) FROM queueworker.claim")
        params["ids"] = literals.array([job_id for (job_id,) in claimed])
    if params["finished"] and "cancelled" in (selection.states or ()) and _any_expired(database):
        params["finished"] = None
    size = min(WINDOW, TEXT_WINDOW) if selection.pattern or selection.error_type else WINDOW
    sql = f"SELECT id FROM queueworker.any_job WHERE {INDEXED} ORDER BY id DESC OFFSET {size - 1} LIMIT 1"
    edge = database.query(sql, params)
    return params | {"edge": edge[0][0] if edge else 0}
