"""A crowd of idle workers hears of one job, on a clock that the test moves."""

import math

import pytest

from queueworker.rules.asking import POLL_INTERVAL, Hint, Peers, Timetable, wait_before_answer

HINT = Hint("mail", "1234")
ALL_CLEAR = HINT._replace(all_clear=True)
STEP = 0.001


def idle_worker():
    """Its next poll is far away."""
    timetable = Timetable()
    while timetable.due < 100:
        timetable.asked(Peers(), timetable.due)
        timetable.found_nothing(0, poll_in=1000, claim_in=None)
    return timetable


class Crowd:
    def __init__(self, size):
        self.now = 100.0
        self.workers = {Peers(size, ahead): idle_worker() for ahead in range(size)}

    def lose_the_first(self, count, hint):
        """They stay in the others' count, like workers that are busy, frozen or dead."""
        for peers in sorted(self.workers, key=lambda peers: wait_before_answer(hint, peers))[:count]:
            del self.workers[peers]

    def offer_a_job(self, hint):
        """Returns when each claim of the next 0.9 s was made. The first one's all-clear takes 2 ms."""
        began, claims = self.now, []
        self._tell(hint)
        for step in range(900):
            self.now = began + step * STEP
            if claims and step == claims[0] + 2:
                self._tell(hint._replace(all_clear=True))
            for peers, timetable in self.workers.items():
                if timetable.due <= self.now + 1e-9:
                    if timetable.asked(peers, self.now + 1e-9):
                        timetable.answered(got_jobs=not claims)
                    timetable.found_nothing(self.now, poll_in=1000, claim_in=None)
                    claims.append(step)
        return claims

    def _tell(self, hint):
        for peers, timetable in self.workers.items():
            timetable.hear(hint, peers, self.now)


@pytest.mark.parametrize("size", [3, 50, 500])
def test_two_workers_claim_at_once_and_the_others_not_at_all(size):
    assert Crowd(size).offer_a_job(HINT) == [0, 0]


@pytest.mark.parametrize(("lost", "milliseconds"), [(1, 0), (2, 10), (5, 25), (49, 60)])
def test_workers_that_do_not_answer_delay_a_job_by_60_ms_at_most(lost, milliseconds):
    crowd = Crowd(50)
    crowd.lose_the_first(lost, HINT)

    assert crowd.offer_a_job(HINT) == [milliseconds]


def test_a_worker_that_had_to_stand_in_answers_the_next_hint_at_once():
    crowd = Crowd(50)
    crowd.lose_the_first(49, HINT)
    crowd.offer_a_job(HINT)

    assert [crowd.offer_a_job(Hint("mail", str(token))) for token in range(3)] == [[0]] * 3


def test_every_worker_has_its_turn_to_be_first():
    hints = [Hint("mail", str(token)) for token in range(1000)]

    assert all(any(wait_before_answer(hint, Peers(50, ahead)) == 0 for hint in hints) for ahead in range(50))


def test_all_answer_a_hint_without_a_token_at_once():
    assert {wait_before_answer(Hint("mail"), Peers(50, ahead)) for ahead in range(50)} == {0}


@pytest.mark.parametrize("other", [Hint("mail", "1235"), Hint("images", "1235")], ids=["same queue", "another"])
def test_an_all_clear_leaves_the_answer_to_another_hint(other):
    timetable = idle_worker()

    for hint in HINT, other, ALL_CLEAR:
        timetable.hear(hint, Peers(50, 7), 100)

    assert timetable.due <= 100.06


def test_an_all_clear_leaves_a_claim_that_the_worker_has_its_own_reason_for():
    timetable = idle_worker()
    timetable.found_nothing(100, poll_in=math.inf, claim_in=0.5)

    for hint in HINT, ALL_CLEAR:
        timetable.hear(hint, Peers(50, 7), 100)

    assert timetable.due == 100.5


def test_without_an_all_clear_claims_follow_a_hint_until_polls_take_over():
    timetable, times = idle_worker(), []
    timetable.hear(HINT, Peers(), 100)

    while not timetable.only_polls(now := timetable.due):
        timetable.asked(Peers(), now)
        timetable.found_nothing(now, poll_in=POLL_INTERVAL, claim_in=None)
        times.append(round(now - 100, 3))

    assert (times, now) == ([0, 0.01, 0.05, 0.21, 0.85], pytest.approx(101.85))
