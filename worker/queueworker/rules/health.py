"""Whether a worker, a queue or a schedule is well, for Python, the command line and the dashboard alike."""

from typing import Literal

WorkerStatus = Literal["idle", "working", "restarting", "stopping", "silent", "lost"]
QueueStatus = Literal["active", "idle", "paused", "no_worker"]

# A pool that has scaled to zero needs about this many seconds to start a pod.
STARTUP = 60.0
_TICK_SECONDS = 2.0


def renewal_interval(lease: float) -> float:
    return min(lease / 6, 5.0)


def worker_status(*, silent_for: float, lease: float, restarting: bool, stopping: bool, running: int) -> WorkerStatus:
    if silent_for >= lease:
        return "lost"
    if silent_for > 1.5 * renewal_interval(lease):
        return "silent"
    if restarting or stopping:
        return "restarting" if restarting else "stopping"
    return "working" if running else "idle"


def is_overdue(late: float, *, worker_expected: bool) -> bool:
    """For a schedule whose tick was due `late` seconds ago. A pool at zero only starts then, and gets a minute."""
    return late > (STARTUP if worker_expected else _TICK_SECONDS)


def queue_status(*, paused: bool, workers: int, needs_worker: bool) -> QueueStatus:
    """`workers` are those that take jobs from it."""
    if paused:
        return "paused"
    return "active" if workers else "no_worker" if needs_worker else "idle"
