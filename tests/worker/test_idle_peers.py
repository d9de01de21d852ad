"""Idle workers answer a hint one after another. tests/rules/test_asking.py has the order and the times."""

import signal

import psycopg

from tests.support.leases import LEASE
from tests.support.waiting import wait_until


def test_jobs_run_and_the_all_clear_is_given_while_most_peers_are_busy_frozen_or_dead(dsn, sql, workers, ledger):
    busy = workers.start("gated", concurrency=1, lease=10 * LEASE)
    sql.enqueue("plain", {"key": "busy"})
    ledger.wait_for("start", "busy")
    frozen, dead = (workers.start("gated", concurrency=1, lease=10 * LEASE) for _ in range(2))
    frozen.wait_until_ready().signal_all(signal.SIGSTOP)
    dead.wait_until_ready().kill_all()
    idle = workers.start("gated", concurrency=1).wait_until_ready()

    with psycopg.connect(dsn, autocommit=True) as listener:
        listener.execute("LISTEN queueworker")

        def run_a_job_and_hear_the_all_clear():
            assert sql.wait_for_end(sql.enqueue("plain", {"key": "quick", "gated": False})).state == "succeeded"
            return any(notify.payload.endswith("\nclear") for notify in listener.notifies(timeout=0.2))

        wait_until(run_a_job_and_hear_the_all_clear, "an all-clear")

    assert busy.running
    assert idle.stop() == 0
