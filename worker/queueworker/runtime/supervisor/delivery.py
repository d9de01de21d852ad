"""Gets results into the database. A result that the database rejects holds up no other.

A few successes go with the next claim, which saves a commit. If that claim fails or is slow, they are sent again by
themselves. That is safe, because the database takes a result only while its job still bears the job's claim.

Results whose commit fails are set aside and halved, until each one that causes the failure stands alone. They are
tried for ever.
"""

import logging
import math
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from queueworker.errors import DatabaseUnavailable, QueueWorkerError
from queueworker.runtime.supervisor.link import DATABASE_ERRORS, RETRY_DELAY, Link
from queueworker.runtime.supervisor.metrics import Metrics
from queueworker.runtime.supervisor.recorder import Recorder
from queueworker.storage.connections.database import DEADLOCK, LOCK_TIMEOUT, Database
from queueworker.storage.workers.results import Results, Successes, record

# After a commit, results gather for 15 ms or until there are 1,000. That leaves time for the commit in flight and for
# their own, within the 50 ms that the manual promises.
_LINGER = 0.015
_ENOUGH = 1000
# Return values wait in the supervisor's memory, and go to the database in one statement.
_MOST_RETURNED_BYTES = 8 * 1024 * 1024
# A claim that recorded more than this would keep its own jobs waiting, so those results use the other connection.
_MOST_WITH_CLAIM = 32
_MOST_BYTES_WITH_CLAIM = 64 * 1024
_WAIT_FOR_CLAIM = 0.025  # seconds, after which the results that it carries are sent again by themselves
# Seconds to wait for a lock. Later tries share their connection with fresh results, which must not wait for them.
_PATIENCE = 2.0
_LATER_PATIENCE = 0.05
_TRIES_UNTIL_REJECTED = 3
_LONGEST_PAUSE = 10.0

log = logging.getLogger("queueworker")


@dataclass(eq=False)
class _Part:
    """Results that are sent together."""

    results: Results
    recorded: int = 0  # how many of them the database has said that it took
    replies_to_come: int = 0  # two while both a claim and a commit of their own carry them
    is_aside: bool = False  # a commit of them has failed
    next_try: float = 0.0
    # These two are kept only for a single result, and only while the database answers other statements.
    locked: bool = False
    failures: int = 0

    @property
    def rejected(self) -> bool:
        return self.failures >= _TRIES_UNTIL_REJECTED


class Delivery:
    def __init__(self, link: Link, recorder: Recorder, metrics: Metrics, worker_name: str, keep: float) -> None:
        self._link = link
        self._recorder = recorder
        self._metrics = metrics
        self._worker_name, self._keep = worker_name, keep
        self._in_claim: _Part | None = None  # carried by the claim whose reply is on its way
        self._left_to_claim: _Part | None = None  # the same part, until it is recorded or sent by itself
        self._aside: list[_Part] = []
        self._sending: tuple[_Part, float, Future[int | None]] | None = None
        self._linger_until = self._outage_until = 0.0
        metrics.rejected.set_function(lambda: self._rejected)

    @property
    def due(self) -> float:
        retry = max(self._outage_until, min((part.next_try for part in self._aside), default=math.inf))
        if self._left_to_claim:  # fresh results wait for that part, however long they have lingered
            return min(retry, self._left_to_claim.next_try)
        return min(retry, self._linger_until if self._recorder.results else math.inf)

    @property
    def empty(self) -> bool:
        """Whether the worker has no job. A result that the database keeps rejecting is not waited for."""
        return self._recorder.undelivered == self._rejected

    @property
    def congested(self) -> bool:
        """Claiming more would only lengthen the time for which results are at risk."""
        unsent = [self._recorder.results, *(part.results for part in self._aside)]
        return sum(map(len, unsent)) >= 2 * _ENOUGH or sum(r.returned_bytes for r in unsent) >= _MOST_RETURNED_BYTES

    @property
    def problem(self) -> str | None:
        rejected = self._rejected
        return f"the database rejects {rejected} results; see the log" if rejected and self.congested else None

    @property
    def _rejected(self) -> int:
        return sum(part.rejected for part in self._aside)

    def hand_to_claim(self, now: float) -> Successes | None:
        """The results that a claim is to record. `claim_replied` or `claim_failed` must follow."""
        fresh = self._recorder.results
        is_small = 0 < len(fresh) <= _MOST_WITH_CLAIM and fresh.returned_bytes <= _MOST_BYTES_WITH_CLAIM
        if not is_small or fresh.transitions or self._left_to_claim:
            return None
        part = _Part(self._recorder.take_results(), replies_to_come=1, next_try=now + _WAIT_FOR_CLAIM)
        self._in_claim = self._left_to_claim = part
        return Successes(fresh, self._worker_name, self._keep)

    def claim_replied(self, now: float, recorded: int | None) -> None:
        """`recorded` is None if the claim could not record its results, for example because one was locked."""
        part, self._in_claim = self._in_claim, None
        if not part:
            return
        if part is not self._left_to_claim:  # it has been sent again meanwhile
            self._count_reply(part, recorded or 0)
        elif recorded is None:
            part.replies_to_come, part.next_try = 0, now
        else:
            self._left_to_claim = None
            self._note_delivered(part, recorded, now)

    def claim_failed(self, now: float) -> None:
        """The claim may have committed all the same. Its reply never comes, so no result will count as refused."""
        part, self._in_claim = self._in_claim, None
        if part:
            part.next_try = now

    def send(self, now: float) -> None:
        if not self._sending and (part := self._take_next_part(now)):
            part.replies_to_come += 1
            self._sending = part, now, self._link.start_quietly(partial(self._commit, part=part))

    def take_reply(self, now: float) -> None:
        if not self._sending or not self._sending[2].done():
            return
        (part, sent, future), self._sending = self._sending, None
        try:
            late = future.result()
        except DATABASE_ERRORS as error:
            self._set_aside(part, error, now, now - sent)
            return
        if late is None:
            self._outage_until = now + RETRY_DELAY
        else:
            self._note_delivered(part, len(part.results) - late, now)

    def _take_next_part(self, now: float) -> _Part | None:
        if (part := self._left_to_claim) and now >= part.next_try:
            self._left_to_claim = None
            return part
        fresh = len(self._recorder.results)
        # With nothing left to run, lingering would only delay whatever waits for the worker to be empty.
        has_lingered = now >= self._linger_until or not self._recorder.not_ended
        if fresh >= _ENOUGH or (fresh and has_lingered and not self._left_to_claim):
            return _Part(self._recorder.take_results())
        return next((part for part in self._aside if now >= max(part.next_try, self._outage_until)), None)

    def _note_delivered(self, part: _Part, recorded: int, now: float) -> None:
        self._recorder.delivered(part.results)
        if part.is_aside:
            self._aside.remove(part)
            if late := len(part.results) - recorded:
                log.info("%d resent results were not needed: they had arrived, or their jobs were rescued", late)
            return
        self._linger_until = now + _LINGER
        self._count_reply(part, recorded)

    def _count_reply(self, part: _Part, recorded: int) -> None:
        """A result counts as refused only if every statement that carried it has replied, and none has taken it."""
        part.recorded += recorded
        part.replies_to_come -= 1
        if not part.replies_to_come and (refused := len(part.results) - part.recorded) > 0:
            self._metrics.refused.inc(refused)
            log.warning("%d results were refused: their jobs had been rescued, or were lost in a failover", refused)

    def _set_aside(self, part: _Part, error: QueueWorkerError, now: float, took: float) -> None:
        if not part.is_aside:
            self._aside.append(_Part(part.results, is_aside=True))
            return
        self._aside.remove(part)  # to the end, so that all get their turn
        if len(part.results) > 1:
            self._aside += (_Part(half, is_aside=True) for half in part.results.halves())
            return
        label = {"job_id": part.results.ids()[0]}
        self._aside.append(part)
        if getattr(error, "sqlstate", None) in (LOCK_TIMEOUT, DEADLOCK):
            if not any(other.locked for other in self._aside):
                log.warning("its result waits for a lock that another session holds", extra=label)
            part.locked = True
        else:
            part.failures += 1
            if part.failures == _TRIES_UNTIL_REJECTED:
                log.error("its result cannot be recorded: %s; will keep trying", error, extra=label)
        # A try can last until the statement timeout. A pause ten times as long leaves the connection to the lease.
        part.next_try = now + min(RETRY_DELAY * max(part.failures, 1), _LONGEST_PAUSE) + 10 * took * part.rejected

    def _commit(self, database: Database, part: _Part) -> int | None:
        """Runs in the link's thread. Returns how many results came too late, or None if it was not worth trying."""
        database.drop_if_stale()  # a failure on a dead connection would leave in doubt whether they had arrived
        if part.is_aside and not self._answers(database):  # an outage is no result's fault
            return None
        try:
            patience = _LATER_PATIENCE if part.is_aside else _PATIENCE
            return record(database, part.results, self._worker_name, self._keep, patience)
        except DatabaseUnavailable as error:
            self._link.note(error)
            raise

    def _answers(self, database: Database) -> bool:
        try:
            database.query("SELECT")
        except DATABASE_ERRORS as error:
            self._link.note(error)
            return False
        self._link.note(None)
        return True
