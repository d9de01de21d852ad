"""How many jobs a list has, found in the time that a page may take."""

from dataclasses import dataclass, replace
from typing import Literal

from queueworker.control.fleet import Fleet
from queueworker.storage.connections.pool import Pool
from queueworker.storage.people import browse
from queueworker.storage.people.selection import Selection
from queueworker.units import counted


@dataclass(frozen=True)
class Tally:
    count: int
    accuracy: Literal["exact", "about", "at least"] = "exact"

    def __str__(self) -> str:
        return (
            counted(self.count, "job") if self.accuracy == "exact" else f"{self.accuracy} {counted(self.count, 'job')}"
        )


def tally(pool: Pool, fleet: Fleet, selection: Selection) -> Tally:
    """A list that the count of a queue links to gets that same count, even where it is an estimate."""
    [state] = selection.states or [None]
    if state in ("ready", "scheduled", "failed") and replace(selection, states=None, queue=None) == Selection():
        queues = [queue for queue in fleet.queues() if selection.queue in (None, queue.name)]
        if queues:
            estimated = any(state in queue.estimated for queue in queues)
            return Tally(sum(queue.by_state[state] for queue in queues), "about" if estimated else "exact")
    count, is_all = pool.call(browse.count_in_window, selection)
    return Tally(count, "exact" if is_all else "at least")
