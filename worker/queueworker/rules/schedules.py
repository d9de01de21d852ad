"""What a schedule is, and when one in code has been dropped."""

from collections.abc import Set
from typing import Any

import msgspec
from msgspec import Struct

from queueworker.errors import InvalidSetting
from queueworker.rules.new_job import NewJob, Origin, Placement
from queueworker.units import Duration, parse_duration

MAX_ARGS_BYTES = 1024 * 1024
_SHORTEST_INTERVAL = 0.1
_HOUR, _WEEK = 3600, 7 * 86400
# These describe the process that prepared the job. A tick is no continuation of the job that once set the schedule, and
# must not follow a rule that the code has since dropped.
_NOT_STORED = ("callers", "rule")
_DEFAULTS: dict[str, Any] = {
    f.name: f.default for f in msgspec.structs.fields(Placement) if not f.required and f.name not in _NOT_STORED
}


class Schedule(Struct, frozen=True, kw_only=True):
    """A job to enqueue at each tick of `cron`, or else `every` so many seconds."""

    job_name: str
    queue: str
    placement: str = "{}"  # the rest of the job's Placement, as JSON
    args: str = "{}"
    cron: str | None = None
    timezone: str = "UTC"
    every: float | None = None


class Author(Struct, frozen=True):
    """Who has declared a schedule in code, or could have."""

    app: str
    pool: str | None
    names: Set[str]


def schedule_of(job: NewJob, cron: str | None, timezone: str, every: float | None) -> Schedule:
    placement = job.placement
    rest = {name: value for name, default in _DEFAULTS.items() if (value := getattr(placement, name)) != default}
    return Schedule(
        job_name=placement.name,
        queue=placement.queue,
        placement=msgspec.json.encode(rest).decode(),
        args=job.args.decode(),
        cron=cron,
        timezone=timezone,
        every=every,
    )


def placement_of(job_name: str, queue: str, rest: str | bytes, origin: Origin) -> Placement:
    fields = msgspec.json.decode(rest, type=dict) | {"name": job_name, "queue": queue, "origin": origin}
    return msgspec.convert(fields, Placement)


def check_every(every: Duration) -> float:
    if (seconds := parse_duration(every)) < _SHORTEST_INTERVAL:
        raise InvalidSetting(f"{every!r:.80} is too short an interval; the shortest is 100ms")
    return round(seconds, 6)  # as the database keeps it


def check_schedule_name(name: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= 200 or not name.isprintable():
        raise InvalidSetting(f"{name!r:.220} is not a schedule name; use 1 to 200 printable characters")
    return name


def is_dropped(author: Author, judge: Author, *, overdue: float, serves_queue: bool) -> bool:
    """Whether a worker, the judge, may delete a schedule in code whose job no live worker knows.

    It may be that of another service, which is stopped or at zero. Many are called `jobs:app`, and they may share some
    jobs. So it goes at once only for the same pool, or without pools, for the same app with nothing but jobs removed.
    Otherwise it waits, which is free, except that an overdue schedule keeps the pools of its queue from going to zero.
    """
    if author.pool == judge.pool and (judge.pool or (author.app == judge.app and judge.names < author.names)):
        return True
    return overdue > (_HOUR if judge.pool and serves_queue else _WEEK)
