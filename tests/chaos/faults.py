"""The record of a fault, and what each kind excuses."""

from dataclasses import dataclass

from tests.chaos.losses import Loss

LEASE = 5
# Results are committed within 50 ms, but not on a machine as loaded as this makes it.
SLACK = 2.0

ENDS_THE_WORKER = ("kill", "kill supervisor", "stop")
# A cut is not among these, because the worker connects again at once.
SILENCES_THE_WORKER = ("freeze", "refuse", "hang")
# A silence this long can cost the lease: the last renewal was up to 1 s before it, and the next can be SLACK late.
LONG_SILENCE = LEASE - 1 - SLACK


@dataclass
class Fault:
    kind: str
    worker: str | None  # None if it struck the database
    began: float
    ended: float
    pid: int | None = None  # if it struck one job process
    loss: Loss | None = None  # if it was a failover to a standby that was behind

    @property
    def may_outlast_the_lease(self) -> bool:
        """If so, its worker's jobs may have gone to another worker while they were still running."""
        return self.kind in SILENCES_THE_WORKER and self.ended - self.began >= LONG_SILENCE
