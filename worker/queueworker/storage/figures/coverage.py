"""Which queues have workers, and which have due jobs but no worker and no pool."""

from collections.abc import Collection
from dataclasses import dataclass, field

from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.snapshot import one_snapshot
from queueworker.storage.figures.bounds import LONGEST_QUEUE_NAME, Count
from queueworker.storage.schema.interface_calls import ask

# Each unserved queue becomes a series in the operator's metrics, and producers can invent any number of names.
MOST_UNSERVED = 20
MOST_EXAMINED = 1000


@dataclass(frozen=True)
class Coverage:
    workers: dict[str, Count] = field(default_factory=dict)  # live ones, by queue
    unserved: tuple[str, ...] = ()


def coverage(database: Database, named: Collection[str]) -> Coverage:
    """A queue is unserved if it has due jobs and no live worker, and is neither paused nor among those named."""
    with one_snapshot(database):
        found = ask(database, Coverage, "coverage", literals.array(list(named)), MOST_EXAMINED)
    workers = {queue: found.workers[queue] for queue in named if queue in found.workers}
    unserved = sorted(queue for queue in found.unserved if len(queue) <= LONGEST_QUEUE_NAME)
    return Coverage(workers, tuple(unserved[:MOST_UNSERVED]))
