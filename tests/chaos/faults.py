"""The record of a fault, and what each kind excuses."""

from dataclasses import dataclass

from tests.chaos.losses import Loss

LEASE = 5
# Results are committed within 50 ms, but not on a machine as loaded as this makes it.
SLACK = 2.0

ENDS_THE_WORKER = ("kill", "kill supervisor", "stop")
# After these, a worker's jobs may be given to another while it is still running them.
LEAVES_JOBS_RUNNING = ("freeze", "refuse", "hang")
# A cut, or an outage of the database, is no such excuse.
LOSES_JOBS = (*ENDS_THE_WORKER, *LEAVES_JOBS_RUNNING)


@dataclass
class Fault:
    kind: str
    worker: str | None  # None: it struck the database
    began: float
    ended: float
    pid: int | None = None
    loss: Loss | None = None
