"""Asks the database for jobs whenever there is room for some, and rules/asking.py says that it is time."""

from concurrent.futures import Future
from typing import Literal, NamedTuple

from queueworker.rules.asking import POLL_INTERVAL, Hint, Peers, Timetable
from queueworker.rules.handout import Room
from queueworker.rules.pace import MAX_CLAIM
from queueworker.runtime.settings import Settings
from queueworker.runtime.supervisor.delivery import Delivery
from queueworker.runtime.supervisor.dispatcher import Dispatcher
from queueworker.runtime.supervisor.link import DATABASE_ERRORS, Link
from queueworker.runtime.supervisor.scout import Scout
from queueworker.runtime.supervisor.trial import Trial
from queueworker.storage.connections.database import Database, ran_out_of_time
from queueworker.storage.workers import claims, idle, upkeep
from queueworker.storage.workers.claims import ClaimReply, ClaimRequest
from queueworker.storage.workers.registry import Registration
from queueworker.storage.workers.rescans import Rescans

# Instead of a claim's reply: a peek saw no job, or a worker with `stop_when_empty` has nothing left to do.
_Reply = ClaimReply | Literal["no job", "finished"]


class _Question(NamedTuple):
    request: ClaimRequest
    room: Room
    answers: Hint | None
    reply: Future[_Reply]


class Claimer:
    def __init__(
        self,
        settings: Settings,
        worker: Registration,
        link: Link,
        dispatcher: Dispatcher,
        delivery: Delivery,
        trial: Trial,
        scout: Scout,
    ) -> None:
        self.finished = False  # with `stop_when_empty`: nothing is left to do
        self._settings = settings
        self._worker = worker
        self._link = link
        self._dispatcher = dispatcher
        self._delivery = delivery
        self._trial = trial
        self._queues = list(worker.queues)
        self._timetable = Timetable()
        self._scout = scout
        self._bookmarks = scout.bookmarks
        self._peeks = idle.Peeks()
        self._looks_for_peers = Rescans()
        self._most = MAX_CLAIM  # jobs in the next claim, unless more processes are free
        self._expects_slow_jobs = False  # the last claim ended with a job that needs a free process
        # The room that was too small for the next job, and whether the worker was empty. A change is a reason to ask.
        self._refused_room: tuple[Room, bool] | None = None
        self._question: _Question | None = None
        self._answered: Hint | None = None  # a claim has answered this hint, and the peers have not been told yet

    @property
    def due(self) -> float:
        return self._timetable.due

    @property
    def awaited(self) -> int | None:
        """The claim whose reply is on its way."""
        return self._question.request.id if self._question else None

    def take_hints(self, now: float, peers: Peers) -> None:
        if self._link.take_prompt():
            self._timetable.ask_now()
        while self._link.hints:
            self._timetable.hear(self._link.hints.popleft(), peers, now)

    def ask(self, now: float, peers: Peers) -> None:
        is_due = now >= self.due
        if self._question or not (is_due or self._refused_room):
            return
        room, empty = self._dispatcher.demand(), self._delivery.empty
        if not room.limit or (not is_due and self._refused_room == (room._replace(limit=0), empty)):
            return
        withheld = self._trial.withheld()
        modes = {name: mode for name, mode in self._dispatcher.modes().items() if name not in withheld}
        if withheld and not modes:  # the claim would read through the whole backlog, and find nothing
            return
        peeks_first = self._timetable.only_polls(now) and not (self._refused_room or self._bookmarks.need_scout)
        request = ClaimRequest(
            worker_id=self._worker.id,
            queues=tuple(self._queues),
            modes=modes,
            free=room.free,
            threads=room.threads,
            tasks=room.tasks,
            limit=self._limit(room),
            empty=empty,
            bookmarks={} if empty and self._settings.stop_when_empty else self._bookmarks.for_next_claim(),
            last_lanes=self._bookmarks.last_lanes,
            successes=None if peeks_first else self._delivery.hand_to_claim(now),
        )
        answers = self._timetable.asked(peers, now)
        self._refused_room = None
        reply = self._link.start(self._peek_and_claim if peeks_first else self._claim, request)
        self._question = _Question(request, room, answers, reply)

    def take_reply(self, now: float) -> None:
        if not self._question or not self._question.reply.done():
            return
        question, self._question = self._question, None
        try:
            reply = question.reply.result()
        except DATABASE_ERRORS as error:
            if ran_out_of_time(error):
                self._scout.send()
            self._delivery.claim_failed(now)
            self._timetable.found_nothing(now, poll_in=POLL_INTERVAL, claim_in=POLL_INTERVAL)
            return
        if isinstance(reply, ClaimReply):
            self._delivery.claim_replied(now, reply.status.recorded)
            self._take_claim(question, reply, now)
        elif reply == "no job":
            self._timetable.peeked_in_vain(now, poll_in=self._peeks.interval)
        else:
            self.finished = True

    def tell_peers(self) -> None:
        """The loop calls this after the handover, so that the job's start does not wait for it."""
        hint, self._answered = self._answered, None
        if hint and self._timetable.is_open(hint) and not self._bookmarks.need_scout:
            self._link.start(idle.tell_peers, hint, self._looks_for_peers)

    def _limit(self, room: Room) -> int:
        """A claim that locks more rows than it can take has to read its jobs twice, and hides the rest from others."""
        limit = min(room.limit, self._trial.largest_claim, max(room.free, self._most))
        if self._expects_slow_jobs and room.free:
            return min(limit, room.free + room.threads + room.tasks)
        return limit

    def _take_claim(self, question: _Question, reply: ClaimReply, now: float) -> None:
        request, status = question.request, reply.status
        self._bookmarks.advance(reply)
        self._most = max(2 * len(reply.jobs), 4) if status.blocked else min(2 * self._most, MAX_CLAIM)
        if question.answers:
            self._answered = question.answers
            self._timetable.answered(got_jobs=bool(reply.jobs))
        if not reply.jobs:
            if status.blocked or self._settings.stop_when_empty:
                self._refused_room = question.room._replace(limit=0), request.empty
            poll_in = POLL_INTERVAL if self._refused_room else self._peeks.interval
            self._timetable.found_nothing(now, poll_in=poll_in, claim_in=status.ask_again_in)
            return
        self._timetable.ask_now()
        self._expects_slow_jobs = request.modes[reply.jobs[-1].name] == "single"
        if not self._settings.strict_order:
            served = self._queues.index(reply.jobs[0].queue) + 1
            self._queues = self._queues[served:] + self._queues[:served]
        self._trial.claimed(reply.jobs)
        self._dispatcher.accept(reply.jobs, reply.size, request.modes, request.free)

    # The rest runs in the link's thread.

    def _peek_and_claim(self, database: Database, request: ClaimRequest) -> _Reply:
        if not self._peeks.may_find_job(database, request.queues, list(request.modes)):
            return "no job"
        return self._claim(database, request)

    def _claim(self, database: Database, request: ClaimRequest) -> _Reply:
        # After the scout has found a job far back, a claim steps over all that lies between.
        database.allow(self._bookmarks.deadline)
        reply = claims.claim(database, request)
        status = reply.status
        # Before a worker with `stop_when_empty` leaves, it does the upkeep that could give it another job.
        may_be_last = self._settings.stop_when_empty and request.empty
        if not may_be_last or reply.jobs or status.blocked or status.ask_again_in is not None:
            return reply
        swept = False
        while upkeep.expire(database) or upkeep.sweep_batches(database):
            swept = True
        promoted, _ = upkeep.promote(database, request.queues)
        return reply if swept or promoted else "finished"
