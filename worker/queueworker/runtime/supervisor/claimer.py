"""Asks the database for jobs whenever there is room for some and reason to think that some are there."""

import math
from concurrent.futures import Future

from queueworker.rules.handout import Room
from queueworker.rules.pace import MAX_CLAIM
from queueworker.runtime.settings import Settings
from queueworker.runtime.supervisor.dispatcher import Dispatcher
from queueworker.runtime.supervisor.link import DATABASE_ERRORS, Link
from queueworker.runtime.supervisor.trial import Trial
from queueworker.storage.connections.database import Database
from queueworker.storage.workers import claims, upkeep
from queueworker.storage.workers.claims import Bookmarks, ClaimReply, ClaimRequest
from queueworker.storage.workers.registry import Registration

# A notification can stand for jobs whose commits are still on their way, so polls follow it at growing intervals.
_FIRST_POLL = 0.01
_POLL_INTERVAL = 1.0


class Claimer:
    def __init__(
        self, settings: Settings, worker: Registration, link: Link, dispatcher: Dispatcher, trial: Trial
    ) -> None:
        self.due = 0.0  # when it is next worth asking
        self.finished = False  # with `stop_when_empty`: nothing is left to do
        self._settings = settings
        self._worker = worker
        self._link = link
        self._dispatcher = dispatcher
        self._trial = trial
        self._queues = list(worker.queues)
        self._bookmarks = Bookmarks()
        self._most = MAX_CLAIM
        self._poll_delay = _FIRST_POLL
        self._refused_room: tuple[Room, bool] | None = None  # with any other room, it is worth asking again
        self._asking: tuple[ClaimRequest, Room, Future[ClaimReply | None]] | None = None

    @property
    def awaited(self) -> int | None:
        """The claim whose reply is on its way."""
        return self._asking[0].id if self._asking else None

    def ask(self, now: float, empty: bool) -> None:
        """`empty` says that the worker has no job."""
        if self._link.take_hint():
            self.due, self._poll_delay = 0.0, _FIRST_POLL
        if self._asking or (now < self.due and not self._refused_room):
            return
        room = self._dispatcher.demand()
        if not room.limit or (now < self.due and self._refused_room == (room._replace(limit=0), empty)):
            return
        withheld = self._trial.withheld()
        modes = {name: mode for name, mode in self._dispatcher.modes().items() if name not in withheld}
        if withheld and not modes:  # the claim would read through the whole backlog, and find nothing
            return
        request = ClaimRequest(
            worker_id=self._worker.id,
            queues=tuple(self._queues),
            modes=modes,
            free=room.free,
            threads=room.threads,
            tasks=room.tasks,
            limit=min(room.limit, self._trial.largest_claim, max(room.free, self._most)),
            empty=empty,
            bookmarks={} if empty and self._settings.stop_when_empty else self._bookmarks.for_next_claim(),
            last_lanes=self._bookmarks.last_lanes,
        )
        self.due, self._refused_room = math.inf, None
        self._asking = request, room, self._link.start(self._claim, request)

    def take_reply(self, now: float) -> None:
        if not self._asking or not self._asking[2].done():
            return
        (request, room, future), self._asking = self._asking, None
        try:
            reply = future.result()
        except DATABASE_ERRORS:
            self._poll_later(now)
            return
        if reply is None:
            self.finished = True
            return
        self._bookmarks.advance(reply)
        # Rows that a claim locks and then leaves are wasted work, and hidden from other workers meanwhile.
        self._most = max(2 * len(reply.jobs), 4) if reply.status.blocked else min(2 * self._most, MAX_CLAIM)
        if not reply.jobs:
            if reply.status.blocked or self._settings.stop_when_empty:
                self._refused_room = room._replace(limit=0), request.empty
            self._poll_later(now, reply.status.ask_again_in)
            return
        self.due, self._poll_delay = 0.0, _FIRST_POLL
        if not self._settings.strict_order:
            served = self._queues.index(reply.jobs[0].queue) + 1
            self._queues = self._queues[served:] + self._queues[:served]
        self._trial.claimed(reply.jobs)
        self._dispatcher.accept(reply.jobs, reply.size, request.modes, request.free)

    def _claim(self, database: Database, request: ClaimRequest) -> ClaimReply | None:
        """Runs in the link's thread. None means that the worker is finished."""
        reply = claims.claim(database, request)
        status = reply.status
        may_be_last = self._settings.stop_when_empty and request.empty
        if not may_be_last or reply.jobs or status.blocked or status.ask_again_in is not None:
            return reply
        swept = False
        while upkeep.sweep_batches(database):
            swept = True
        promoted, _ = upkeep.promote(database, request.queues)
        return reply if swept or promoted else None

    def _poll_later(self, now: float, at_the_latest: float | None = None) -> None:
        delay = self._poll_delay if at_the_latest is None else min(self._poll_delay, max(at_the_latest, 0.001))
        self.due = min(self.due, now + delay)
        self._poll_delay = min(4 * self._poll_delay, _POLL_INTERVAL)
