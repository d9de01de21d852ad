"""How a rollout tells a bad release from an outage: by each job's latest runs on the new pods and on the old ones.

A streak is the number of a job name's latest runs that ended alike. It is positive for successes and negative for
failures.
"""

import re
from enum import Enum, auto

from msgspec import Struct

from queueworker.rules.job import Outcome

FAILURES = {Outcome.EXCEPTION, Outcome.CRASHED, Outcome.TIMEOUT, Outcome.OOM_KILLED, Outcome.INVALID_ARGS}
# So many failures in a row are a burst, and a worker on trial leaves that job to the old pods.
BURST = 16
# A worker on trial claims no more at once, or it could fail a thousand jobs before it saw the first result.
TRIAL_CLAIM = 4
# Seconds for which a failing worker on trial waits for old pods that have gone. Kubernetes is probably replacing them.
OLD_PODS_RETURN_WITHIN = 120

_FAILURES_TO_HALT = 4
_SUCCESSES_TO_HALT = 3
# Seconds for the old pods to report failures of their own, or for the new ones to succeed after all.
_QUIET_TO_HALT = 4
# A job that is left to the old pods is tried again 3, 12 and 48 s after its first failure.
_FIRST_PAUSE = 3
_PAUSE_FACTOR = 3
_NO_CHANCE_AFTER = 30

# A worker on trial is not ready for 10 s, plus 20 s for each failure in a row, or for 60 s while it has no result yet.
_SHORTEST_TRIAL = 10
_FOR_EACH_FAILURE = 20
_FOR_A_FIRST_RESULT = 60

_EXCEPTION_CLASS = re.compile(r"[A-Za-z_][\w.]{0,199}(?=:|$)", re.MULTILINE)


class Report(Struct):
    """A job name's runs on one worker since it last reported."""

    streak: int = 0
    broken: bool = False  # there were both kinds, so the streak does not continue an earlier one
    worst: int = 0
    # Of the last failure:
    job_id: int | None = None
    cause: str | None = None

    def add(self, runs: int) -> None:
        self.broken |= self.streak * runs < 0
        self.streak = extend(self.streak, runs)
        self.worst = min(self.worst, self.streak)

    def after(self, earlier: int) -> int:
        return self.streak if self.broken else extend(earlier, self.streak)


class Standing(Struct, frozen=True):
    """A job name's streak on all workers of one revision, beside that of the old pods."""

    streak: int
    lasted: float  # seconds from its first run to its last
    quiet: float  # seconds since its last run
    halted: bool
    old_streak: int
    old_ran_since: bool  # since this revision's streak began


class Verdict(Enum):
    HALT = auto()
    EXCUSE = auto()  # the old pods fail too, so the count starts again


def extend(streak: int, runs: int) -> int:
    return runs if streak * runs < 0 else streak + runs


def judge(job: Standing) -> Verdict | None:
    """Only a success lifts a halt. A later outage must not let a bad release through."""
    if job.halted or job.streak >= 0:
        return None
    if job.old_streak < 0:
        return Verdict.EXCUSE
    old_pods_succeed = job.old_ran_since and job.old_streak >= _SUCCESSES_TO_HALT
    keeps_failing = -job.streak >= _FAILURES_TO_HALT and job.quiet >= _QUIET_TO_HALT
    return Verdict.HALT if old_pods_succeed and keeps_failing else None


def is_withheld(streak: int, in_hand: int) -> bool:
    """Whether to leave a job name to the old pods. Unless its last run succeeded, claimed jobs count as failures."""
    return streak <= 0 and in_hand - streak >= BURST


def gets_another_chance(job: Standing) -> bool:
    """A good release can fail a burst too: in an outage of a second, or before its pod's proxy has started."""
    pause = max(_FIRST_PAUSE, _PAUSE_FACTOR * job.lasted)
    return -job.streak >= BURST and job.lasted < _NO_CHANCE_AFTER and job.quiet >= pause


def trial_length(failures: int, *, awaits_first_result: bool) -> float:
    """How long a new pod stays unready, which keeps an old pod up. `failures` is the most that it had in a row."""
    if failures >= BURST:
        return float("inf")
    return max(_SHORTEST_TRIAL + failures * _FOR_EACH_FAILURE, _FOR_A_FIRST_RESULT * awaits_first_result)


def cause_of(outcome: Outcome, error: str | None) -> str:
    """For the pool's status, and so without the exception's message, which may hold a password."""
    raised = _EXCEPTION_CLASS.match(error or "") if outcome is Outcome.EXCEPTION else None
    return raised[0] if raised else outcome.value
