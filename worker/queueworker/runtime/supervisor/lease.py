"""The worker's lease, which tells everyone else to leave its jobs alone."""

import logging
import math
from collections.abc import Container, Sequence
from concurrent.futures import Future
from time import monotonic

from queueworker.rules.health import renewal_interval
from queueworker.rules.job import Outcome, Run
from queueworker.runtime.supervisor.link import DATABASE_ERRORS, RETRY_DELAY, Link
from queueworker.runtime.supervisor.memory_watch import MemoryWatch
from queueworker.runtime.supervisor.statistics import Statistics
from queueworker.storage.connections.database import Database
from queueworker.storage.workers import recovery, registry, upkeep
from queueworker.storage.workers.registry import Registration, Vitals

TRUSTED_SHARE = 0.9
_STRAY = Run(Outcome.NOT_STARTED, "The reply to its claim was lost, or a failover lost its result.")

log = logging.getLogger("queueworker")


class Lease:
    def __init__(self, link: Link, worker: Registration, statistics: Statistics) -> None:
        self.due = 0.0
        self._link = link
        self._worker = worker
        self._statistics = statistics
        self._renewed = -math.inf
        self._stopping = False
        self._vitals = Vitals()
        self._renewal: Future[list[int]] | None = None

    @property
    def live(self) -> bool:
        """Trust 90% of the lease, counted from when the renewal was sent, so as to give up before any rescue."""
        return monotonic() < self._renewed + self._worker.lease * TRUSTED_SHARE

    def announce_shutdown(self) -> None:
        """Tell the others at once that they can no longer leave jobs to this worker."""
        self._stopping, self.due = True, 0.0

    def keep(self, now: float, claims: Container[int], awaited: int | None, memory: MemoryWatch) -> None:
        """`claims` are those that the worker has, and `awaited` is one whose reply is on its way."""
        if self._renewal and self._renewal.done():
            renewal, self._renewal = self._renewal, None
            interval = renewal_interval(self._worker.lease)
            try:
                # A stray is a claim that the database has for this worker, and the worker does not. It may have
                # committed after its connection was given up, or a failover may have brought it back.
                strays = [claim for claim in renewal.result() if claim not in claims and claim != awaited]
            except DATABASE_ERRORS:
                strays, interval = [], min(RETRY_DELAY, interval)
            self.due = now + interval
            if strays:
                self._link.start(self._return_strays, strays)
        # The operator needs the clean claim to judge an eviction, which can come at any moment.
        clean_claim = memory.cleanliness.clean_claim
        if not self._renewal and (now >= self.due or clean_claim != self._vitals.clean_claim):
            self._vitals = Vitals(memory.used or None, memory.limit or None, clean_claim)
            self._renewal = self._link.start(self.renew)

    # The rest runs in the link's thread.

    def renew(self, database: Database) -> list[int]:
        sent = monotonic()
        claims = registry.renew(database, self._worker, self._vitals, stopping=self._stopping)
        self._renewed = sent
        return claims

    def leave(self, database: Database) -> None:
        """For a worker that has delivered all its results, so that any claim it still has is a stray."""
        if strays := self.renew(database):
            self._return_strays(database, strays)
        # The last jobs may have made room for parked ones. A pool that is scaled to zero wakes only for due jobs, so
        # this worker has to make them due.
        upkeep.promote(database, self._worker.queues)
        registry.deregister(database, self._worker.id)

    def _return_strays(self, database: Database, strays: Sequence[int]) -> None:
        if settled := recovery.settle_claims(database, strays, self._worker.policies, _STRAY):
            log.info("returned %d jobs that the database took this worker to have", len(settled))
        for job, transition in settled:
            self._statistics.announce(job, transition)
