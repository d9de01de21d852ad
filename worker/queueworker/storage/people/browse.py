"""Finding jobs and batches, at a cost that does not grow with the tables."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Protocol

import msgspec
from msgspec import Struct

from queueworker.rules.checkpoints import CURSOR
from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database

State = Literal["scheduled", "ready", "running", "succeeded", "failed", "cancelled"]

NEWEST = 2**63 - 1
PREVIEW_CHARS = 200
# Most filters have no index, which would slow every job down. So one page looks at this many jobs at most.
WINDOW = 100_000
# Fewer with a filter that reads errors or arguments, which costs ten times as much for each job.
TEXT_WINDOW = 10_000


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Jobs that match all that is given. Ages are seconds since the job ended, or else since it was enqueued."""

    ids: tuple[int, ...] | None = None
    states: tuple[State, ...] | None = None
    queue: str | None = None
    name: str | None = None
    reason: str | None = None
    error_type: str | None = None
    batch_id: int | None = None
    older_than: float | None = None
    newer_than: float | None = None
    search: str | None = None  # in the name, or the start of the arguments or the error


class JobSummary(Struct, frozen=True):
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
    peak_memory: int | None
    memory_limit: int | None
    unique_key: str | None
    held_for: str | None
    batch_id: int | None
    next_id: int | None
    progress: float | None
    progress_note: str | None
    args_preview: str
    error_summary: str | None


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
    step: str | None  # None for the value of `job.save`
    saved_at: datetime
    value_json: str

    @property
    def value(self) -> Any:
        return msgspec.json.decode(self.value_json)


class JobInfo(JobSummary, frozen=True):
    error: str | None
    args_json: str
    result_json: str | None
    runs: list[RunInfo]
    checkpoints: list[CheckpointInfo]  # oldest first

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
        return msgspec.json.decode(self.args_json, type=dict[str, Any])

    @property
    def result(self) -> Any:
        return msgspec.json.decode(self.result_json or "null")


class Page(Struct, frozen=True):
    jobs: list[JobSummary]  # newest first
    before: int | None  # where to go on, or None at the end


class BatchInfo(Struct, frozen=True):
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

    @property
    def progress(self) -> float:
        """The share of its members that have ended."""
        return (self.succeeded + self.failed + self.cancelled) / self.total if self.total else 1.0


ERROR_SUMMARY = "split_part(substr(error, 1, 400), E'\\n', 1)"
_FIRST_WORD = "split_part(split_part(substr(error, 1, 100), E'\\n', 1), ':', 1)"
ERROR_TYPE = f"CASE WHEN failure_reason = 'exception' THEN {_FIRST_WORD} END"
# To give the start of an lz4 value PostgreSQL fetches all of it, so large compressed arguments are passed over.
_CHEAP_ARGS = """CASE WHEN pg_column_size(args) > 65536 AND pg_column_compression(args) IS NOT NULL
    THEN '{...}' ELSE args END"""
MATCHES_SEARCH = f"""(%(search)s::text IS NULL OR strpos(
    lower(concat(name, ' ', substr({_CHEAP_ARGS}, 1, 1000), ' ', substr(error, 1, 400))),
    lower(%(search)s::text)) > 0)"""

# SQL can enqueue for a year that Python's datetime does not have.
_RUN_AT = "greatest(least(run_at, '9999-12-30'), '0001-01-03')"
_SUMMARY = f"""
    id, name, queue, state, attempts, priority, failure_reason, created_at, {_RUN_AT}, started_at, finished_at, worker,
    peak_memory, memory_limit, unique_key, held_for, batch_id, next_id, progress, progress_note,
    substr({_CHEAP_ARGS}, 1, {PREVIEW_CHARS}), {ERROR_SUMMARY}
"""
# The conditions that an index serves. The planner drops those whose parameter is null.
_INDEXED = """
    id < %(before)s::bigint AND (%(ids)s::bigint[] IS NULL OR id = ANY (%(ids)s::bigint[]))
    AND (%(finished)s::boolean IS NULL OR finished = %(finished)s::boolean)
    AND (NOT %(unsuccessful)s OR state <> 'succeeded')
"""
MATCHES = f"""
    {_INDEXED} AND id >= %(edge)s::bigint
    AND (%(states)s::text[] IS NULL OR state = ANY (%(states)s::text[]))
    AND (%(queue)s::text IS NULL OR queue = %(queue)s::text)
    AND (%(name)s::text IS NULL OR name = %(name)s::text)
    AND (%(reason)s::text IS NULL OR failure_reason = %(reason)s::text)
    AND (%(batch_id)s::bigint IS NULL OR batch_id = %(batch_id)s::bigint)
    AND (%(older_than)s::float IS NULL
         OR coalesce(finished_at, created_at) < now() - make_interval(secs => %(older_than)s::float))
    AND (%(newer_than)s::float IS NULL
         OR coalesce(finished_at, created_at) > now() - make_interval(secs => %(newer_than)s::float))
    AND (%(error_type)s::text IS NULL OR {ERROR_TYPE} = %(error_type)s::text)
    AND {MATCHES_SEARCH}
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
        SELECT outcome, error, worker, started_at, finished_at, peak_memory, memory_limit FROM queueworker.run
        WHERE job_id = %s ORDER BY finished_at DESC LIMIT 100
        """,
        (job_id,),
    )
    saved = database.query(
        "SELECT nullif(name, %s::text), saved_at, value FROM queueworker.checkpoint WHERE job_id = %s ORDER BY 2",
        (CURSOR, job_id),
    )
    fields: list[Any] = [*rows[0], [RunInfo(*run) for run in reversed(runs)], [CheckpointInfo(*row) for row in saved]]
    return JobInfo(*fields)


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


def matching_ids(database: Database, selection: Selection, before: int) -> tuple[list[int], int | None]:
    """The ids in one window, newest first, and where to go on."""
    params = _window(database, selection, before)
    [(ids,)] = database.query(
        f"SELECT json_agg(id ORDER BY id DESC)::text FROM queueworker.any_job WHERE {MATCHES}", params
    )
    return msgspec.json.decode(ids or "[]"), params["edge"] or None


def batches(database: Database, before: int, limit: int) -> list[BatchInfo]:
    rows = database.query(
        """
        SELECT id, name, total, succeeded, failed, cancelled, allowed_failures, created_at, cancelled_at, finished_at
        FROM queueworker.batch WHERE id < %s::bigint ORDER BY id DESC LIMIT %s
        """,
        (before, limit),
    )
    return [BatchInfo(*row) for row in rows]


def parameters(selection: Selection) -> dict[str, Any]:
    """Those of MATCHES, for all jobs at once."""
    states = set(selection.states or ())
    finished = {state in ("succeeded", "failed", "cancelled") for state in states}
    if "cancelled" in states and selection.ids is not None:
        finished.add(False)  # an expired job that no worker has moved yet
    return vars(selection) | {
        "before": NEWEST,
        "edge": 0,
        "ids": None if selection.ids is None else literals.array(selection.ids),
        "states": None if selection.states is None else literals.array(selection.states),
        "finished": finished.pop() if len(finished) == 1 else None,
        "unsuccessful": bool(states) and states <= {"failed", "cancelled"},
    }


def _any_expired(database: Database) -> bool:
    """Only then is it worth looking for cancelled jobs in the backlog."""
    return bool(database.query("SELECT queueworker.any_expired()")[0][0])


def _window(database: Database, selection: Selection, before: int) -> dict[str, Any]:
    """The parameters for one window. `edge` is its oldest id, or 0 if it reaches the start."""
    params = parameters(selection) | {"before": before}
    if selection.ids is None and selection.states == ("running",):
        claimed = database.query("SELECT unnest(job_ids) FROM queueworker.claim")
        params["ids"] = literals.array([job_id for (job_id,) in claimed])
    if params["finished"] and "cancelled" in (selection.states or ()) and _any_expired(database):
        params["finished"] = None
    size = min(WINDOW, TEXT_WINDOW) if selection.search or selection.error_type else WINDOW
    sql = f"SELECT id FROM queueworker.any_job WHERE {_INDEXED} ORDER BY id DESC OFFSET {size - 1} LIMIT 1"
    edge = database.query(sql, params)
    return params | {"edge": edge[0][0] if edge else 0}
