"""What a schedule is, and how it is stored."""

from typing import Any

import msgspec
from msgspec import Struct

from queueworker.errors import InvalidSetting
from queueworker.rules.new_job import NewJob, Origin, Placement
from queueworker.units import Duration, parse_duration

MAX_ARGS_BYTES = 1024 * 1024
_SHORTEST_INTERVAL = 0.1
# A tick must not reuse these fields. The jobs that called `set` are not its callers, and a later release may have
# changed the job's rule.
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
