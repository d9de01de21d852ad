"""A transaction that stays open leaves millions of dead entries at the start of a queue, and jobs go on running."""

from contextlib import closing

import pytest

from queueworker.errors import DatabaseUnavailable
from queueworker.storage.connections.database import Database
from queueworker.storage.schema.sources import resolve
from tests.features.puppet import Puppet
from tests.support.pgbouncer import start_pgbouncer
from tests.support.waiting import wait_until


@pytest.fixture
def slow_start(basic, dsn, sql):
    """One running job stands in for the dead entries: a scan needs the given seconds to step over it."""

    def make(seconds):
        basic.note.enqueue("in the way")
        with closing(Database(dsn)) as database:
            [job] = Puppet(database, {basic.note.name: None}).claim()
        sql.rows(f"""
            CREATE FUNCTION public.step_over(claim bigint) RETURNS boolean LANGUAGE plpgsql IMMUTABLE
            AS 'BEGIN PERFORM pg_sleep({seconds}) WHERE claim = {job.claim}; RETURN claim IS NULL; END';
            CREATE OR REPLACE FUNCTION {resolve("routine.is_claimable")}(p_waits_for text, p_claim bigint)
            RETURNS boolean LANGUAGE sql IMMUTABLE AS 'SELECT p_waits_for IS NULL AND public.step_over(p_claim)'
        """)

    return make


def test_a_new_worker_runs_jobs_although_a_scan_takes_longer_than_its_deadline(basic, slow_start, sql, workers):
    slow_start(3)
    before, behind = basic.note.options(priority=1).enqueue("before"), basic.note.enqueue("behind")

    workers.start("basic", lease=9, concurrency=2)  # which makes the deadline 3 s

    assert [sql.wait_for_end(job.id).state for job in (before, behind)] == ["succeeded"] * 2


def test_slow_scans_move_to_a_third_connection_and_still_find_an_urgent_job(basic, slow_start, sql, workers):
    slow_start(0.3)
    workers.start("basic")

    wait_until(lambda: any(".scout_" in backend.query for backend in sql.backends()), "the scout")
    sql.wait_for_end(basic.note.enqueue("ordinary").id)

    assert sql.wait_for_end(basic.note.options(priority=1).enqueue("urgent").id).state == "succeeded"


def test_an_urgent_job_is_found_although_the_server_has_no_third_connection(basic, slow_start, sql, workers, proxy):
    slow_start(0.3)
    worker = workers.start("basic", dsn=proxy.dsn)
    sql.wait_for_end(basic.note.enqueue("ordinary").id)

    proxy.refuse_new()
    worker.wait_for_output("cannot connect")

    assert sql.wait_for_end(basic.note.options(priority=1).enqueue("urgent").id).state == "succeeded"


def test_an_urgent_job_is_found_although_the_reply_to_a_scan_never_comes(basic, slow_start, sql, workers, proxy):
    slow_start(0.3)
    scan = proxy.freeze_after(resolve("routine.scout("))
    workers.start("basic", dsn=proxy.dsn, lease=9)
    scan.wait()

    assert sql.wait_for_end(basic.note.options(priority=1).enqueue("urgent").id).state == "succeeded"


@pytest.mark.system("pgbouncer")
def test_behind_a_pooler_a_claim_that_was_given_up_takes_no_job(basic, slow_start, sql, dsn, commands, tmp_path):
    """No statement timeout ends it there. An at_most_once job that it took would fail without having run."""
    slow_start(3)
    behind = basic.note.enqueue("behind")
    with closing(Database(start_pgbouncer(commands, tmp_path, dsn, pool_size=1), deadline=2)) as database:
        worker = Puppet(database, {basic.note.name: None})
        with pytest.raises(DatabaseUnavailable, match="no answer"):
            worker.claim()

    wait_until(lambda: not any("claim_jobs" in backend.query for backend in sql.backends("")), "the claim to end")

    assert sql.job(behind.id).state == "ready"
