"""Stopping a job: raise in it, and if that does not end it, kill its process once its neighbours have finished."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from queueworker.rules.job import Outcome, Run

NEIGHBOURS_PATIENCE_NS = 30 * 10**9
_ANSWER_NS = 50_000_000


@dataclass
class Stop:
    """A job that has been told to stop. Times are readings of the monotonic clock, in nanoseconds."""

    run: Run  # how its run is to be recorded, whatever it does now
    issued: int
    grace: int
    deadline: float = math.inf  # when its process is killed at the latest, neighbours and all
    signalled: bool = False  # its code was running on the process's main thread, which a signal interrupts
    where: str | None = None  # the process has answered that it has raised in the job, which was here
    lingers: bool = False  # its own code has ended, but a thread or the like that it has started may be running

    @property
    def reached(self) -> bool:
        return self.signalled or self.where is not None

    @property
    def grace_ends(self) -> int:
        return self.issued + self.grace


def left_in_peace(stops: Mapping[int, Stop], now: int) -> set[int]:
    """Lingering jobs before their deadline. What they left running may be harmless, so it costs no neighbour yet."""
    return {job_id for job_id, stop in stops.items() if stop.lingers and now < stop.deadline}


def wait_for_the_loop(stops: Mapping[int, Stop], executing: int | None, now: int) -> None:
    """Postpone the grace of stopped jobs while another job blocks the event loop, since no message can reach them."""
    for job_id, stop in stops.items():
        if not stop.reached and executing not in (None, job_id):
            stop.issued = now + _ANSWER_NS


def needs_signal(stop: Stop, now: int) -> bool:
    """For the job that the main thread is running. No answer within 50 ms means that it blocks the event loop."""
    return not stop.reached and now >= min(stop.issued + _ANSWER_NS, stop.grace_ends)


def stuck_jobs(stops: Mapping[int, Stop], now: int) -> list[int]:
    return [job_id for job_id, stop in stops.items() if now >= min(stop.grace_ends, stop.deadline)]


def must_kill(
    stops: Mapping[int, Stop], running: Collection[int], in_threads: Collection[int], executing: int | None, now: int
) -> bool:
    """`running` is all jobs of the process, and `executing` the one whose code its main thread is in."""
    if not (stuck := stuck_jobs(stops, now)):
        return False
    loop_is_blocked = executing in stuck and stops[executing].where is None
    can_finish = set(in_threads if loop_is_blocked else running) - set(stuck)
    patience_ends = (min(stops[each].grace_ends + NEIGHBOURS_PATIENCE_NS, stops[each].deadline) for each in stuck)
    return not can_finish or now >= min(patience_ends)


def after_kill(stops: Mapping[int, Stop], running: Collection[int], job_id: int) -> Run:
    """The outcome for a job whose process was killed, if no stop had reached that job itself."""
    stop = stops.get(job_id)
    if stop and (len(running) == 1 or stop.run.outcome is not Outcome.TIMEOUT):
        return stop.run
    if cause := next((other for other in stops if stops[other].reached), None):
        return Run(Outcome.INTERRUPTED, f"Its process was killed because job {cause} would not stop.")
    if any(other.run.outcome is Outcome.TIMEOUT for other in stops.values()):
        # Some thread holds the interpreter's lock, and nothing says whose. Isolation runs will tell.
        return Run(Outcome.WORKER_LOST, "Its process had stopped responding while it ran several jobs.")
    return Run(Outcome.INTERRUPTED, "Its process was killed to stop another job.")
