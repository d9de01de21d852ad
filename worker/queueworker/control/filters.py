"""Checks the filters that users give, and turns them into a `Selection` for the storage layer."""

from typing import TypedDict, get_args

from queueworker.errors import InvalidSetting
from queueworker.rules.search import search_pattern
from queueworker.storage.people.browse import NEWEST
from queueworker.storage.people.selection import Selection, State
from queueworker.text import storable
from queueworker.units import Duration, parse_duration

STATES: tuple[State, ...] = get_args(State)
FAILURE_REASONS = (
    "exception", "crashed", "timeout", "oom_killed", "evicted", "invalid_args", "tries_exhausted", "worker_lost",
    "interrupted",
)  # fmt: skip


class Filter(TypedDict, total=False):
    """Selects the jobs that match every key that is given. `reason` and `error_type` imply `state="failed"`.

    `older_than` and `newer_than` count from a job's end, or from when it was enqueued if it has not ended.
    """

    state: State | None
    queue: str | None
    name: str | None
    reason: str | None
    error_type: str | None
    batch_id: int | None
    older_than: Duration | None
    newer_than: Duration | None
    search: str | None


def select(given: Filter) -> Selection:
    if unknown := given.keys() - Filter.__annotations__.keys():
        raise InvalidSetting(f"there is no filter {unknown.pop()!r}; there are {', '.join(Filter.__annotations__)}")
    state, reason, batch_id = given.get("state"), given.get("reason"), given.get("batch_id")
    for what, value, choices in (("state", state, STATES), ("failure reason", reason, FAILURE_REASONS)):
        if value is not None and value not in choices:
            raise InvalidSetting(f"{value!r:.80} is not a {what}; there are {', '.join(choices)}")
    state = state or ("failed" if reason or given.get("error_type") else None)
    return Selection(
        states=state and (state,),
        queue=_text(given.get("queue")),
        name=_text(given.get("name")),
        reason=reason,
        error_type=_text(given.get("error_type")),
        batch_id=None if batch_id is None else check_id(batch_id),
        older_than=_seconds(given.get("older_than")),
        newer_than=_seconds(given.get("newer_than")),
        pattern=search_pattern(_text(given.get("search")) or ""),
    )


def check_id(value: int) -> int:
    if type(value) is not int or not 0 < value < NEWEST:
        raise InvalidSetting(f"{value!r:.80} is not an id; give the `.id` that enqueueing returned")
    return value


def check_limit(limit: int) -> int:
    if limit < 1:
        raise InvalidSetting(f"limit is {limit}; it must be 1 or more")
    return limit


def _text(value: str | None) -> str | None:
    if not isinstance(value, str | None):
        raise InvalidSetting(f"{value!r:.80} is not text; for a job, give its `.name`")
    return None if value is None else storable(value)


def _seconds(value: Duration | None) -> float | None:
    return None if value is None else parse_duration(value)
