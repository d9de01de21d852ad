"""Reads the queues from their start on a third connection, for as long as that is too slow to do between claims.

A transaction that stays open keeps every job since in the index. After ten million, such a scan takes seconds.
"""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from functools import cached_property, partial
from typing import TypeVar

from queueworker.runtime.supervisor.link import DATABASE_ERRORS, Link
from queueworker.runtime.supervisor.survey import Survey
from queueworker.storage.connections.database import Database, ran_out_of_time
from queueworker.storage.workers.bookmarks import Bookmarks, ByQueue, scout
from queueworker.storage.workers.registry import Registration
from queueworker.storage.workers.rescans import pause_after

T = TypeVar("T")

_LONGEST_SCAN = 600.0  # seconds, for a scan that follows a timeout
_AFTER_ERROR = 1.0


class Scout:
    def __init__(self, worker: Registration, inbound: Link, new_link: Callable[[], Link], survey: Survey) -> None:
        self.bookmarks = Bookmarks(has_scout=True)
        self._worker = worker
        self._inbound = inbound
        self._new_link = new_link
        self._survey = survey
        self._is_sent = False
        self._scans_inbound = False  # the last scan failed on the third connection, so the next uses that of the claims
        self._scan_at = self._survey_at = 0.0
        self._scanning: Future[tuple[ByQueue, float]] | None = None
        self._surveying: Future[float] | None = None

    @property
    def due(self) -> float:
        return self._scan_at if self.bookmarks.need_scout else self._survey_at

    def send(self) -> None:
        """A search has run out of time. Only a scan that has more time can tell whether dead rows were the cause."""
        self._is_sent = True

    def carry_on(self, now: float) -> None:
        if self._scanning and self._scanning.done():
            self._scan_at, self._scanning = now + self._take_scan(self._scanning), None
        if self._surveying and self._surveying.done():
            self._survey_at, self._surveying = now + self._take_survey(self._surveying), None

        is_slow = self.bookmarks.need_scout or self._is_sent
        if is_slow and not self._scanning and now >= self._scan_at:
            queues, names, bookmarks = self._worker.queues, [*self._worker.policies], self.bookmarks.for_scout()
            start = self._between_claims if self._scans_inbound else self._aside
            self._scanning = start(partial(scout, queues=queues, names=names, bookmarks=bookmarks))
        if not self._surveying and now >= self._survey_at:
            self._surveying = self._aside(self._survey) if is_slow else self._inbound.start(self._survey)

    def _take_scan(self, scan: Future[tuple[ByQueue, float]]) -> float:
        was_inbound, self._scans_inbound, self._is_sent = self._scans_inbound, False, False
        try:
            passed, seconds = scan.result()
        except DATABASE_ERRORS as error:
            if ran_out_of_time(error):
                self.send()
            else:  # the server may have no connection to spare, and no claim looks behind the bookmarks meanwhile
                self._scans_inbound = self.bookmarks.need_scout and not was_inbound
            return _AFTER_ERROR
        self.bookmarks.go_back(passed, seconds)
        if passed:
            self._inbound.prompt()
        return pause_after(seconds)

    def _take_survey(self, survey: Future[float]) -> float:
        try:
            return survey.result()
        except DATABASE_ERRORS:
            return self._survey.INTERVAL

    def _aside(self, function: Callable[[Database], T]) -> Future[T]:
        # Not always the longest deadline: a server that vanished in mid-scan would stop all scans for ten minutes.
        deadline = _LONGEST_SCAN if self._is_sent else self.bookmarks.deadline

        def call(database: Database) -> T:
            with closing(database):  # it mostly pauses, and connections are scarce
                database.allow(deadline)
                return function(database)

        return self._link.start(call)

    def _between_claims(self, function: Callable[[Database], T]) -> Future[T]:
        def call(database: Database) -> T:
            database.allow(self.bookmarks.deadline)
            return function(database)

        return self._inbound.start(call)

    @cached_property
    def _link(self) -> Link:
        return self._new_link()
