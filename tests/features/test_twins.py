"""What a duplicate does to its twin, and a unique job that enqueues itself."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import psycopg
import pytest

from queueworker.rules.job import Limit, Outcome, Policy, Run
from queueworker.rules.transitions import decide
from queueworker.storage.workers import upkeep
from queueworker.storage.workers.results import Results, record
from tests.features.puppet import Puppet
from tests.support.waiting import wait_until

ADD_FROM = "SELECT queueworker.add_unique_job('only', 'default', 0, NULL, '{}', 'a', p_callers => %s)"


@pytest.fixture
def jobs(load_app):
    return load_app("twins")


@pytest.fixture
def transaction(dsn):
    """Opens one that fails if it has to wait for another."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(psycopg.connect(dsn, options="-c lock_timeout=5s"))


def age(sql):
    sql.rows("UPDATE queueworker.job SET run_at = run_at - interval '1 s', created_at = created_at - interval '1 s'")


def test_overlapping_transactions_do_not_starve_a_job(jobs, dsn, sql, workers, ledger):
    jobs.only.enqueue("a")
    enough = threading.Event()

    def produce():
        """Each transaction ends only once the next has enqueued, so there is never a moment without one."""
        with psycopg.connect(dsn) as one, psycopg.connect(dsn) as other:
            while not enough.wait(0.02):
                if jobs.only.options(connection=one).enqueue("a").duplicate:
                    other.commit()
                    one, other = other, one
                else:
                    one.commit()  # the next would wait for this twin

    with ThreadPoolExecutor() as threads:
        producer = threads.submit(produce)
        try:
            workers.start("twins")
            ledger.wait_for("end", count=3)
        finally:
            enough.set()
    producer.result()

    assert sql.wait_for_all_to_end().keys() == {"succeeded"}


def test_a_call_that_does_not_hold_its_twin_adds_a_job_only_if_the_twin_has_started(jobs, database, sql, transaction):
    worker, first = Puppet(database, {"only": None}), [jobs.only.enqueue(key).id for key in "ab"]
    age(sql)
    holder, early, late = transaction(), transaction(), transaction()
    for connection in holder, early, late:
        calls = [jobs.only.prepare("a"), jobs.only.prepare("b")]
        assert [job.id for job in jobs.app.enqueue_many(calls, connection=connection)] == first

    early.commit()
    assert (worker.claim(), len(sql.jobs())) == ([], 2)
    holder.commit()
    a, b = worker.claim()
    worker.record([a])
    late.commit()

    assert [(job.unique_key, job.held_for) for job in sql.jobs()[2:]] == [("a", None), ("b", "predecessor")]
    assert len(worker.claim()) == 1
    worker.record(failed=[b])
    assert len(worker.claim()) == 1


def test_a_commit_does_not_wait_for_a_successor_that_is_not_yet_committed(jobs, database, sql, transaction):
    worker, first = Puppet(database, {"only": None}), jobs.only.enqueue("a").id
    age(sql)
    holder, late, still_open = transaction(), transaction(), transaction()
    for connection in holder, late:
        jobs.only.options(connection=connection).enqueue("a")
    holder.commit()
    running = worker.claim()
    still_open.execute(ADD_FROM, [[first]])

    late.commit()
    still_open.commit()

    for _ in "ab":
        worker.record(running)
        running = worker.claim()
        assert len(running) == 1


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_only_a_held_job_is_left_out_of_a_bulk_change(jobs, control, transaction, action):
    held, *others = (jobs.limited.enqueue(key).id for key in "abc")
    jobs.limited.options(connection=(connection := transaction())).enqueue("a")

    changes = getattr(control, action)(name="limited")

    assert (changes.changed, list(changes.skipped)) == (others, [held])
    assert "open transaction" in changes.skipped[held]
    connection.commit()
    assert getattr(control, action)(held).changed == [held]


def test_a_twin_takes_the_earlier_time_and_the_higher_priority_and_keeps_the_rest(jobs, database, sql):
    first = jobs.only.options(delay="1h", priority=5).enqueue("a", "first").id
    in_an_hour = sql.job(first).run_at

    jobs.only.options(delay="2h", priority=1).enqueue("a")
    assert (sql.job(first).run_at, sql.job(first).priority) == (in_an_hour, 5)
    sql.value("SELECT queueworker.enqueue('only', unique_key => 'a', run_at => %s)", in_an_hour - timedelta(minutes=1))
    assert (sql.job(first).state, sql.job(first).run_at) == ("scheduled", in_an_hour - timedelta(minutes=1))
    jobs.only.options(priority=100, queue="other").enqueue("a", "second")

    [job] = sql.jobs()
    assert (job.state, job.priority, job.queue, job.args["note"]) == ("ready", 100, "default", "first")
    assert [job.id for job in Puppet(database, {"only": None}).claim()] == [first]


def test_a_twin_keeps_its_backoff(jobs, database, sql):
    first = jobs.only.enqueue("a").id
    [claimed] = Puppet(database, {"only": None}).claim()
    backoff = decide(claimed, Run(Outcome.RELEASED, delay=3600), Policy())
    record(database, Results(transitions=[backoff]), "puppet", 3600)

    jobs.only.options(priority=7).enqueue("a")

    assert (sql.job(first).state, sql.job(first).priority) == ("scheduled", 7)


def test_a_twin_that_waits_for_its_limit_moves_up_in_line(jobs, database):
    worker = Puppet(database, {"limited": Limit(1)})
    *_, last = (jobs.limited.enqueue(key).id for key in "abcd")
    running = worker.claim()

    jobs.limited.options(priority=1).enqueue("d")

    assert worker.claim() == []
    worker.record(running)
    assert [job.id for job in worker.claim()] == [last]


def test_transactions_that_change_the_same_twins_wait_for_nobody_and_a_rollback_changes_nothing(jobs, sql, transaction):
    for key in "ab":
        jobs.only.options(delay="1h").enqueue(key)
    one, other, undone = transaction(), transaction(), transaction()

    for connection, key, priority in (one, "a", 1), (other, "b", 2), (undone, "a", 9), (one, "b", 3), (other, "a", 4):
        jobs.only.options(connection=connection, priority=priority).enqueue(key)
    with ThreadPoolExecutor() as threads:
        list(threads.map(psycopg.Connection.commit, [one, other]))
    undone.rollback()

    assert [(job.state, job.priority) for job in sql.jobs()] == [("ready", 4), ("ready", 3)]
    assert sql.value("SELECT count(*) FROM queueworker.duplicate") == 0


@pytest.mark.parametrize("flags", [{"concurrency": 7}, {"concurrency": 2, "threads": 7}], ids=["processes", "threads"])
def test_a_continuation_runs_once_after_its_job_has_ended_in_whatever_way(jobs, sql, workers, ledger, flags):
    ways = ["plain", "connection", "thread", "retried", "fails"]
    jobs.app.enqueue_many([*map(jobs.pages.prepare, ways), jobs.async_pages.prepare()])
    workers.start("twins", **flags)
    wait_until(lambda: [job.held_for for job in sql.jobs()].count("predecessor") == 6, "six continuations")

    assert jobs.pages.enqueue("plain").duplicate
    ledger.open_gate("pages")

    assert sql.wait_for_all_to_end() == {"succeeded": 11, "failed": 1}
    for way in *ways, "async":
        [second] = ledger.entries("start", f"{way} 2")
        assert max(entry.time for entry in ledger.entries(key=f"{way} 1")) < second.time


def test_a_continuation_that_commits_after_its_job_has_ended_wakes_a_pool_and_runs(database, sql, transaction):
    worker = Puppet(database, {"only": None})
    sql.value(ADD_FROM, None)
    [first] = worker.claim()
    (late := transaction()).execute(ADD_FROM, [[first.id]])

    worker.record([first])
    late.commit()

    assert sql.value("SELECT queueworker.queues_with_work('{default}')") == ["default"]
    upkeep.promote(database, ["default"])
    assert len(worker.claim()) == 1


def test_a_successor_is_not_left_behind_when_a_start_frees_the_key(jobs, database, sql, workers):
    first = jobs.freed.enqueue("a").id
    add = """SELECT queueworker.add_unique_job('freed', 'default', 0, NULL, '{"key": "a"}', 'a', p_callers => %s)"""
    sql.value(add, [first])
    upkeep.promote(database, ["default"])
    workers.drain("twins")

    upkeep.prune(database)

    upkeep.promote(database, ["default"])
    assert [job.held_for for job in sql.jobs()] == [None, None]


def test_a_duplicate_that_meets_a_claim_in_progress_adds_no_second_run(dsn, sql):
    enqueue = "SELECT queueworker.enqueue('only', unique_key => 'a')"
    first = sql.value(enqueue)
    sql.rows("UPDATE queueworker.job SET run_at = now() - interval '1 h', created_at = now() - interval '1 h'")

    def duplicate():
        with psycopg.connect(dsn) as producer:
            return producer.execute(enqueue).fetchone()

    with ThreadPoolExecutor() as threads, psycopg.connect(dsn) as claim:
        claim.execute("SELECT FROM queueworker.job FOR UPDATE")
        call = threads.submit(duplicate)
        waiting = (
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )
        wait_until(lambda: sql.value(waiting), "the call to wait for the claim")
        claim.execute("UPDATE queueworker.job SET claim_id = 1")

    assert call.result() == (first,)
    assert [job.id for job in sql.jobs()] == [first]
