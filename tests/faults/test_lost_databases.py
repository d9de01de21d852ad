import subprocess
from contextlib import closing

import pytest

from tests.support.failovers import Standby
from tests.support.leases import LEASE, let_leases_pass, wait_for_renewals
from tests.support.postgres import crash
from tests.support.proxy import Proxy
from tests.support.sql import Sql
from tests.support.waiting import wait_until

LONG, NOTE = "tests.apps.faults.long", "tests.apps.faults.note"


@pytest.fixture
def sql(private_server):
    with closing(Sql(private_server.dsn)) as sql:
        yield sql


@pytest.fixture
def standby(private_server, tmp_path):
    with closing(Standby(private_server, tmp_path / "standby")) as standby:
        yield standby


def test_an_outage_of_three_leases_repeats_no_job_and_makes_nobody_look_dead(private_server, sql, workers, ledger):
    ids = [sql.enqueue(LONG, {"key": key}) for key in range(3)]
    with closing(Proxy(sql.dsn)) as slow_path:
        pool = [workers.start("faults", dsn=sql.dsn, lease=LEASE) for _ in range(2)]
        pool.append(workers.start("faults", dsn=slow_path.dsn, lease=2 * LEASE))
        ledger.wait_for("start", count=3)
        sql.close()

        slow_path.cut(refuse_new=True)
        crash(private_server)
        ledger.open_gate(0)
        wait_until(lambda: all(worker.status("/readyz") == 503 for worker in pool), "no worker to be ready")
        let_leases_pass(3)
        assert [(worker.status("/healthz"), worker.status("/readyz")) for worker in pool] == [(200, 503)] * 3
        assert ledger.keys("end") == ["0"]

        private_server.start()
        # The first workers to return see the last one's lease long expired, and must still leave it alone.
        wait_for_renewals(sql, 2)
        let_leases_pass(0.5)
        slow_path.restore()
        wait_for_renewals(sql, 3)
        ledger.open_gate(1)
        ledger.open_gate(2)

        assert sql.wait_for_all_to_end() == {"succeeded": 3}
        assert [(sql.job(job_id).attempts, sql.outcomes(job_id)) for job_id in ids] == [(1, [])] * 3
        assert sorted(ledger.keys("start")) == ["0", "1", "2"]
        assert [worker.wait_until_ready().metric("queueworker_rescued_jobs_total") for worker in pool] == [0] * 3


def test_workers_that_start_while_the_server_is_down_wait_for_it_or_stop_when_told(private_server, sql, workers):
    job_id = sql.enqueue(NOTE, {"key": 1})
    sql.close()
    private_server.stop()
    patient, dismissed = (workers.start("faults", dsn=sql.dsn) for _ in range(2))
    for worker in patient, dismissed:
        worker.wait_for_output("cannot connect to the database")

    assert dismissed.stop() == 0
    private_server.start()

    assert sql.wait_for_end(job_id).state == "succeeded"
    assert "Traceback" not in patient.output + dismissed.output


def test_a_failover_that_leaves_connections_on_a_read_only_server_loses_nothing(
    jobs, standby, sql, workers, ledger, monkeypatch
):
    with closing(Proxy(sql.dsn)) as address:
        monkeypatch.setenv("QUEUEWORKER_DSN", address.dsn)
        running = jobs.long.enqueue("running").id
        worker = workers.start("faults", dsn=address.dsn)
        ledger.wait_for("start")
        jobs.note.enqueue("waiting")

        sql.rows("ALTER SYSTEM SET default_transaction_read_only = on")
        sql.rows("SELECT pg_reload_conf()")
        wait_until(lambda: sql.value("SHOW transaction_read_only") == "on", "the demotion")
        ledger.open_gate("running")
        worker.wait_for_output("read-only")
        standby.catch_up()
        standby.promote()
        address.target = standby.sql.dsn

        # The app's idle connection is still to the old server, whose refusal proves that nothing was written.
        jobs.note.enqueue("after")

        assert standby.sql.wait_for_all_to_end() == {"succeeded": 3}
        assert (ledger.keys("start"), standby.sql.outcomes(running)) == (["running", "waiting", "after"], [])
        worker.wait_until_ready()


def test_a_worker_goes_on_after_a_restore_in_place(private_server, sql, workers):
    server, dsn = private_server, sql.dsn
    workers.start("faults", dsn=dsn)
    sql.wait_for_end(sql.enqueue(NOTE, {"key": "before"}))

    dump = subprocess.run([server.bin_dir / "pg_dump", "--clean", dsn], check=True, capture_output=True).stdout
    # The worker can deadlock with the restore, which then changes nothing.
    restore = [server.bin_dir / "psql", "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", dsn]
    wait_until(lambda: subprocess.run(restore, input=dump, capture_output=True).returncode == 0, "the restore")
    sql.close()

    assert sql.wait_for_end(sql.enqueue(NOTE, {"key": "after"})).state == "succeeded"
