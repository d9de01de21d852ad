"""A quick count of the jobs in a list, which may be an estimate or a lower bound."""

from dataclasses import dataclass, replace
from typing import Literal

from queueworker.control.fleet import Fleet
from queueworker.storage.connections.pool import Pool
from queueworker.storage.people import browse
from queueworker.storage.people.selection import Selection
from queueworker.units import counted


@dataclass(frozen=True)
class Tally:
    """A number of jobs. As text it reads like "about 120,000 jobs"."""

    count: int
    accuracy: Literal["exact", "about", "at least"] = "exact"

    def __str__(self) -> str:
        jobs = counted(self.count, "job")
        return jobs if self.accuracy == "exact" else f"{self.accuracy} {jobs}"


def tally(pool: Pool, fleet: Fleet, selection: Selection) -> Tally:
    """A list by state and queue reuses the queue's own count, so that the overview and the list show one number."""
    [state] = selection.states or [None]
    if state in ("ready", "scheduled", "failed") and replace(selection, states=None, queue=None) == Selection():
        queues = [queue for queue in fleet.queues() if selection.queue in (None, queue.name)]
        if queues:
            estimated = any(state in queue.estimated for queue in queues)
            return Tally(sum(queue.by_state[state] for queue in queues), "about" if estimated else "exact")
    count, is_all = pool.call(browse.count_in_window, selection)
    return Tally(count, "exact" if is_all else "at least")
