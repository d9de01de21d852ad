"""Whose fault it was that a worker ran out of memory. The supervisor and the operator both ask here."""

from dataclasses import dataclass

from queueworker.rules.job import Outcome, Run
from queueworker.units import MIB, format_size

# The share of the limit at which the guard acts: as late as sampling allows, so that a job may use what it was given.
GUARD_AT = 0.95
# Shares of the limit. If others hold more than this, the biggest job might have fitted a clean worker.
CLEAN_BELOW = 1 / 20  # memory that no running job owns
_SMALL_NEIGHBOURS = 1 / 8  # the growth of all other jobs
_FAR_FROM_THE_LIMIT = 1 / 2
# An isolation run may begin beside visitors of up to 2.5% of the limit, such as a shell that was left open. The guard
# then acts that much later, so the job keeps all its room, and half of the guard's margin remains.
_SMALL_VISITORS = (1 - GUARD_AT) / 2


@dataclass(frozen=True)
class RunningJob:
    """A job with the size of its process when it started and lately. Both are 0 before the first sample."""

    id: int
    memory_at_start: int
    memory: int

    @property
    def growth(self) -> int:
        return max(0, self.memory - self.memory_at_start)


@dataclass(frozen=True)
class MemoryState:
    """A worker's memory at the last sample, in bytes."""

    limit: int
    used: int
    leftover: int  # use above that of a fresh worker which no running job accounts for
    running: tuple[RunningJob, ...]
    complete: bool = True  # False: more jobs may have been running
    visitors: int = 0  # the part of `leftover` in commands that were run from outside, as by `kubectl exec`


def is_clean(leftover: int, limit: int) -> bool:
    return leftover <= limit * CLEAN_BELOW


def can_tolerate(visitors: int, limit: int) -> bool:
    return visitors <= limit * _SMALL_VISITORS


def culprit(state: MemoryState) -> int | None:
    """The job whose own memory explains the OOM, if there is one.

    Any doubt makes suspects instead. That costs each a run alone on a clean worker, where the figures are clear.
    """
    hog = max(state.running, key=lambda job: job.growth, default=None)
    # After a failover, a new job can have the id of one that is still running.
    if not hog or not state.limit or sum(job.id == hog.id for job in state.running) > 1:
        return None
    if state.visitors:  # however small: a job that only just fits is pushed over by 600 KiB
        return None
    neighbours = sum(job.growth for job in state.running) - hog.growth
    fresh = max(0, state.used - state.leftover - neighbours - hog.growth)
    room = state.limit * GUARD_AT - fresh
    # Not all of the room, because the last sample before a kill by the kernel is some milliseconds old.
    filled_the_room = hog.growth >= 0.75 * room and hog.growth > neighbours + state.leftover
    was_clean = neighbours <= state.limit * _SMALL_NEIGHBOURS and is_clean(state.leftover, state.limit)
    return hog.id if filled_the_room and was_clean else None


def judge(state: MemoryState, job_id: int, worker: str) -> Run:
    """The outcome for one of the jobs that a worker had claimed when it ran out of memory."""
    guilty = culprit(state)
    job = next((job for job in state.running if job.id == job_id), None)
    peak = (job.memory or None) if job else None
    facts = describe(state, worker)
    if job_id == guilty:
        return Run(Outcome.OOM_KILLED, facts, peak_memory=peak)
    if job is None and state.complete:
        return Run(Outcome.NOT_STARTED, facts)
    if guilty is not None:
        return Run(Outcome.INTERRUPTED, f"{facts} Job {guilty} was the cause.", peak_memory=peak)
    if state.visitors:
        size = format_size(max(state.visitors, MIB))
        facts += f" Of that, {size} went to a command that was run in the container."
        return Run(Outcome.OOM_SUSPECT, facts, peak_memory=peak, guilty=False)
    if state.limit and not is_clean(state.leftover, state.limit):
        facts += f" {format_size(state.leftover)} could not be traced to a running job."
    elif state.used < state.limit * _FAR_FROM_THE_LIMIT:
        facts += " That is far from the limit, so the node may have run out."
    return Run(Outcome.OOM_SUSPECT, f"{facts} No job was clearly the cause.", peak_memory=peak)


def describe(state: MemoryState, worker: str) -> str:
    limit = format_size(state.limit) if state.limit else "not set"
    return f"Out of memory in {worker}: limit {limit}, last measured use {format_size(state.used)}."
