"""What a run saves for later runs of its job."""

from typing import Literal

from msgspec import Struct

from queueworker.errors import RunSuperseded

CURSOR = ""  # the name that `job.save` uses, which no step can have

# `locked`: another transaction has the job's row for now. `refused`: the job no longer bears the run's claim.
Fate = Literal["saved", "locked", "refused"]


class Checkpoint(Struct, frozen=True, gc=False):
    job_id: int
    claim: int
    number: int  # counted by the run, so that an earlier save never replaces a later one
    name: str
    value: str  # as JSON


class Position(Struct, frozen=True, gc=False):
    """Where a run's code is, by its checkpoints."""

    step: str | None = None
    call: object = None  # stands for one call of the step, which may be tried again if it raises
    saves: int = 0  # how often this run has called `save`


def superseded(job_id: int) -> RunSuperseded:
    return RunSuperseded(
        f"this run no longer has job {job_id}, so it cannot save: its worker was taken for dead, or the run has ended"
    )
