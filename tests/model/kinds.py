"""The jobs of the model test, with their options as a user writes them. The model and the real app both read these."""

from dataclasses import dataclass, field
from typing import Any

# Every delay, backoff and window is this long, so none ends until the test lets the time pass.
HOUR = 3600

KINDS: dict[str, dict[str, Any]] = {
    "hooked": {"tries": 2, "max_exceptions": 1},
    "retried": {"tries": 3, "backoff": HOUR, "fail_on_timeout": False, "retry_on": OSError, "fair_by": "key"},
    "once": {"at_most_once": True},
    "movable": {"oom_queue": "big", "tries": 2, "backoff": HOUR},
    "limited": {"concurrency_limit": 1, "limit_by": "key", "limit_group": "api", "tries": 2, "backoff": HOUR},
    "fair_and_limited": {"concurrency_limit": 1, "limit_by": "key", "limit_group": "api", "fair_by": "key"},
    "rated": {"rate_limit": "2/h", "tries": 1, "expires": HOUR / 2},
    "unique": {"unique": lambda key: key},
    "unique_until_started": {"unique": lambda key: key, "unique_until": "started"},
    "debounced": {"unique": lambda key: key, "debounce": HOUR, "debounce_max": 2 * HOUR},
    "debounced_and_limited": {"unique": lambda key: key, "debounce": HOUR, "concurrency_limit": 1, "fair_by": "key"},
    "unique_and_limited": {"unique": lambda key: key, "concurrency_limit": 1, "rate_limit": "3/h"},
}
WITH_A_HOOK = {"hooked", "once"}
QUEUES = ["default", "big"]


@dataclass(frozen=True)
class Call:
    """What is enqueued. Ids repeat after a failover, so `serial` is what tells one call from every other."""

    name: str
    key: int = 0
    delayed: bool = False
    expires: bool = False  # within half an hour
    tries: int | None = None
    serial: int = field(default=0, repr=False)


@dataclass(frozen=True)
class BatchOf:
    members: list["Shape"]
    completions: dict[str, "Shape"]
    allowed_failures: int | None
    serial: int = field(default=0, repr=False)


Shape = Call | BatchOf | list["Shape"]  # a list is a chain
