"""The options of one call. They are stored in its meta under keys of ours, and so go wherever the job goes."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from queueworker.errors import InvalidSetting
from queueworker.rules.job import ClaimedJob, Policy
from queueworker.text import storable
from queueworker.units import Duration, parse_duration

MAX_META_BYTES = 64 * 1024
MAX_TRIES = 1_000_000_000

OURS = "queueworker."
_TIMEOUT, _TRIES, _EXPIRES = f"{OURS}timeout", f"{OURS}tries", f"{OURS}expires"


def own_timeout(job: ClaimedJob) -> float | None:
    return float(job.meta[_TIMEOUT]) if job.meta and _TIMEOUT in job.meta else None


def timeout_of(job: ClaimedJob, policy: Policy) -> float | None:
    return own_timeout(job) or policy.timeout


def with_its_tries(job: ClaimedJob, policy: Policy) -> Policy:
    """The policy with the call's own `tries`. As on a job, giving `tries` also makes exceptions be retried."""
    if not job.meta or _TRIES not in job.meta:
        return policy
    max_exceptions = policy.max_exceptions if policy.max_exceptions_given else None
    return replace(policy, tries=int(job.meta[_TRIES]), max_exceptions=max_exceptions)


def users_part(meta: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in meta.items() if not key.startswith(OURS)}


def given_options(stored: str | None) -> dict[str, Any]:
    """What `stored_meta` was given, by the names of the options. Durations are in seconds."""
    meta = msgspec.json.decode(stored or "{}", type=dict[str, str])
    kinds = {_TIMEOUT: float, _TRIES: int, _EXPIRES: float}
    options = {key.removeprefix(OURS): kind(meta[key]) if key in meta else None for key, kind in kinds.items()}
    return options | {"meta": users_part(meta)}


def refuse_our_keys(meta: Mapping[str, str]) -> None:
    for key in meta:
        if key.startswith(OURS):
            raise InvalidSetting(
                f"the meta key {key!r:.80} is reserved, as all are that start with {OURS!r}; rename it"
            )


def stored_meta(
    earlier: str | None,
    meta: Mapping[str, str] | None,
    timeout: Duration | None,
    tries: int | None,
    expires: Duration | None,
) -> str | None:
    """Check a call's options, and return its meta as JSON. `earlier` is the JSON from an earlier `.options()`."""
    if (meta, timeout, tries, expires) == (None,) * 4:
        return earlier
    stored = msgspec.json.decode(earlier or "{}", type=dict[str, str])
    if meta is not None:
        stored |= _checked(meta)
        if (size := len(msgspec.json.encode(users_part(stored)))) > MAX_META_BYTES:
            raise InvalidSetting(f"meta has {size:,} bytes as JSON, and the limit is 64 KiB; pass an argument instead")
    if tries is not None:
        if type(tries) is not int or not 1 <= tries <= MAX_TRIES:
            raise InvalidSetting(f"tries: {tries!r:.80} is not a whole number from 1 to {MAX_TRIES}")
        stored[_TRIES] = str(tries)
    for name, duration in ("timeout", timeout), ("expires", expires):
        if duration is not None:
            stored[OURS + name] = str(_seconds(name, duration))
    return msgspec.json.encode(stored).decode() if stored else None


def _checked(meta: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(meta, Mapping) or not all(isinstance(text, str) for pair in meta.items() for text in pair):
        raise InvalidSetting("meta is not a dict of strings, such as {'source': 'api'}; convert its values with str()")
    refuse_our_keys(meta)
    return {storable(key): storable(value) for key, value in meta.items()}


def _seconds(name: str, duration: Duration) -> float:
    try:
        seconds = parse_duration(duration)
    except InvalidSetting as error:
        raise InvalidSetting(f"{name}: {error}") from None
    if not seconds:
        raise InvalidSetting(f"{name}: 0 leaves no time; leave it out for the job's own")
    return seconds
