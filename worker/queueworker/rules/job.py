"""What the rules know about a job: its options, its counters and how a run of it ended."""

from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict


class Limit(Struct, frozen=True):
    """A limit across all workers. `key_args` has the arguments of `limit_by`, each with its default."""

    concurrency: int | None = None
    rate_count: int | None = None
    rate_window: float | None = None
    key_args: dict[str, Any] = {}
    limit_group: str | None = None  # without one, the job's name has the limits to itself

    def disagrees_with(self, other: "Limit | None") -> bool:
        """Whether the two are of one group, and could not share their limits."""
        return other is not None and other.limit_group == self.limit_group and other._shared() != self._shared()

    def _shared(self) -> object:
        # One `limit_by` argument may have any name. Several need the same names, since the key is ordered by them.
        return self.concurrency, self.rate_count, self.rate_window, len(self.key_args) == 1 or set(self.key_args)


class Rule(Limit, frozen=True):
    """The options of a job name that the database applies, to the jobs of every producer. A row of job_rule."""

    fair_args: dict[str, Any] | None = None
    expires: float | None = None
    debounce: float | None = None
    debounce_max: float | None = None
    debounce_defaults: dict[str, Any] | None = None  # an argument that equals its default is no part of the key


class Policy(Struct, frozen=True, kw_only=True):
    """The options of a job name that apply outside its own code. Workers store them in the database."""

    timeout: float | None = 600.0
    timeout_grace: float = 0.5
    fail_on_timeout: bool = True
    tries: int = 24
    max_exceptions: int | None = 1
    max_exceptions_given: bool = False  # if False, a call that gives `tries` lifts `max_exceptions`
    retry_crashes: bool = True
    expires: float | None = None
    backoff: tuple[float, ...] = ()  # empty: exponential
    retry_until: float | None = None
    alone: bool = False
    oom_queue: str | None = None
    at_most_once: bool = False
    unique_until_started: bool = False
    debounce: float | None = None
    debounce_max: float | None = None
    debounce_defaults: dict[str, Any] | None = None
    has_hook: bool = False
    limit: Limit | None = None
    fair_args: dict[str, Any] | None = None  # the arguments whose values take turns, with their defaults

    @property
    def rule(self) -> Rule | None:
        own = {name: getattr(self, name) for name in Rule.__struct_fields__ if name not in Limit.__struct_fields__}
        rule = Rule(**asdict(self.limit or Limit()), **own)
        return None if rule == Rule() else rule


class JobKind(Struct, frozen=True):
    """What the supervisor needs to know about a job name."""

    policy: Policy
    is_async: bool
    restart_after: bool


class ClaimedJob(Struct, array_like=True, gc=False):
    """A job under a claim. The order of the fields is that of the SQL function `describe`."""

    id: int
    claim: int
    name: str
    queue: str
    waited: int = 0  # microseconds from being due to being claimed
    args: bytes = b""
    batch_id: int | None = None
    meta: dict[str, str] | None = None
    attempts: int = 0
    exceptions: int = 0
    losses: int = 0
    isolate: bool = False
    retrying_for: float = 0.0
    expires_at: float | None = None  # a reading of the worker's monotonic clock, in seconds
    has_checkpoints: bool = False


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    EXCEPTION = "exception"
    LOST_CONNECTION = "lost_connection"
    RELEASED = "released"
    TIMEOUT = "timeout"
    OOM_KILLED = "oom_killed"
    CRASHED = "crashed"
    INVALID_ARGS = "invalid_args"
    EVICTED = "evicted"  # costs a try only where it fails the job
    # The rest cost no try.
    WORKER_LOST = "worker_lost"
    OOM_SUSPECT = "oom_suspect"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    NOT_STARTED = "not_started"


class Run(Struct, frozen=True):
    """A run that did not succeed. Times are readings of the worker's monotonic clock, in nanoseconds."""

    outcome: Outcome
    error: str | None = None
    started: int | None = None
    ended: int | None = None
    peak_memory: int | None = None
    delay: float = 0.0  # asked for by a release
    final: bool = False  # the job asked not to be retried, or raised what its `retry_on` leaves out
    expired: bool = False  # it was not started because it was too late
    guilty: bool | None = None  # whether it caused its worker's OOM or eviction; None if that is unclear
