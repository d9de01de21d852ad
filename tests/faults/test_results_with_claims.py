"""A worker whose only process becomes free records the success and claims the next job in one statement."""

import pytest

from tests.support.leases import LEASE
from tests.support.proxy import CLAIM, FINISH
from tests.support.waiting import wait_until

REFUSED = "queueworker_refused_results_total"


@pytest.fixture
def worker(sql, workers, ledger, proxy):
    """It is running job 1, and job 2 is waiting."""
    sql.enqueue("plain", {"key": "first", "ending": "returns a value"})
    sql.enqueue("plain", {"key": "second", "gated": False})
    worker = workers.start("gated", dsn=proxy.dsn, concurrency=1, lease=2 * LEASE)
    ledger.wait_for("start", "first")
    return worker


def assert_that_each_ran_once(sql, ledger, worker):
    assert sql.wait_for_all_to_end() == {"succeeded": 2}
    assert [(job.result, job.attempts) for job in sql.jobs()] == [("first", 1), (None, 1)]
    assert ledger.keys("start") == ["first", "second"]
    assert worker.metric(REFUSED) == 0
    assert worker.stop() == 0


@pytest.mark.parametrize("cut", ["cut_before", "cut_after"])
def test_a_link_cut_around_the_claim_loses_neither_the_result_nor_the_next_job(sql, ledger, proxy, worker, cut):
    claim = getattr(proxy, cut)(CLAIM)

    ledger.open_gate("first")
    claim.wait()

    assert b"first" in claim.request
    assert_that_each_ran_once(sql, ledger, worker)


def test_a_claim_that_arrives_long_after_its_result_was_resent_changes_nothing(sql, ledger, proxy, worker):
    claim = proxy.hold(CLAIM)
    ledger.open_gate("first")
    sql.wait_for_all_to_end()
    before = sql.jobs()

    claim.deliver()

    assert sql.jobs() == before
    assert_that_each_ran_once(sql, ledger, worker)


@pytest.mark.parametrize("refused", [0, 1])
def test_a_result_does_not_wait_for_a_slow_claim_and_is_counted_once(sql, ledger, proxy, worker, refused):
    if refused:
        sql.rows("DELETE FROM queueworker.job WHERE id = 1")
    claim, resend = proxy.freeze_after(CLAIM), proxy.freeze_after(FINISH)

    ledger.open_gate("first")
    claim.wait()
    resend.wait()
    proxy.restore()

    assert sql.wait_for_all_to_end() == {"succeeded": 2 - refused}
    wait_until(lambda: worker.metric(REFUSED) == refused, f"{refused} refused results")
    assert ledger.keys("start") == ["first", "second"]
    assert worker.stop() == 0
