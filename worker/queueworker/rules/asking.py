"""When a worker asks the database for jobs.

Every worker of a queue hears the hint that it has a new job. So that they do not all claim, two answer at once and the
others one after another, until an all-clear says that the queue is empty again. A worker that is dead, frozen or busy
gives no all-clear, and so delays a job by 5 ms.
"""

import math
import zlib
from typing import NamedTuple

POLL_INTERVAL = 1.0
# A hint can stand for jobs whose commits are still on their way, so claims follow it after 10, 40, 160 and 640 ms.
_FIRST_FOLLOW_UP = 0.01
_ANSWER_AT_ONCE = 2  # workers
_BETWEEN_ANSWERS = 0.005  # seconds, which is enough for a claim and its all-clear
_LATEST_ANSWER = 0.06  # from the 13th worker on, all answer together


class Hint(NamedTuple):
    queue: str
    token: str = ""  # tells it from other hints. Without one, every worker answers at once.
    all_clear: bool = False  # the hint with this token needs no more answers


class Peers(NamedTuple):
    """The workers that take the same jobs as this one, with itself."""

    total: int = 1
    ahead: int = 0  # those whose ids sort before its own


def wait_before_answer(hint: Hint, peers: Peers) -> float:
    """All peers count from the same one, which the token picks, so that no worker is always the first."""
    position = (peers.ahead + zlib.crc32(hint.token.encode())) % peers.total
    return 0.0 if position < _ANSWER_AT_ONCE or not hint.token else min(position * _BETWEEN_ANSWERS, _LATEST_ANSWER)


class Timetable:
    """One worker's reasons to ask, each with its time."""

    def __init__(self) -> None:
        self._claim_at = 0.0  # whatever the other workers do
        self._answer_at = self._follow_up_at = self._poll_at = math.inf
        self._follow_up_delay = _FIRST_FOLLOW_UP
        self._open: dict[str, tuple[Hint, float]] = {}  # each queue's last hint and its time, the newest last
        self._to_answer = ""  # the queue whose hint `_answer_at` is for
        self._was_late = False  # the last answer did not come at once
        self._stands_in = False  # it answers at once, whatever its turn

    @property
    def due(self) -> float:
        return min(self._claim_at, self._answer_at, self._follow_up_at, self._poll_at)

    def only_polls(self, now: float) -> bool:
        """Whether nothing suggests that there is a job."""
        return now < min(self._claim_at, self._answer_at, self._follow_up_at)

    def ask_now(self) -> None:
        self._claim_at, self._follow_up_delay = 0.0, _FIRST_FOLLOW_UP

    def hear(self, hint: Hint, peers: Peers, now: float) -> None:
        if hint.all_clear:
            self._close(hint._replace(all_clear=False), now)
            return
        self._open.pop(hint.queue, None)
        self._open[hint.queue] = hint, now
        self._follow_up_delay = _FIRST_FOLLOW_UP
        wait = wait_before_answer(hint, peers)
        if (answer_at := now if self._stands_in else now + wait) < self._answer_at:
            self._answer_at, self._to_answer, self._was_late = answer_at, hint.queue, wait > 0

    def asked(self, peers: Peers, now: float) -> Hint | None:
        """Returns the hint that this claim answers, if other workers are waiting to answer it too."""
        answers = self._answer_at <= now < self._claim_at and peers.total > _ANSWER_AT_ONCE
        self._poll_at = math.inf
        if not self.only_polls(now):  # a poll may be just a peek, which cancels no planned claim
            self._claim_at = self._answer_at = self._follow_up_at = math.inf
        hint, _ = self._open.get(self._to_answer, (None, 0))
        return hint if answers and hint and hint.token else None

    def answered(self, *, got_jobs: bool) -> None:
        """A late answer gets a job if the peers before it are busy. Then answer at once, until a claim is in vain."""
        self._stands_in = got_jobs and (self._was_late or self._stands_in)

    def found_nothing(self, now: float, *, poll_in: float, claim_in: float | None) -> None:
        self._poll_at = now + poll_in
        if claim_in is not None:
            self._claim_at = min(self._claim_at, now + max(claim_in, 0.001))
        if self._follow_up_delay < POLL_INTERVAL:
            self._follow_up_at = now + self._follow_up_delay
            self._follow_up_delay *= 4

    def peeked_in_vain(self, now: float, *, poll_in: float) -> None:
        self._poll_at = now + poll_in

    def is_open(self, hint: Hint) -> bool:
        return hint.queue in self._open and self._open[hint.queue][0] == hint

    def _close(self, hint: Hint, now: float) -> None:
        if not self.is_open(hint):  # a newer one has come, for a job that the all-clear may not have seen
            return
        del self._open[hint.queue]
        _, newest = next(reversed(self._open.values()), (None, -math.inf))
        if newest < now - POLL_INTERVAL:  # no other queue's hint is still being followed up
            self._answer_at = self._follow_up_at = self._follow_up_delay = math.inf
