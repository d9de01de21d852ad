"""Builds a job from its name and arguments, for callers who have not imported its code."""

from collections.abc import Mapping
from datetime import datetime
from typing import TypedDict

from queueworker.errors import InvalidSetting
from queueworker.rules.call_options import stored_meta
from queueworker.rules.encoding import encode_without_annotations, refusal
from queueworker.rules.names import DEFAULT_QUEUE, check_job_name, check_queue
from queueworker.rules.new_job import MAX_KEY_BYTES, MAX_PRIORITY, NewJob, Placement
from queueworker.text import storable
from queueworker.units import Duration, parse_duration


class CallOptions(TypedDict, total=False):
    """The keyword arguments of `Control.enqueue`."""

    queue: str | None
    priority: int
    delay: Duration | None
    run_at: datetime | None
    unique_key: str | None
    timeout: Duration | None
    tries: int | None
    expires: Duration | None
    meta: Mapping[str, str] | None


def job_by_name(
    name: str,
    args: Mapping[str, object],
    *,
    queue: str | None = None,
    priority: int = 0,
    delay: Duration | None = None,
    run_at: datetime | None = None,
    unique_key: str | None = None,
    timeout: Duration | None = None,
    tries: int | None = None,
    expires: Duration | None = None,
    meta: Mapping[str, str] | None = None,
) -> NewJob:
    if run_at is not None and (delay is not None or run_at.utcoffset() is None):
        raise InvalidSetting("give either a delay, or a run_at with a time zone")
    check_job_name(name)
    if not isinstance(args, Mapping):
        raise refusal(name, 'args must be a JSON object of arguments by name, such as {"order_id": 42}')
    if not isinstance(priority, int) or isinstance(priority, bool) or abs(priority) > MAX_PRIORITY:
        raise refusal(name, f"priority must be between {-MAX_PRIORITY} and {MAX_PRIORITY}")
    if unique_key is not None and not _is_key(unique_key):
        raise refusal(name, f"unique_key must be a string of at most {MAX_KEY_BYTES} bytes, without NUL")
    placement = Placement(
        name,
        check_queue(DEFAULT_QUEUE if queue is None else queue),
        priority,
        run_at,
        0 if delay is None else parse_duration(delay),
        unique_key,
        stored_meta(None, meta, timeout, tries, expires),
        origin="name",
    )
    return NewJob(placement, encode_without_annotations(name, dict(args)))


def _is_key(key: object) -> bool:
    return isinstance(key, str) and storable(key) == key and len(key.encode()) <= MAX_KEY_BYTES
