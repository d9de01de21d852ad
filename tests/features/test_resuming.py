"""Steps and saves, in real workers."""

import pytest

from tests.features.puppet import Puppet
from tests.support.waiting import wait_until

RECEIPT = "Receipt(day=datetime.date(2030, 1, 2))"


@pytest.fixture
def jobs(load_app):
    return load_app("resuming")


def test_an_import_that_is_killed_twenty_times_writes_each_row_once(jobs, workers, sql):
    sql.rows("CREATE TABLE imported (n integer)")
    job = jobs.import_rows.enqueue(seed=1)

    workers.drain("resuming", concurrency=1)

    assert (sql.job(job.id).state, sql.outcomes(job.id)) == ("succeeded", ["crashed"] * 20)
    assert sql.value("SELECT array_agg(n ORDER BY n) FROM imported") == list(range(jobs.ROWS))
    assert sql.value("SELECT count(*) FROM queueworker.pending_checkpoint") == 0


@pytest.mark.parametrize("flags", [{"async_concurrency": 1}, {"threads": 4, "async_concurrency": 4}])
def test_a_second_run_gets_what_the_first_saved_without_a_connection(jobs, workers, control, ledger, flags):
    keys = [f"k{n}" for n in range(6)]
    enqueued = [(jobs.two_runs, jobs.two_runs_async)[n % 2].enqueue(key) for n, key in enumerate(keys)]
    endless = jobs.saves_for_ever.options(priority=-1).enqueue()

    workers.drain("resuming", concurrency=2, **flags)

    assert [control.wait(job.id) for job in enqueued] == [[RECEIPT, RECEIPT]] * 6
    assert sorted(ledger.keys("step")) == keys
    info = control.get(enqueued[1].id)
    assert info.steps == {"first": {"day": "2030-01-02"}, "on the loop": "k1", "in a thread": "k1"}
    assert info.saved == RECEIPT
    stopped = control.get(endless.id)
    assert stopped.failure_reason == "timeout" and "saves_for_ever" in stopped.error


def hand_to_another_worker(database, sql, job_id):
    """That worker must look alive. Otherwise the job is rescued again, and its next run may rightly save."""
    other = Puppet(database, {}, declare=False)
    sql.rows(
        """
        WITH claim AS (
            INSERT INTO queueworker.claim (id, claimed_at, worker_id, queue, job_ids, remaining)
            VALUES (1, now(), %s, 'default', ARRAY[%s], 1) RETURNING id, job_ids
        )
        UPDATE queueworker.job SET claim_id = claim.id FROM claim WHERE job.id = ANY (claim.job_ids)
        """,
        other.registration.id,
        job_id,
    )


def test_a_save_waits_out_an_outage_and_a_lock_and_is_refused_after_a_rescue(
    jobs, workers, control, ledger, proxy, database, sql
):
    ids = {key: jobs.saves_at_gate.enqueue(key).id for key in ("outage", "locked", "rescued")}
    worker = workers.start("resuming", dsn=proxy.dsn, concurrency=1, threads=3)
    ledger.wait_for("start", count=3)
    hand_to_another_worker(database, sql, ids["rescued"])
    with jobs.connect() as locker:
        locker.execute("SELECT FROM queueworker.job WHERE id = %s FOR UPDATE", (ids["locked"],))
        proxy.cut(refuse_new=True)
        for key in ids:
            ledger.open_gate(key)
        ledger.wait_for("saving", count=3)
        wait_until(lambda: worker.status("/readyz") == 503, "the worker to notice the outage")
        assert not ledger.keys("saved")

        proxy.restore()
        ledger.wait_for("saved", "outage")
        ledger.wait_for("refused", "rescued")
        assert [control.get(job_id).saved for job_id in ids.values()] == ["outage", None, None]
    ledger.wait_for("saved", "locked")


def test_a_job_resumes_after_a_deploy_a_move_to_its_oom_queue_and_a_retry_by_hand(jobs, workers, control, ledger, sql):
    job_id = jobs.ill_fated.enqueue().id
    old = workers.start("resuming", shutdown_timeout=0)
    ledger.wait_for("start")
    old.stop()

    workers.start("resuming", queues="default,large")
    sql.wait_for_state(job_id, "failed")
    control.retry(job_id)
    sql.wait_for_state(job_id, "succeeded")

    assert sql.outcomes(job_id) == ["interrupted", "oom_killed", "exception"]
    assert (ledger.keys("step"), control.get(job_id).saved) == (["first"], 4)
