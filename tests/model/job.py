"""One job, and what follows each run of it: "How a run ends" in docs/guide/life-of-a-job.md."""

import math
from dataclasses import dataclass, field
from typing import Any

from tests.model.kinds import KINDS, Call, Shape

WAITING = ("scheduled", "ready")
UNFINISHED = (*WAITING, "running")
FREE = ("worker_lost", "oom_suspect", "interrupted", "not_started")


@dataclass(frozen=True)
class Claim:
    """The model's own name for a claim. It never repeats, whatever the database calls it."""

    worker: str
    number: int


def hours_to_start(call: Call) -> float:
    return 0.5 if call.expires or "expires" in KINDS[call.name] else math.inf


@dataclass(eq=False)
class Place:
    """Where a job or a batch stands among other jobs and batches."""

    batch: Any = None
    occasion: str | None = None  # unless it is a member
    after: Any = None
    next: Any = None


@dataclass(eq=False)
class Job:
    id: int
    call: Call
    state: str = "ready"
    queue: str = "default"
    reason: str | None = None
    result: int | None = None
    attempts: int = 0
    exceptions: int = 0
    losses: int = 0
    isolate: bool = False
    cancel_requested: bool = False
    claim: Claim | None = None
    runs: list[tuple[str, str]] = field(default_factory=list)  # worker and outcome
    unique_key: int | None = None
    held_for: str | None = None  # "predecessor" or "batch"
    place: Place = field(default_factory=Place)
    seen: str | None = None  # how what it waits for stood when it last looked
    is_on_hold: bool = False
    was_dependent: bool = False  # when it was cancelled
    cancelled_by: str | None = None
    added: list[Shape] = field(default_factory=list)  # to its batch
    was_held_by_a_limit: bool = False
    has_run: bool = False
    hours: int = 0  # for which it has been unfinished
    is_successor: bool = False
    time_has_come: bool = False  # of a successor
    retried_by_hand: bool = False
    hours_due: int = 0
    hours_to_start: float = field(init=False)  # from when it is due
    continues: bool = False  # it has the arguments that its predecessor gave it
    checkpoints: dict[str, int] = field(default_factory=dict)
    saved_under: Claim | None = None
    start_counts: bool = False  # its claim was within the last hour

    def __post_init__(self) -> None:
        self.hours_to_start = hours_to_start(self.call)

    @property
    def options(self) -> dict[str, Any]:
        return KINDS[self.call.name] | ({"tries": self.call.tries} if self.call.tries else {})

    @property
    def outlived_its_expires(self) -> bool:
        return self.hours_due > self.hours_to_start

    @property
    def due_in(self) -> int:
        """In hours, for a job that has not run."""
        return 1 if self.state == "scheduled" and not self.time_has_come else -self.hours_due

    @property
    def limit_key(self) -> tuple[str, int | None]:
        return self.options.get("limit_group", self.call.name), self.call.key if "limit_by" in self.options else None

    @property
    def member_of(self) -> Any:
        return None if self.place.occasion else self.place.batch

    @property
    def batch_id(self) -> int | None:
        return self.member_of and self.member_of.id

    @property
    def next_id(self) -> int | None:
        return self.place.next.id if isinstance(self.place.next, Job) else None

    @property
    def is_dependent(self) -> bool:
        return bool(self.held_for and self.place.after)

    @property
    def outcome(self) -> str:
        """As others see it."""
        return "pending" if self.state in UNFINISHED else "failed" if self.cancelled_by == "failed_step" else self.state

    def take_its_turn(self) -> None:
        self.held_for = None
        self.set_time(later=self.call.delayed)

    def set_time(self, *, later: bool) -> None:
        self.time_has_come, self.hours_due = not later, 0
        self.state = "scheduled" if later or self.is_successor else "ready"

    def wait_again(self) -> None:
        is_completion = self.place.occasion and self.place.after is self.place.batch
        self.state, self.held_for, self.seen = "scheduled", "batch" if is_completion else "predecessor", None

    def cancel(self, by: str | None = None) -> None:
        self.was_dependent, self.cancelled_by = self.is_dependent, by
        self.time_has_come |= self.state == "ready"
        self.state, self.held_for = "cancelled", None

    def start_over(self, *, by_hand: bool) -> None:
        self.is_successor, self.reason, self.cancelled_by = False, None, None
        self.set_time(later=not by_hand and not self.time_has_come)
        self.retried_by_hand, self.hours_to_start = by_hand and not self.was_dependent, hours_to_start(self.call)
        if self.was_dependent:
            self.wait_again()
        self.was_dependent = False
        self.attempts = self.exceptions = self.losses = 0
        self.isolate = self.cancel_requested = False

    def save(self, name: str, value: int) -> None:
        self.checkpoints[name], self.saved_under = value, self.claim
        self.losses, self.has_run = 0, True

    def end_run(self, outcome: str) -> None:
        has_saved = self.saved_under == self.claim
        if outcome == "oom_suspect" and self.isolate and self.losses == 2:
            outcome = "oom_killed"
        if outcome not in ("succeeded", "not_started"):
            self.runs.append((self.claim.worker, outcome))
        self.claim = None
        if outcome == "cancelled":
            self.state = "ready"  # as it stays if a failover has lost the request
        else:
            self.state, self.reason = self._after_free_run(outcome) if outcome in FREE else self._after_try(outcome)
        if has_saved:
            self.losses, self.isolate = 0, self.isolate and outcome != "worker_lost"
        self.time_has_come = self.state != "scheduled"
        self.has_run |= outcome != "not_started" or self.state == "failed"
        if self.cancel_requested and self.state in WAITING:
            self.state = "cancelled"

    def _after_free_run(self, outcome: str) -> tuple[str, str | None]:
        if self.options.get("at_most_once"):
            return "failed", "interrupted"
        if outcome == "worker_lost" and self.losses == 2:
            return "failed", "worker_lost"
        self.losses += outcome == "worker_lost" or (outcome == "oom_suspect" and self.isolate)
        self.isolate |= self.losses == 2 or outcome == "oom_suspect"
        return "ready", None

    def _after_try(self, outcome: str) -> tuple[str, str | None]:
        self.attempts, self.losses, self.isolate = self.attempts + 1, 0, False
        self.exceptions += outcome in ("exception", "crashed")
        tries = self.options.get("tries", 24)
        max_exceptions = self.options.get("max_exceptions", self.options.get("tries", 1))
        match outcome:
            case "succeeded":
                return "succeeded", None
            case "released":
                return ("ready", None) if self.attempts < tries else ("failed", "tries_exhausted")
            case "crashed" if "retry_on" in self.options:
                pass
            case "exception" | "crashed" if self.attempts < tries and self.exceptions < max_exceptions:
                return "scheduled", None
            case "timeout" if self.attempts < tries and not self.options.get("fail_on_timeout", True):
                return "scheduled", None
            case "oom_killed" if self.options.get("oom_queue", self.queue) != self.queue:
                self.queue = self.options["oom_queue"]
                return "ready", None
        return "failed", outcome
