"""What every worker does on the side. Each duty runs in the link's thread, and returns when it is next due."""

import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future

from queueworker.errors import DatabaseError, DatabaseUnavailable
from queueworker.rules.asking import Peers
from queueworker.rules.health import renewal_interval
from queueworker.runtime.supervisor.link import DATABASE_ERRORS, Link
from queueworker.runtime.supervisor.processes import Processes
from queueworker.runtime.supervisor.statistics import Statistics
from queueworker.storage.connections.database import Database
from queueworker.storage.schedules.in_code import declare_schedules
from queueworker.storage.schedules.ticks import Ticker
from queueworker.storage.workers import (
    activity,
    declarations,
    editions,
    frozen_sessions,
    recovery,
    registry,
    running,
    shrinking,
    upkeep,
)
from queueworker.storage.workers.activity import Tally
from queueworker.storage.workers.registry import Registration

_INTERVAL = 5.0
_PROMOTE_INTERVAL = 1.0
_TICK_INTERVAL = 0.5  # another process may set a schedule at any time
_CHECK_IN_INTERVAL = 0.5
_SHRINK_INTERVAL = 20.0
_LONGEST_SHRINK_INTERVAL = 3600.0
_EDITION_INTERVAL = 3600.0
_ACTIVITY_INTERVAL = activity.PERIOD / 5

log = logging.getLogger("queueworker")


class Duties:
    def __init__(
        self,
        link: Link,
        worker: Registration,
        processes: Processes,
        statistics: Statistics,
    ) -> None:
        # What the duties have learned, for the loop to act on.
        self.cancelled: deque[tuple[int, int]] = deque()  # ids of running jobs, with their claims
        self.restart_requested = False
        self.peers = Peers()

        self.due = 0.0
        self._link = link
        self._worker = worker
        self._ticker = Ticker()
        self._processes = processes
        self._statistics = statistics
        self._lease_interval = renewal_interval(worker.lease)
        self._shrink_interval = _SHRINK_INTERVAL
        self._promoted_to, self._expired_to, self._pruned_to = (upkeep.Bookmark() for _ in range(3))
        # Each starts a duty. Two first take from the loop what they are to report.
        starters: list[Callable[[], Future[float]]] = [
            lambda: link.start(self._promote),
            lambda: link.start(self._check_in, processes.reports()),
            lambda: link.start(self._sweep_orphans),
            lambda: link.start(self._rescue),
            lambda: link.start(self._end_frozen_sessions),
            lambda: link.start(self._sweep_batches),
            lambda: link.start(self._expire),
            lambda: link.start(self.tick),
            lambda: link.start(self.declare),
            lambda: link.start(self._remember_edition),
            lambda: link.start(self._prune),
            self.report_activity,
            lambda: link.start(self._shrink),
            lambda: link.start(self._look_around),
        ]
        self._due = dict.fromkeys(starters, 0.0)
        self._current: tuple[Callable[[], Future[float]], Future[float]] | None = None

    def carry_on(self, now: float) -> None:
        """One at a time, so that a claim never waits for more than one."""
        if self._current and self._current[1].done():
            (duty, future), self._current = self._current, None
            try:
                self._due[duty] = now + future.result()
            except DATABASE_ERRORS:
                self._due[duty] = now + 1.0
            self.due = min(self._due.values())
        if not self._current and now >= self.due:
            duty = min(self._due, key=self._due.__getitem__)
            self._current = duty, duty()

    def report_activity(self) -> Future[float]:
        if tallies := self._statistics.take_tallies():
            peak = self._processes.memory.take_peak()
            for tally in tallies.values():
                tally.peak_memory = peak
        return self._link.start(self._add_activity, tallies)

    def declare(self, database: Database) -> float:
        declarations.declare_limits(database, self._worker)
        self._ticker.in_code = declare_schedules(database, self._worker)
        return _INTERVAL

    def tick(self, database: Database) -> float:
        return min(self._ticker.tick(database), _TICK_INTERVAL)

    def _remember_edition(self, database: Database) -> float:
        editions.remember(database, self._worker)
        return _EDITION_INTERVAL

    def _promote(self, database: Database) -> float:
        promoted, next_due = upkeep.promote(database, self._worker.queues, self._promoted_to)
        if promoted:
            self._link.prompt()
        # Not for every single job: thousands can be due within one second.
        return _PROMOTE_INTERVAL if next_due is None else min(max(next_due, 0.005), _PROMOTE_INTERVAL)

    def _check_in(self, database: Database, reports: Sequence[running.Report]) -> float:
        if reports:
            self.cancelled += running.check_in(database, reports)
        return _CHECK_IN_INTERVAL

    def _sweep_orphans(self, database: Database) -> float:
        recovery.adopt_orphans(database, self._worker.id)
        return _INTERVAL / 2  # its part of the table changes every five seconds

    def _rescue(self, database: Database) -> float:
        for job, transition in recovery.rescue(database, self._worker.id):
            self._statistics.metrics.rescued.inc()
            self._statistics.announce(job, transition)
        return self._lease_interval

    def _end_frozen_sessions(self, database: Database) -> float:
        frozen_sessions.end_frozen_sessions(database)
        return self._lease_interval

    def _sweep_batches(self, database: Database) -> float:
        return 0.0 if upkeep.sweep_batches(database) else _PROMOTE_INTERVAL

    def _expire(self, database: Database) -> float:
        return 0.0 if upkeep.expire(database, self._expired_to) == upkeep.CHUNK else _PROMOTE_INTERVAL

    def _prune(self, database: Database) -> float:
        return 0.0 if upkeep.prune(database, self._pruned_to) else _INTERVAL

    def _add_activity(self, database: Database, tallies: Mapping[str, Tally]) -> float:
        """Figures that do not get through are dropped: sending them again could count them twice."""
        if tallies:
            activity.add(database, tallies)
        return _ACTIVITY_INTERVAL

    def _look_around(self, database: Database) -> float:
        self.restart_requested, self.peers = registry.look_around(database, self._worker.id)
        return self._lease_interval

    def _shrink(self, database: Database) -> float:
        try:
            if shrinking.shrink(database, self._worker.id):
                log.info("shrank the queue's tables, which were far larger than they need to be")
                self._shrink_interval = _SHRINK_INTERVAL
        except DatabaseUnavailable:
            raise
        except DatabaseError as error:  # producers have waited in vain, and the next try will probably fail too
            self._shrink_interval = min(2 * self._shrink_interval, _LONGEST_SHRINK_INTERVAL)
            log.warning("cannot shrink the queue's tables: %s; will try again in %d s", error, self._shrink_interval)
        return self._shrink_interval
