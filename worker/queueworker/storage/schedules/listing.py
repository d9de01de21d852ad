"""Schedules for people to look at."""

from datetime import datetime

from msgspec import Struct

from queueworker.storage.connections.database import Database
from queueworker.storage.connections.snapshot import one_snapshot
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
    has_worker: bool  # a live worker knows the job and serves the queue

    @property
    def timing(self) -> str:
        return f"every {format_duration(self.every)}" if self.every else f"{self.cron} {self.timezone}"


_SELECT = """
SELECT name, queue, cron, timezone, next_run_at, last_run_at, date_part('epoch', every), NOT at_run_time,
       coalesce(job_name, name), left(coalesce(args, '{}'), 200), last_job_id,
       EXISTS (SELECT FROM queueworker.worker
               WHERE expires_at > now() AND queue = ANY (queues) AND policies ? coalesce(job_name, s.name) OFFSET 0)
FROM queueworker.schedule s
"""
# A range, because the planner makes one of a prefix only when it knows the value. No name has the last character.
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


def _find(database: Database, where: str, **params: object) -> list[ScheduleInfo]:
    with one_snapshot(database):
        rows = database.query(f"{_SELECT} WHERE {where}", params | {"last": _LAST_CHARACTER})
    return [ScheduleInfo(*row) for row in rows]
