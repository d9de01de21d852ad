"""A queue that claims inside a transaction comes to a halt when one worker stops in the middle of it."""

import signal

import pytest

from tests.support.leases import LEASE
from tests.support.proxy import CLAIM
from tests.support.waiting import wait_until

WORKERS, CONCURRENCY = 4, 25


@pytest.mark.parametrize("megabytes", [0, 15], ids=["small reply", "reply that fills the socket"])
def test_100_processes_keep_working_while_a_worker_is_frozen_in_mid_claim(jobs, sql, workers, ledger, proxy, megabytes):
    # A claim that replied before it committed would keep its locks while the reply is stuck in the socket.
    held = jobs.note.enqueue("held", "x" * megabytes * 2**20).id
    jobs.app.close()
    claim = proxy.freeze_after(CLAIM)
    frozen = workers.start("faults", dsn=f"{proxy.dsn}&application_name=frozen", lease=LEASE)
    claim.wait()
    frozen.signal_all(signal.SIGSTOP)

    def is_stuck_sending():
        return any(backend.wait_event == "ClientWrite" for backend in sql.backends("frozen"))

    sql.wait_for_state(held, "running")
    if megabytes:
        wait_until(is_stuck_sending, "the reply to back up")
    names = [f"worker{number}" for number in range(WORKERS)]
    pool = [
        workers.start("faults", dsn=f"{sql.dsn}?application_name={name}", concurrency=CONCURRENCY, lease=6 * LEASE)
        for name in names
    ]

    def watching(condition):
        """Checks the connections at every look, so that they are checked all through the test."""
        backends = {name: sql.backends(name) for name in [*names, "frozen"]}
        blockers = {pid for [pid] in sql.rows("SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity")}
        assert blockers.isdisjoint(backend.pid for backend in backends["frozen"])
        assert all(backend.state != "idle in transaction" for each in backends.values() for backend in each)
        # On a starved machine a search can be slow enough to send the scout, whose connection lasts for one scan.
        for name in (name for name, each in backends.items() if len(each) > 2):
            wait_until(lambda name=name: len(sql.backends(name)) <= 2, f"{name} to hold two connections", timeout=10)
        return condition

    processes = WORKERS * CONCURRENCY
    with jobs.closed_gate():
        jobs.app.enqueue_many(jobs.wait_cheaply.prepare(key) for key in range(processes))
        wait_until(lambda: watching(len(set(ledger.keys("start")) - {"held"}) == processes), "every process to work")
        # Two statements may meet on a row for an instant, but none may stay waiting.
        wait_until(lambda: not any(b.wait_event_type == "Lock" for n in names for b in sql.backends(n)), "no lock wait")
    jobs.app.enqueue_many(jobs.note.prepare(key) for key in range(processes, 1000))
    wait_until(lambda: watching(sql.states() == {"succeeded": 1001}), "every job to succeed, the held one too")

    assert sorted(ledger.keys("start")) == sorted([*map(str, range(1000)), "held"])
    assert sql.outcomes(held) == ["worker_lost"]
    wait_until(lambda: not sql.backends("frozen"), "its sessions to end")
    assert all(worker.running for worker in pool)
