"""What a run saves for later runs of its job."""

from typing import Literal

from msgspec import Struct

from queueworker.errors import RunSuperseded

CURSOR = ""  # the name that `job.save` uses, which no step can have
NOTHING_SAVED = "null"

# `locked`: another transaction has the job's row for now. `refused`: the job no longer bears the run's claim.
Fate = Literal["saved", "locked", "refused"]


class Checkpoint(Struct, frozen=True, gc=False):
    job_id: int
    claim: int
    number: int  # counted by the run, so that an earlier save never replaces a later one
    name: str
    value: str  # as JSON


class Position(Struct, frozen=True, gc=False):
    """Where a run's code is, by its checkpoints. A later run that repeats this code is at the same position."""

    step: str | None = None
    call: object = None  # stands for one call of the step, which may be tried again if it raises
    # The cursor is NOTHING_SAVED until the code has read or saved it, since only then can it have skipped anything.
    cursor: str = NOTHING_SAVED
    resumed_at: str | None = None  # the cursor that earlier runs left, once the code has read it


def superseded(job_id: int) -> RunSuperseded:
    return RunSuperseded(
        f"this run no longer has job {job_id}, so it cannot save: its worker was taken for dead, or the run has ended"
    )
