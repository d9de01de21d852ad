"""Saves and loads checkpoints for the job processes. Saves that arrive during one commit share the next.

A job waits for its answer, also through an outage of the database. Its timeout keeps running meanwhile.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from queueworker.errors import DatabaseError, DatabaseUnavailable
from queueworker.runtime.ipc.messages import Answer, Answers, Errand
from queueworker.runtime.supervisor.link import DATABASE_ERRORS, RETRY_DELAY, Link
from queueworker.runtime.supervisor.slot import Slot
from queueworker.storage.connections.database import DEADLOCK, LOCK_TIMEOUT, STATEMENT_TIMEOUT, Database
from queueworker.storage.workers import checkpoints
from queueworker.units import MIB

# Results and the lease share the connection, and must not wait long for it.
_MOST_CHARS = 2 * MIB
_MOST_ERRANDS = 1000
_LOCKED_DELAY = 0.01

Asked = tuple[Slot, Errand]


class Checkpointer:
    def __init__(self, link: Link, slots: Sequence[Slot]) -> None:
        self.due = math.inf  # when the errands that were put off are tried again
        self._link = link
        self._slots = slots
        self._waiting: list[Asked] = []
        self._put_off: list[Asked] = []
        self._running: tuple[list[Asked], Future[list[Answer | None]]] | None = None

    def carry_on(self, now: float) -> None:
        if self._running and self._running[1].done():
            (group, future), self._running = self._running, None
            self._take_reply(group, future, now)
        for slot in self._slots:
            while slot.errands:
                self._waiting.append((slot, slot.errands.popleft()))
        if now >= self.due:
            self._waiting, self._put_off, self.due = self._put_off + self._waiting, [], math.inf
        while self._waiting and not self._running:
            if group := self._next_group():
                self._running = group, self._link.start_quietly(partial(_run, errands=[errand for _, errand in group]))

    def _next_group(self) -> list[Asked]:
        """The errands for one call. It has at most one load, since the answer to that may be megabytes."""
        group, chars, taken = [], 0, 0
        for slot, errand in self._waiting[:_MOST_ERRANDS]:
            taken += 1
            if not (job := slot.jobs.get(errand.job_id)) or job.claim != errand.claim:  # its run has ended
                slot.line.answer(Answers([Answer(errand.number, refused=True)]))
                continue
            group.append((slot, errand))
            if not errand.checkpoint or (chars := chars + len(errand.checkpoint.value)) >= _MOST_CHARS:
                break
        del self._waiting[:taken]
        return group

    def _take_reply(self, group: list[Asked], future: Future[list[Answer | None]], now: float) -> None:
        answers: Sequence[Answer | None]
        try:
            answers, delay = future.result(), _LOCKED_DELAY
        except DATABASE_ERRORS as error:
            answers, delay = [None] * len(group), RETRY_DELAY
            if isinstance(error, DatabaseError) and not _passes(error):
                answers = [Answer(errand.number, error=(str(error), error.sqlstate)) for _, errand in group]
        by_slot = defaultdict(list)
        for (slot, errand), answer in zip(group, answers, strict=True):
            if answer:
                by_slot[slot].append(answer)
            else:
                self._put_off.append((slot, errand))
                self.due = min(self.due, now + delay)
        for slot, its_answers in by_slot.items():
            slot.line.answer(Answers(its_answers))


def _passes(error: DatabaseError) -> bool:
    return isinstance(error, DatabaseUnavailable) or error.sqlstate in (DEADLOCK, LOCK_TIMEOUT, STATEMENT_TIMEOUT)


def _run(database: Database, errands: Sequence[Errand]) -> list[Answer | None]:
    """Runs in the link's thread. None stands for an errand whose job is locked."""
    to_save = [errand.checkpoint for errand in errands if errand.checkpoint]
    fates = iter(checkpoints.save(database, to_save) if to_save else ())
    answers: list[Answer | None] = []
    for errand in errands:
        if errand.checkpoint:
            fate = next(fates)
            answers.append(None if fate == "locked" else Answer(errand.number, refused=fate == "refused"))
        else:
            answers.append(Answer(errand.number, checkpoints.load(database, errand.job_id)))
    return answers
