"""Reads the queues from their start on a third connection, for as long as that is too slow to do between claims.

A transaction that stays open keeps every job since in the index. After ten million, such a scan takes seconds.
"""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from functools import cached_property
from typing import TypeVar

from queueworker.runtime.supervisor.link import DATABASE_ERRORS, Link
from queueworker.runtime.supervisor.survey import Survey
from queueworker.storage.connections.database import Database
from queueworker.storage.workers.bookmarks import Bookmarks, ByQueue, scout
from queueworker.storage.workers.registry import Registration
from queueworker.storage.workers.rescans import pause_after

T = TypeVar("T")

SCOUT_DEADLINE = 600.0
_AFTER_ERROR = 1.0


class Scout:
    def __init__(self, worker: Registration, inbound: Link, new_link: Callable[[], Link], survey: Survey) -> None:
        self.bookmarks = Bookmarks(has_scout=True)
        self._worker = worker
        self._inbound = inbound
        self._new_link = new_link
        self._survey = survey
        self._is_sent = False
        self._scan_at = self._survey_at = 0.0
        self._scanning: Future[tuple[ByQueue, float]] | None = None
        self._surveying: Future[float] | None = None

    @property
    def due(self) -> float:
        return self._scan_at if self.bookmarks.need_scout else self._survey_at

    def send(self) -> None:
        """A claim has run out of time. Only a scan that has more time can tell whether its search was the cause."""
        self._is_sent = True

    def carry_on(self, now: float) -> None:
        if self._scanning and self._scanning.done():
            self._scan_at, self._scanning = now + self._take_scan(self._scanning), None
        if self._surveying and self._surveying.done():
            self._survey_at, self._surveying = now + self._take_survey(self._surveying), None

        is_slow = self.bookmarks.need_scout or self._is_sent
        if is_slow and not self._scanning and now >= self._scan_at:
            queues, names, bookmarks = self._worker.queues, [*self._worker.policies], self.bookmarks.for_scout()
            self._scanning = self._aside(lambda database: scout(database, queues, names, bookmarks))
        if not self._surveying and now >= self._survey_at:
            self._surveying = self._aside(self._survey) if is_slow else self._inbound.start(self._survey)

    def _take_scan(self, scan: Future[tuple[ByQueue, float]]) -> float:
        self._is_sent = False
        try:
            passed, seconds = scan.result()
        except DATABASE_ERRORS:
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
        def call(database: Database) -> T:
            with closing(database):  # it mostly pauses, and connections are scarce
                return function(database)

        return self._link.start(call)

    @cached_property
    def _link(self) -> Link:
        return self._new_link()
