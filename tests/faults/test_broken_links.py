import signal

import pytest

from queueworker.errors import DatabaseUnavailable
from tests.support.leases import LEASE, wait_for_renewals
from tests.support.proxy import CLAIM, FINISH
from tests.support.waiting import wait_until


@pytest.mark.parametrize("cut", ["cut_before", "cut_after"])
def test_a_link_cut_around_the_finish_repeats_nothing(jobs, sql, workers, ledger, proxy, cut):
    job_id = jobs.long.enqueue("a").id
    worker = workers.start("faults", dsn=proxy.dsn)
    ledger.wait_for("start", "a")
    # A worker that is stopping makes no claim, so the result goes by itself.
    worker.signal(signal.SIGTERM)
    worker.wait_for_output("stopping")
    trap = getattr(proxy, cut)(FINISH)

    ledger.open_gate("a")
    trap.wait()

    assert worker.wait() == 0
    job = sql.job(job_id)
    assert (job.state, job.attempts, sql.outcomes(job_id)) == ("succeeded", 1, [])
    assert ledger.keys("start") == ["a"]
    assert "refused" not in worker.output


def test_a_resent_failure_is_recorded_once_and_calls_its_hook_once(basic, sql, workers, ledger, proxy):
    job_id = basic.fail.enqueue("no").id
    trap = proxy.cut_after(FINISH)

    workers.drain("basic", dsn=proxy.dsn)

    trap.wait()
    assert sql.outcomes(job_id) == ["exception"]
    assert ledger.keys("hook") == [f"{job_id} exception no"]


def test_a_claim_that_commits_only_after_the_reconnect_is_not_stranded(jobs, sql, workers, ledger, proxy):
    trap = proxy.hold(CLAIM)
    worker = workers.start("faults", dsn=proxy.dsn, lease=LEASE)
    trap.wait()
    # With its only process busy, the worker leaves the next job to the claim that is still on its way.
    jobs.long.enqueue("busy")
    ledger.wait_for("start", "busy")
    wait_for_renewals(sql, 1)
    job_id = jobs.note.enqueue("late").id

    trap.deliver()

    worker.wait_for_output("returned 1 jobs that the database took this worker to have")
    ledger.open_gate("busy")
    assert sql.wait_for_all_to_end() == {"succeeded": 2}
    assert (sql.job(job_id).attempts, ledger.keys("start")) == (1, ["busy", "late"])
    assert worker.stop() == 0


def test_a_worker_gives_up_links_that_forward_nothing_and_works_again(jobs, sql, workers, ledger, proxy):
    running = jobs.long.enqueue("running").id
    worker = workers.start("faults", dsn=proxy.dsn, lease=LEASE)
    ledger.wait_for("start")

    proxy.freeze(new_too=False)
    ledger.open_gate("running")
    jobs.note.enqueue("next")

    assert sql.wait_for_all_to_end() == {"succeeded": 2}
    assert (ledger.keys("start"), sql.outcomes(running)) == (["running", "next"], [])
    assert "no answer within" in worker.output
    worker.wait_until_ready()


def test_an_enqueue_gives_up_a_link_that_forwards_nothing_and_the_next_works(jobs, sql, proxy, monkeypatch):
    monkeypatch.setenv("QUEUEWORKER_DSN", proxy.dsn)
    jobs.note.enqueue("before")
    proxy.freeze(new_too=False)

    with pytest.raises(DatabaseUnavailable, match="no answer within 10 s"):
        jobs.note.enqueue("frozen")

    jobs.note.enqueue("after")
    assert [job.args["key"] for job in sql.jobs()] == ["before", "after"]


def test_when_the_listener_is_terminated_jobs_from_the_gap_run_and_listening_resumes(jobs, sql, workers, proxy):
    def listeners():
        return [backend.pid for backend in sql.backends() if "claim_jobs" in backend.query or ".peek" in backend.query]

    worker = workers.start("faults", dsn=proxy.dsn).wait_until_ready()
    [listener] = wait_until(listeners, "the worker to poll")
    listening_again = proxy.freeze_after("LISTEN queueworker")

    sql.value("SELECT pg_terminate_backend(%s)", listener)
    job_id = jobs.note.enqueue("gap").id
    listening_again.wait()
    proxy.restore()

    assert sql.wait_for_end(job_id).state == "succeeded"
    assert worker.stop() == 0
