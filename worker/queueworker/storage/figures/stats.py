"""Figures per queue, for status and metrics, at a cost that does not grow with the backlog."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.snapshot import one_snapshot
from queueworker.storage.figures.bounds import Count, Seconds
from queueworker.storage.schema.interface_calls import ask

EXACT_UP_TO = 100_000
# Many queues share this total: with 50 queues, each count is exact up to 10,000.
EXACT_IN_ALL = 5 * EXACT_UP_TO
SAMPLE_PAGES = 5000


@dataclass(frozen=True)
class QueueStats:
    """Jobs that wait for a limit, a chain or a batch are in no count: more pods would not start them sooner."""

    STATES: ClassVar = ("waiting", "scheduled", "running", "failed")

    waiting: Count = 0
    scheduled: Count = 0  # due later
    running: Count = 0  # claimed, which includes jobs that a worker has prefetched
    failed: Count = 0
    oldest_wait: Seconds = 0.0  # seconds
    paused: bool = False


def exact_up_to(queues: int) -> int:
    """Above this, a count is an estimate."""
    return min(EXACT_UP_TO, EXACT_IN_ALL // max(queues, 1))


def queue_stats(database: Database, queues: Collection[str], pages: int = SAMPLE_PAGES) -> dict[str, QueueStats]:
    if not queues:
        return {}
    params = literals.array(list(queues)), exact_up_to(len(queues)), pages
    with one_snapshot(database):
        return ask(database, dict[str, QueueStats], "queue_stats", *params)
