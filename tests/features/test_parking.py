"""Jobs that wait for a limit, a chain or a batch: what they cost, who sees them, and what lets them go."""

import pytest

from queueworker import batch, chain
from queueworker.rules.job import Limit
from queueworker.storage.figures.coverage import coverage
from queueworker.storage.figures.demand import queue_demand, queues_with_due_work
from queueworker.storage.figures.stats import QueueStats, queue_stats
from queueworker.storage.workers import upkeep
from tests.features.puppet import Puppet

BY_ACCOUNT = Limit(1, key_args={"account": 0})


def add(database, name, count, queue="default"):
    lines = "\x1e".join(["{}"] * count)
    database.query("SELECT queueworker.add_jobs(%s, %s, 0, NULL, %s)", (name, queue, lines))


def stats(database):
    return queue_stats(database, ["default"])["default"]


def wakes_a_pool(database):
    due = queues_with_due_work(database, ["default"])
    return bool(due), queue_demand(database, ["default"])["default"].due_schedules


def buffers(database):
    database.query("SELECT pg_stat_force_next_flush()")
    [(total,)] = database.query(
        "SELECT sum(pg_stat_get_blocks_fetched(oid)) FROM pg_class WHERE relnamespace = 'queueworker'::regnamespace"
    )
    return int(total)


@pytest.mark.postgres15
def test_100_000_parked_jobs_slow_no_step_on_statistics_of_empty_tables(database):
    database.query("ALTER TABLE queueworker.job SET (autovacuum_enabled = false)")
    database.query("VACUUM ANALYZE")
    worker = Puppet(database, {"limited": Limit(1, 1000, 60.0), "plain": None})

    def cost_of_a_round():
        before = buffers(database)
        add(database, "limited", 1)
        add(database, "plain", 1)
        claimed = worker.claim()
        assert sorted(job.name for job in claimed) == ["limited", "plain"]
        assert worker.claim() == []
        upkeep.promote(database, ["default"])
        assert stats(database) == QueueStats(running=2)
        assert wakes_a_pool(database) == (False, 0)
        worker.record(claimed)
        return buffers(database) - before

    small = cost_of_a_round()
    add(database, "limited", 100_000)
    cost_of_a_round()  # marks the index entries that parking has left dead
    database.query("VACUUM queueworker.job")
    add(database, "plain", 30_000, queue="other")

    assert cost_of_a_round() < 2 * small + 50


def test_jobs_that_came_one_by_one_do_not_delay_another_key(database, sql):
    Puppet(database, {"per_account": BY_ACCOUNT})
    sql.rows("SELECT queueworker.enqueue('per_account') FROM generate_series(1, 1000)")
    other = sql.enqueue("per_account", {"account": 2})

    for _ in range(2):
        upkeep.promote(database, ["default"])

    assert sql.job(other).held_for is None
    assert sql.value("SELECT count(*) FROM queueworker.limit_check") == 0


def test_held_jobs_ask_for_no_pod(jobs, database, sql):
    worker = Puppet(database, {"plain": None})
    chain(jobs.plain.prepare("a"), jobs.plain.prepare("b")).enqueue()
    batch([jobs.plain.prepare("c")], on_finish=jobs.complete.options(queue="later").prepare("finish")).enqueue()

    assert len(worker.claim()) == 2

    assert stats(database) == QueueStats(running=2)
    assert wakes_a_pool(database) == (False, 0)
    assert coverage(database, []).unserved == ()


def test_a_full_worker_admits_jobs_so_that_the_autoscaler_counts_those_with_room(database, sql):
    Puppet(database, {"limited": Limit(3)})
    add(database, "limited", 10)
    sql.rows("UPDATE queueworker.job SET run_at = now() - interval '1 day', created_at = now() - interval '1 day'")

    upkeep.promote(database, ["default"])

    assert stats(database) == QueueStats(waiting=3, oldest_wait=0)


def test_limited_jobs_that_come_due_are_parked_before_anyone_counts_them(jobs, database):
    Puppet(database, {"one": Limit(1), "plain": None})
    jobs.app.enqueue_many(job.options(delay=0.001).prepare("a") for job in [jobs.one, jobs.plain] * 5)
    database.query("SELECT pg_sleep(0.002)")

    upkeep.promote(database, ["default"])

    assert stats(database).waiting == 5 + 1


def test_a_pool_at_zero_is_woken_when_a_rate_has_room_and_not_before(database, sql):
    worker = Puppet(database, {"limited": Limit(None, 1, 3600.0)})
    add(database, "limited", 2)
    worker.record(worker.claim())
    assert worker.claim() == []
    worker.leave()
    assert wakes_a_pool(database) == (False, 0)

    sql.rows("UPDATE queueworker.limit_check SET due_at = due_at - interval '1 hour'")

    assert wakes_a_pool(database) == (True, 1)


@pytest.mark.parametrize(("limit", "more"), [(Limit(3), 2), (None, 4)])
def test_a_limit_that_is_raised_or_dropped_lets_parked_jobs_go(database, limit, more):
    old = Puppet(database, {"limited": Limit(1)})
    add(database, "limited", 5)
    assert len(old.claim()) == 1

    new = Puppet(database, {"limited": limit})
    old.declare_limits()

    assert len(new.claim()) == more
    assert old.claim() == []


@pytest.mark.parametrize(("before", "after", "running"), [(BY_ACCOUNT, Limit(1), 1), (Limit(1), BY_ACCOUNT, 5)])
def test_parked_jobs_follow_a_change_of_key(database, sql, before, after, running):
    Puppet(database, {"limited": before})
    for account in range(10):
        sql.enqueue("limited", {"account": account % 5})

    new = Puppet(database, {"limited": after})

    assert len(new.claim() + new.claim()) == running


def test_a_limit_holds_from_the_first_claim_when_two_workers_start_together(database):
    add(database, "limited", 5)
    first, _second = (Puppet(database, {"limited": Limit(1)}, declare=False) for _ in range(2))

    first.declare_limits()

    assert len(first.claim()) == 1
