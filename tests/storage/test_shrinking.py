"""Tables that a backlog or an old snapshot has blown up are given back their size, and no job notices."""

from contextlib import closing

import psycopg
import pytest

from queueworker.rules.new_job import NewJob, Placement
from queueworker.storage.connections.database import Database
from queueworker.storage.producers import enqueue
from queueworker.storage.schema.sources import resolve
from queueworker.storage.workers.shrinking import shrink
from tests.features.puppet import Puppet
from tests.support.waiting import wait_until

BACKLOG = 20_000
SIZE = "SELECT pg_total_relation_size('queueworker.job')"


@pytest.fixture
def database(dsn):
    with closing(Database(dsn)) as database:
        yield database


@pytest.fixture
def worker(database):
    return Puppet(database, {"job": None})


def add(database, number, delay=0):
    placement = Placement(name="job", queue="default", priority=0, run_at=None, delay=delay, unique_key=None)
    enqueue.insert(database, [NewJob(placement=placement, args=b"{}")] * number)


def blow_up(database):
    """Leaves one job on the last page, which would keep vacuum from cutting any off."""
    add(database, BACKLOG)
    add(database, 1, delay=3600)
    database.query("DELETE FROM queueworker.job WHERE waits_for IS NULL")


def vacuum(database):
    """Returns whether the server's statistics have caught up."""
    database.query("VACUUM (DISABLE_PAGE_SKIPPING) queueworker.job", alone=True)
    [(is_counted,)] = database.query("""
        SELECT n_live_tup + n_dead_tup = (SELECT count(*) FROM queueworker.job) FROM pg_stat_all_tables
        WHERE relname = 'job'
    """)
    return is_counted


def tries_to_shrink(database, worker):
    wait_until(lambda: vacuum(database), "vacuum to remove the dead rows")
    return shrink(database, worker.registration.id, least_room=BACKLOG // 2)


def test_the_table_shrinks_and_keeps_its_waiting_and_running_jobs(database, worker, sql):
    add(database, 1)
    [running] = worker.claim()
    add(database, BACKLOG)
    add(database, 1, delay=3600)
    database.query("DELETE FROM queueworker.job WHERE waits_for IS NULL AND claim_id IS NULL")
    before, jobs = sql.value(SIZE), sql.rows("SELECT * FROM queueworker.job ORDER BY id")

    wait_until(lambda: tries_to_shrink(database, worker), "the table to shrink")

    assert sql.value(SIZE) < before / 20
    assert sql.rows("SELECT * FROM queueworker.job ORDER BY id") == jobs
    worker.record(succeeded=[running])
    assert sql.job(running.id).state == "succeeded"
    assert not tries_to_shrink(database, worker)


def test_a_backlog_is_left_alone(database, worker):
    add(database, BACKLOG)

    assert not tries_to_shrink(database, worker)


def test_so_is_the_room_that_a_busy_queue_will_need_again(database, worker, sql):
    blow_up(database)
    sql.rows("INSERT INTO queueworker.activity VALUES (now(), %s, 0, 0, 0, 0, 'default')", BACKLOG)

    assert not tries_to_shrink(database, worker)


def test_it_gives_way_to_a_transaction_that_has_enqueued(database, worker, dsn):
    blow_up(database)
    with psycopg.connect(dsn) as producer:
        producer.execute("SELECT queueworker.enqueue('job', '{}')")

        assert not tries_to_shrink(database, worker)

    wait_until(lambda: tries_to_shrink(database, worker), "the table to shrink")


def test_only_the_oldest_worker_does_it(database, worker):
    blow_up(database)
    younger = Puppet(database, {"job": None})

    assert not tries_to_shrink(database, younger)
    wait_until(lambda: tries_to_shrink(database, worker), "the table to shrink")


@pytest.mark.parametrize(
    ("obstacle", "reason"), [("PERFORM pg_sleep(1)", "statement timeout"), ("RAISE 'disk full'", "disk full")]
)
def test_a_worker_tries_less_often_once_a_rewrite_has_held_up_producers_in_vain(sql, workers, obstacle, reason):
    sql.rows(f"""
        CREATE OR REPLACE FUNCTION {resolve("routine.is_overgrown")}(p_rows bigint) RETURNS boolean RETURN true;
        CREATE FUNCTION public.obstacle() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN {obstacle}; END $$;
        CREATE EVENT TRIGGER obstacle ON ddl_command_start EXECUTE FUNCTION public.obstacle()
    """)

    worker = workers.start("basic", no_migrate=True)

    worker.wait_for_output(f"{reason}; will try again in 40 s")
    assert "will keep trying" not in worker.output
