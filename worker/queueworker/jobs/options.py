"""A job's options as users write them, checked at import."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, TypeVar

from queueworker.errors import InvalidSetting
from queueworker.jobs.advice import unknown_option
from queueworker.jobs.context import Fail, Release
from queueworker.jobs.middleware import Middleware, check_middleware
from queueworker.rules.cron import check_cron, check_timezone
from queueworker.rules.job import Limit, Policy
from queueworker.rules.names import DEFAULT_QUEUE, check_queue
from queueworker.rules.new_job import MAX_PRIORITY
from queueworker.rules.schedules import check_every
from queueworker.units import Duration, parse_duration

T = TypeVar("T")


class JobOptions(TypedDict, total=False):
    """Given to `@app.job`, or to `App` as defaults. docs/guide/jobs.md says what each one means."""

    queue: str | None
    priority: int
    timeout: Duration | None
    timeout_grace: Duration
    fail_on_timeout: bool
    tries: int
    max_exceptions: int | None
    backoff: Duration | Sequence[Duration]
    retry_until: Duration | None
    retry_on: type[BaseException] | Sequence[type[BaseException]] | None
    expires: Duration | None
    lost_connection_delay: Duration | None
    lost_connection_errors: Sequence[type[BaseException]]
    unique: bool | Callable[..., object]
    unique_until: Literal["finished", "started"]
    debounce: Duration | None
    debounce_max: Duration | None
    restart_after: bool
    alone: bool
    oom_queue: str | None
    at_most_once: bool
    middleware: Sequence[Middleware]
    cron: str
    every: Duration
    timezone: str
    concurrency_limit: int | None
    rate_limit: str | None
    limit_by: str | Sequence[str]
    limit_group: str | None
    fair_by: str | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class Options:
    """All options of a job, with the defaults filled in."""

    policy: Policy
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    retry_on: tuple[type[BaseException], ...] | None = None
    lost_connection_delay: float | None = 600.0
    lost_connection_errors: tuple[type[BaseException], ...] = ()
    unique: bool | Callable[..., object] = False
    restart_after: bool = False
    middleware: tuple[Middleware, ...] = ()
    cron: str | None = None
    every: float | None = None
    timezone: str = "UTC"


def resolve(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Options:
    values = check(defaults) | check(given, beside=("name",))
    values["max_exceptions_given"] = "max_exceptions" in values
    values["retry_crashes"] = values.get("retry_on") is None  # `retry_on` lists exceptions, and a crash is not one
    if "tries" in values or values.get("retry_until") is not None or values.get("retry_on"):
        values.setdefault("max_exceptions", None)
    if values.get("at_most_once"):
        # A release after a lost connection would run the job a second time, so only the job itself can ask for it.
        values["lost_connection_delay"] = check(given).get("lost_connection_delay")
    values["unique_until_started"] = values.pop("unique_until", None) == "started"
    values |= _debouncing(values, given)
    values["limit"] = _take_limit(values)
    values["fair_args"] = dict.fromkeys(values.pop("fair_by", None) or ()) or None
    policy = Policy(**{name: values.pop(name) for name in Policy.__struct_fields__ if name in values})
    options = Options(policy=policy, **values)

    never_retried = policy.tries == 1 or (policy.max_exceptions == 1 and policy.fail_on_timeout)
    if "backoff" in given and never_retried and given.get("tries") != 1:
        raise InvalidSetting(
            "backoff is given, but the job is never retried; add tries=3, or remove backoff. "
            "If it is only for calls with .options(tries=…), write tries=1"
        )
    if "unique_until" in given and not options.unique:
        raise InvalidSetting("unique_until is given, but the job is not unique; add unique=True")
    for name in ("limit_by", "limit_group"):
        if given.get(name) is not None and not policy.limit:
            raise InvalidSetting(f"{name} is given, but no limit; add concurrency_limit or rate_limit")
    if options.cron and options.every:
        raise InvalidSetting("both cron and every are given; give one")
    if "timezone" in given and options.every:
        raise InvalidSetting("timezone is given, but an interval has none; remove it, or use cron")
    if "timezone" in given and not options.cron:
        raise InvalidSetting("timezone is given, but no schedule; add cron")
    if "oom_queue" in given and policy.oom_queue == options.queue:
        raise InvalidSetting(f"oom_queue is the job's own queue, {options.queue!r}; name one that a bigger pool serves")
    if policy.oom_queue and policy.at_most_once:
        raise InvalidSetting("oom_queue would run an at_most_once job a second time; remove one of them")
    return options


def _debouncing(values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A debounced job is a unique job whose duplicates postpone it."""
    if not (debounce := values.get("debounce")):
        if given.get("debounce_max") is not None:
            raise InvalidSetting("debounce_max is given, but the job is not debounced; add debounce")
        return {"debounce_max": None}
    if given.get("unique") is False:
        raise InvalidSetting("debounce makes one job of calls with the same key; remove unique=False or debounce")
    longest = values.get("debounce_max") or 10 * debounce
    if longest < debounce:
        raise InvalidSetting(f"debounce_max is {longest:g} s, shorter than debounce; give at least {debounce:g} s")
    return {"debounce_max": longest, "unique": values.get("unique") or True}


def _take_limit(values: dict[str, Any]) -> Limit | None:
    concurrency, (count, window) = values.pop("concurrency_limit", None), values.pop("rate_limit", None) or (None, None)
    limit = Limit(
        concurrency, count, window, dict.fromkeys(values.pop("limit_by", ())), values.pop("limit_group", None)
    )
    return limit if concurrency or count else None


def check(options: Mapping[str, Any], beside: Sequence[str] = ()) -> dict[str, Any]:
    """Check and convert each option. `beside` are the caller's other parameters, to suggest after a typo."""
    checked = {}
    for name, value in options.items():
        if name not in _CHECKS:
            raise refuse_unknown(name, [*beside, *_CHECKS])
        if name == "queue" and value is None:  # as if it had not been given
            continue
        try:
            checked[name] = _CHECKS[name](value)
        except InvalidSetting as error:
            raise InvalidSetting(f"{name}: {error}") from None
    return checked


def refuse_unknown(name: str, known: Sequence[str]) -> InvalidSetting:
    return InvalidSetting(unknown_option(name, known, job_options=["name", *_CHECKS]))


def _rule(wanted: str, holds: Callable[[Any], bool]) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if not holds(value):
            raise InvalidSetting(f"{value!r:.80} is not {wanted}")
        return value

    return checked


def _whole(lowest: int, highest: int) -> Callable[[Any], Any]:
    return _rule(f"a whole number from {lowest} to {highest}", lambda n: type(n) is int and lowest <= n <= highest)


def _optional(check_value: Callable[[Any], T]) -> Callable[[Any], T | None]:
    return lambda value: None if value is None else check_value(value)


def _each(check_item: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    return lambda value: tuple(map(check_item, value if isinstance(value, list | tuple) else [value]))


def _positive_duration(none_means: str = "for no limit") -> Callable[[Any], float | None]:
    def checked(value: Duration) -> float:
        if seconds := parse_duration(value):
            return seconds
        raise InvalidSetting(f"0 leaves no time; write None {none_means}")

    return _optional(checked)


def _retried_class(kind: Any) -> Any:
    if issubclass(_exception_class(kind), Fail | Release):
        raise InvalidSetting(f"{kind.__name__} itself decides whether the job runs again; leave it out")
    return kind


def _is_short_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()


def _rate(text: str) -> tuple[int, float]:
    count, _, period = (part.strip().lower() for part in str(text).partition("/"))
    period = _PERIODS.get(period, period)
    with suppress(InvalidSetting, ValueError):
        if 0 < int(count) <= _HIGHEST_LIMIT and (window := parse_duration(period)):
            return int(count), window
    raise InvalidSetting(f"{text!r:.80} is not a rate; write 1 to 100000 jobs per period, such as '10/s' or '500/15m'")


_HIGHEST_LIMIT = 100_000  # each claim counts the jobs that run under a limit, so there must not be too many
_PERIODS = {
    spelling: f"1{word[0]}" for word in ("second", "minute", "hour", "day") for spelling in (word[0], word[:3], word)
}

check_priority: Callable[[Any], int] = _whole(-MAX_PRIORITY, MAX_PRIORITY)
_count = _whole(1, 1_000_000_000)
_flag = _rule("True or False", lambda value: isinstance(value, bool))
_exception_class = _rule("an exception class", lambda kind: isinstance(kind, type) and issubclass(kind, BaseException))
_argument_names = _each(_rule("the name of an argument", lambda name: isinstance(name, str)))

_CHECKS: dict[str, Callable[[Any], Any]] = {
    "queue": check_queue,
    "priority": check_priority,
    "timeout": _positive_duration(),
    "timeout_grace": parse_duration,
    "fail_on_timeout": _flag,
    "tries": _count,
    "max_exceptions": _optional(_count),
    "backoff": _each(parse_duration),
    "retry_until": _positive_duration(),
    "retry_on": _optional(_each(_retried_class)),
    "expires": _positive_duration(),
    "lost_connection_delay": _optional(parse_duration),
    "lost_connection_errors": _each(_exception_class),
    "unique": _rule("True, False or a function of the arguments", lambda key: isinstance(key, bool) or callable(key)),
    "unique_until": _rule("'finished' or 'started'", lambda value: value in ("finished", "started")),
    "debounce": _positive_duration("for a job that is not debounced"),
    "debounce_max": _positive_duration("for ten times debounce"),
    "restart_after": _flag,
    "alone": _flag,
    "oom_queue": _optional(check_queue),
    "at_most_once": _flag,
    "middleware": _each(check_middleware),
    "cron": check_cron,
    "every": check_every,
    "timezone": check_timezone,
    "concurrency_limit": _optional(_whole(1, _HIGHEST_LIMIT)),
    "rate_limit": _optional(_rate),
    "limit_by": _argument_names,
    "limit_group": _optional(_rule("a name of up to 200 characters, such as 'stripe'", _is_short_name)),
    "fair_by": _optional(_argument_names),
}
