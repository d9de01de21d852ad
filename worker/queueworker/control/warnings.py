"""What the doctor, the command line and the dashboard say about the fleet, in the same words."""

from collections.abc import Collection

from queueworker.control.fleet import QueueInfo
from queueworker.control.formats import format_age
from queueworker.rules.search import ARGS_CHARS, ERROR_CHARS
from queueworker.storage.people.fleet import WorkerInfo
from queueworker.units import counted

SEARCH_SCOPE = (
    f"A search reads a job's name and cause, the first {ARGS_CHARS:,} characters of its arguments and the first "
    f"{ERROR_CHARS} of its error. The words must follow each other."
)


def no_worker(queue: QueueInfo) -> str:
    """For a queue with that status: what is left undone."""
    ready = queue.by_state["ready"] if queue.parked else queue.waiting
    about = "about " if queue.is_estimate(ready) else ""
    age = f" for up to {format_age(queue.oldest_wait)}" if queue.waiting else ""
    limited = f" ({queue.parked:,} of them for a limit)" if queue.parked else ""
    facts = {
        f"{counted(queue.stopping_workers, 'worker')} stopping or restarting": queue.stopping_workers,
        f"{about}{counted(ready, 'job')} waiting{limited or age}": ready,
        f"{counted(queue.running, 'job')} held by a lost worker": queue.running and not queue.stopping_workers,
        "a schedule overdue": queue.overdue_schedule,
    }
    undone = " and ".join(fact for fact, holds in facts.items() if holds)
    return f"Queue {queue.name} has no worker that takes jobs, with {undone}"


def awaiting_rescue(workers: Collection[WorkerInfo]) -> str:
    """Empty unless a lost worker holds jobs, which count as running until they are rescued."""
    holders = [worker for worker in workers if not worker.alive and worker.running]
    held = sum(worker.running for worker in holders)
    return f"{counted(held, 'job')} waiting for rescue from {counted(len(holders), 'lost worker')}." if held else ""


def restart_terms(workers: Collection[WorkerInfo]) -> str:
    """What a restart of these means for their jobs."""
    limits = sorted({worker.shutdown_timeout for worker in workers if worker.shutdown_timeout is not None})
    limit = " to ".join(dict.fromkeys(map(format_age, limits[:1] + limits[-1:]))) or "the shutdown timeout"
    return f"Running jobs get {limit} to finish, and are then interrupted. A worker takes no new job meanwhile."
