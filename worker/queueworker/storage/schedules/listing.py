"""Schedules for people to look at."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Struct

from queueworker.rules.health import is_overdue
from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.snapshot import one_snapshot
from queueworker.storage.people.browse import FAULTLESS_OUTCOMES, LAST_OUTCOME
from queueworker.storage.people.selection import ERROR_SUMMARY, State
from queueworker.units import format_duration


class ScheduleInfo(Struct, frozen=True):
    name: str
    queue: str
    cron: str | None
    timezone: str
    next_run_at: datetime
    last_run_at: datetime | None
    every: float | None  # seconds
    in_code: bool
    job_name: str
    args_preview: str  # the first 200 characters of their JSON
    last_job_id: int | None
    last_state: State | None  # of that job, unless it has been pruned or deleted
    last_error: str | None  # the first line of a fault, also while the job waits for another try
    error_job_id: int | None  # the job with that fault: the last one, or an earlier one until the last has ended
    has_worker: bool  # a worker that takes jobs from the queue knows the job
    has_pool: bool  # so the operator may start a worker when it is due
    overdue: bool

    @property
    def timing(self) -> str:
        return f"every {format_duration(self.every)}" if self.every else f"{self.cron} {self.timezone}"

    @property
    def awaits_pool(self) -> bool:
        """Whether it has no worker only because its pool is at zero, and the operator should start one in time."""
        return self.has_pool and not self.has_worker and not self.overdue

    @property
    def next_run_local(self) -> datetime:
        """In the schedule's own time zone, or in UTC on a machine that lacks it."""
        try:
            return self.next_run_at.astimezone(ZoneInfo(self.timezone))
        except (ZoneInfoNotFoundError, ValueError):
            return self.next_run_at.astimezone(UTC)


_HAS_WORKER = """EXISTS (
    SELECT FROM queueworker.worker WHERE expires_at > now() AND NOT stopping AND NOT restart_requested
    AND s.queue = ANY (queues) AND policies ? coalesce(s.job_name, s.name) OFFSET 0
)"""
# A pool at zero has no worker row, and a schedule set at run time names no pool. For that, any sign of a pool counts.
_HAS_POOL = "(s.pool IS NOT NULL OR (s.at_run_time AND EXISTS (SELECT FROM queueworker.proven_revision)))"
_LATE = "date_part('epoch', now() - s.next_run_at)"
_SELECT = f"""
SELECT name, queue, cron, timezone, next_run_at, last_run_at, date_part('epoch', every), NOT at_run_time,
       coalesce(job_name, name), left(coalesce(args, '{{}}'), 200), last_job_id, last_job.state, fault.error,
       fault.id, {_HAS_WORKER}, {_HAS_POOL}, {_LATE}
FROM queueworker.schedule s LEFT JOIN LATERAL (
    SELECT state, finished_at IS NULL AS unfinished FROM queueworker.any_job WHERE id = s.last_job_id LIMIT 1
) AS last_job ON true LEFT JOIN LATERAL (
    SELECT job.* FROM unnest(ARRAY[s.last_job_id, CASE WHEN last_job.unfinished THEN s.earlier_job_id END]) AS wanted,
    LATERAL (
        SELECT id, {ERROR_SUMMARY} AS error FROM queueworker.any_job WHERE id = wanted
        AND (state = 'failed' OR (finished_at IS NULL AND {LAST_OUTCOME} NOT IN {FAULTLESS_OUTCOMES})) LIMIT 1
    ) AS job LIMIT 1
) AS fault ON true
"""
# A range and not LIKE, which uses an index only if the planner knows the prefix. No name has the last character of
# Unicode.
_PREFIXED = "name >= %(prefix)s AND name < %(prefix)s || %(last)s"
_LAST_CHARACTER = "\U0010ffff"


def in_code(database: Database, prefix: str) -> list[ScheduleInfo]:
    """The next to run comes first."""
    found = _find(database, f"NOT at_run_time AND {_PREFIXED}", prefix=prefix)
    return sorted(found, key=lambda schedule: (schedule.next_run_at, schedule.name))


def set_at_run_time(database: Database, prefix: str, after: str, limit: int) -> list[ScheduleInfo]:
    where = f"at_run_time AND {_PREFIXED} AND name > %(after)s ORDER BY name LIMIT %(limit)s"
    return _find(database, where, prefix=prefix, after=after, limit=limit)


def get(database: Database, name: str) -> ScheduleInfo | None:
    return next(iter(_find(database, "at_run_time AND name = %(name)s", name=name)), None)


def overdue_queues(database: Database, queues: Collection[str]) -> set[str]:
    """Those whose earliest schedule is overdue."""
    with one_snapshot(database):
        rows = database.query(
            f"""
            SELECT s.queue, {_HAS_WORKER} OR {_HAS_POOL}, {_LATE} FROM unnest(%s::text[]) AS q, LATERAL (
                SELECT * FROM queueworker.schedule WHERE queue = q AND next_run_at < now() ORDER BY next_run_at LIMIT 1
            ) AS s
            """,
            (literals.array(list(queues)),),
        )
    return {queue for queue, expected, late in rows if is_overdue(late, worker_expected=expected)}


def _find(database: Database, where: str, **params: object) -> list[ScheduleInfo]:
    with one_snapshot(database):
        rows = database.query(f"{_SELECT} WHERE {where}", params | {"last": _LAST_CHARACTER})
    return [_info(*row) for row in rows]


def _info(*row: Any) -> ScheduleInfo:
    *_, has_worker, has_pool, late = row
    fields: list[Any] = [*row[:-1], is_overdue(late, worker_expected=has_worker or has_pool)]
    return ScheduleInfo(*fields)
