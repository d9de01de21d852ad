"""Looks for jobs whose names this worker does not know, tells of them, and moves a pile of them out of its way."""

import logging
from collections import Counter
from time import monotonic

from queueworker.runtime.supervisor.metrics import Metrics
from queueworker.storage.connections.database import Database
from queueworker.storage.workers import unknown
from queueworker.storage.workers.registry import Registration

_MOST_WARNINGS = 100

log = logging.getLogger("queueworker")


class Survey:
    INTERVAL = 5.0

    def __init__(self, worker: Registration, metrics: Metrics) -> None:
        self._worker = worker
        self._metrics = metrics
        self._warned_of: set[str] = set()

    def __call__(self, database: Database) -> float:
        """Returns the seconds until the next survey."""
        began, known = monotonic(), [*self._worker.policies]
        by_queue, in_the_way = Counter(dict.fromkeys(self._worker.queues, 0)), Counter[str]()
        for found in unknown.survey(database, self._worker.queues, known):
            by_queue[found.queue] += found.count
            in_the_way[found.queue] += found.in_the_way
            self._warn(found)
        for queue, count in by_queue.items():
            self._metrics.unknown.labels(queue).set(min(count, unknown.SURVEYED))
        if (crowded := in_the_way.most_common(1)) and crowded[0][1] >= unknown.SURVEYED / 2:
            unknown.move_aside(database, crowded[0][0], known)
            return monotonic() - began  # claims have the connection for as long again
        return max(self.INTERVAL, min(50 * (monotonic() - began), 300))  # an old snapshot makes it slow

    def _warn(self, found: unknown.UnknownJobs) -> None:
        if found.name not in self._warned_of and len(self._warned_of) < _MOST_WARNINGS:
            self._warned_of.add(found.name)
            log.warning(
                "queue %s has jobs named %r, which this app does not define; they wait for one that does",
                found.queue,
                found.name,
            )
