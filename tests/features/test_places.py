"""Only a job that a worker takes uses any of its limit."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from queueworker import App, InvalidSetting
from queueworker.rules.job import Limit
from queueworker.storage.connections.database import Database
from queueworker.storage.figures.demand import queues_with_due_work
from queueworker.storage.workers import upkeep
from tests.features.puppet import Puppet
from tests.features.test_parking import add, buffers
from tests.support.waiting import wait_until

HOUR = 3600.0


def ids(jobs):
    return [job.id for job in jobs]


def test_a_job_that_no_worker_takes_holds_no_place(database, sql, control):
    api = Limit(1, limit_group="api")
    Puppet(database, {"known": api, "unknown": api})
    worker = Puppet(database, {"known": api})
    control.pause("paused")
    for name, queue in ("known", "paused"), ("known", "unserved"), ("unknown", "default"):
        sql.enqueue(name, queue=queue)
    served = [sql.enqueue("known") for _ in range(3)]

    for job_id in served:
        claimed = worker.claim(queues=["paused", "default"])
        assert ids(claimed) == [job_id]
        worker.record(claimed)


def test_the_next_place_goes_to_the_first_queue_and_the_highest_priority(database, sql):
    worker, queues = Puppet(database, {"one": Limit(1)}), ["urgent", "bulk"]
    add(database, "one", 20, queue="bulk")
    running = worker.claim(queues=queues)
    urgent = sql.enqueue("one", queue="urgent")
    assert worker.claim(queues=queues) == []

    worker.record(running)
    running = worker.claim(queues=queues)
    assert ids(running) == [urgent]

    worker.record(running)
    assert worker.claim(queues=["other"]) == []  # which has put the oldest on offer
    important = sql.value("SELECT queueworker.enqueue('one', queue => 'bulk', priority => 5)")
    assert ids(worker.claim(queues=queues)) == [important]


def test_a_pool_does_not_keep_a_place_from_a_more_urgent_job_of_another_unless_that_is_left_waiting(database, sql):
    bulk, urgent = (Puppet(database, {"one": Limit(1)}, queues=[queue]) for queue in ("bulk", "urgent"))
    add(database, "one", 20, queue="bulk")
    running = bulk.claim()
    first, _ = (sql.value("SELECT queueworker.enqueue('one', queue => 'urgent', priority => 1)") for _ in range(2))

    bulk.record(running)
    assert bulk.claim() == []
    running = urgent.claim()
    assert ids(running) == [first]

    urgent.record(running)
    assert bulk.claim() == []
    sql.rows("UPDATE queueworker.limit_check SET due_at = now()")
    assert len(bulk.claim()) == 1


def test_a_rate_whose_window_is_shortened_does_not_wait_for_the_old_one(database):
    add(database, "rated", 5)
    assert len(Puppet(database, {"rated": Limit(None, 2, HOUR)}).claim()) == 2

    worker = Puppet(database, {"rated": Limit(None, 2, 0.05)})

    assert len(wait_until(worker.claim, "the new window to pass")) == 2


def test_an_open_transaction_with_a_duplicate_holds_back_that_job_alone(database, dsn, sql):
    worker, enqueue = Puppet(database, {"one": Limit(1)}), "SELECT queueworker.enqueue('one', unique_key => %s)"
    held, *others = (sql.value(enqueue, key) for key in "abc")

    with psycopg.connect(dsn) as producer:
        producer.execute(enqueue, ["a"])
        for job_id in others:
            claimed = worker.claim()
            assert ids(claimed) == [job_id]
            worker.record(claimed)
    sql.rows("UPDATE queueworker.limit_check SET due_at = now()")

    assert ids(worker.claim()) == [held]


def test_a_group_shares_its_limits_by_value_whatever_the_argument_is_called(database, sql):
    limits = {name: Limit(1, 3, HOUR, {argument: None}, "bank") for name, argument in [("pay", "to"), ("ask", "who")]}
    worker = Puppet(database, limits | {"bank": Limit(1)})
    for _ in range(3):
        sql.enqueue("pay", {"to": 1})
        sql.enqueue("ask", {"who": 1})
    sql.enqueue("ask", {"who": 2})
    sql.enqueue("bank")

    rounds = []
    while claimed := worker.claim():
        rounds.append([job.name for job in claimed])
        worker.record(claimed)

    assert rounds == [["pay", "ask", "bank"], ["ask"], ["pay"]]


def test_a_group_must_agree_on_its_limits():
    app = App(limit_group="bank")
    app.job(name="pay", rate_limit="10/s", limit_by="to")(lambda to: None)
    app.job(name="ask", rate_limit="10/s", limit_by="who")(lambda who: None)
    app.job(name="unlimited")(lambda: None)

    with pytest.raises(InvalidSetting, match="job refund: pay is in the limit_group 'bank' too, with other limits"):
        app.job(name="refund", rate_limit="20/s", limit_by="to")(lambda to: None)
    with pytest.raises(InvalidSetting, match="limit_group is given, but no limit"):
        App().job(limit_group="bank")(lambda: None)


def test_a_job_that_comes_back_unstarted_does_not_count_against_a_rate(database):
    worker = Puppet(database, {"rated": Limit(None, 10, HOUR)})
    add(database, "rated", 20)

    first, *rest = worker.claim(prefetch=True)
    worker.record([first], not_started=rest)

    assert [len(rest), len(worker.claim()), len(worker.claim())] == [9, 9, 0]


@pytest.mark.parametrize(("waiting", "claimed"), [(10, 10), (11, 1)])
def test_jobs_are_not_prefetched_while_a_short_window_holds_some_back(database, waiting, claimed):
    worker = Puppet(database, {"rated": Limit(None, 10, 20.0)})
    add(database, "rated", waiting)

    assert len(worker.claim(prefetch=True)) == claimed


@pytest.mark.postgres15
def test_a_claim_costs_no_more_as_a_window_fills(database):
    worker = Puppet(database, {"rated": Limit(None, 100_000, HOUR)})

    def cost_of_a_job():
        before = buffers(database)
        add(database, "rated", 1)
        worker.record(worker.claim())
        return buffers(database) - before

    empty = min(cost_of_a_job() for _ in range(3))
    for _ in range(20):
        add(database, "rated", 500)
        worker.record(worker.claim(500))
    database.query("VACUUM", alone=True)

    assert min(cost_of_a_job() for _ in range(3)) < 2 * empty


def test_workers_that_claim_at_the_same_moment_do_not_share_a_place(database, dsn):
    limits = {"keyed": Limit(2, key_args={"key": None})}
    lines = "\x1e".join(json.dumps({"key": n % 3}) for n in range(60))
    for queue in "abc":  # each has jobs of every key on offer
        database.query("SELECT queueworker.add_jobs('keyed', %s, 0, NULL, %s)", (queue, lines))
    fullest = "SELECT max(count) FROM (SELECT count(claim_id) FROM queueworker.job GROUP BY args) AS keys"

    def work(queue):
        with closing(Database(dsn, deadline=60)) as own:
            worker, seen = Puppet(own, limits), []
            while len(seen) < 60:
                claimed = worker.claim(queues=[queue])
                seen += own.query(fullest) * len(claimed)
                worker.record(claimed)
            return max(seen)

    with ThreadPoolExecutor() as threads:
        assert max(threads.map(work, "abc")) == (2,)


@pytest.mark.parametrize(
    "limit", [Limit(100_000, limit_group="api"), Limit(None, 100_000, HOUR, limit_group="api")], ids=["places", "rate"]
)
@pytest.mark.postgres15
def test_a_job_costs_no_more_as_a_backlog_grows_under_a_high_limit(database, limit):
    worker = Puppet(database, {"bulk": limit, "other": limit})
    database.query("ALTER TABLE queueworker.job SET (autovacuum_enabled = false)")

    def cost_of_a_job():
        before = buffers(database)
        add(database, "other", 1, queue="other")
        database.query("UPDATE queueworker.limit_check SET due_at = now()")
        worker.record(worker.claim(queues=["other"]))
        return buffers(database) - before

    add(database, "bulk", 2000)
    small = min(cost_of_a_job() for _ in range(2))
    add(database, "bulk", 15_000)

    assert min(cost_of_a_job() for _ in range(2)) < small + 100


def test_a_line_that_has_enough_on_offer_does_not_keep_writing_to_its_parked_jobs(database, sql):
    Puppet(database, {"rated": Limit(None, 1500, HOUR)})
    add(database, "rated", 3000)

    upkeep.promote(database, ["default"])

    assert sql.rows("SELECT id FROM queueworker.job WHERE waits_for = 'limit' AND xmax <> 0") == []  # none was locked


def test_the_last_worker_to_leave_hands_its_place_to_a_pool_at_zero(jobs, database, sql, control, workers, ledger):
    worker = workers.start("featured")
    jobs.one.enqueue("running", gated=True)
    ledger.wait_for("start")
    jobs.one.options(queue="at_zero").enqueue("parked")
    wait_until(lambda: not sql.rows("SELECT 1 FROM queueworker.limit_check"), "the job to wait for the place")

    control.pause("default")
    worker.signal(signal.SIGTERM)
    worker.wait_for_output("stopping")
    ledger.open_gate("running")

    assert worker.wait() == 0
    assert queues_with_due_work(database, ["at_zero"])
