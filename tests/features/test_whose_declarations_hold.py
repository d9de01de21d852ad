"""Limits and schedules follow the code through rollouts, rollbacks and other services on the database."""

import pytest

from queueworker.rules.job import Limit
from queueworker.rules.schedules import Schedule
from queueworker.storage.workers import registry
from tests.features.puppet import Puppet

# A release is a limit and a line. The lines will not come round by themselves during a test.
OLD, NEW, BARE = (1, "0 3 29 2 *"), (2, "0 4 29 2 *"), (None, None)


@pytest.fixture
def start(database):
    def start(release, *, name="report", beside=(), **registration):
        limit, cron = release
        schedules = {name: Schedule(job_name=name, queue="default", cron=cron)} if cron else {}
        limits = {name: limit and Limit(limit)} | dict.fromkeys(beside)
        worker = Puppet(database, limits, schedules=schedules, **registration)
        worker.keep_schedules()
        return worker

    return start


@pytest.fixture
def in_force(sql):
    def in_force(*workers):
        """What holds after each of these workers has had its turn, which must be the same every time."""
        seen = set()
        for worker in workers:
            worker.declare_limits()
            worker.keep_schedules()
            seen |= set(
                sql.rows(
                    "SELECT (SELECT concurrency FROM queueworker.job_rule WHERE name = 'report'),"
                    "       (SELECT cron FROM queueworker.schedule WHERE name = 'report')"
                )
            )
        [release] = seen
        return release

    return in_force


def tell_to_stop(worker):
    registry.renew(worker.database, worker.registration, stopping=True)


@pytest.mark.parametrize("release", [NEW, BARE])
def test_an_old_worker_that_restarts_takes_nothing_back_and_a_rollback_takes_effect(start, in_force, release):
    old, new = start(OLD), start(release)
    assert in_force(old, new, old) == release

    old.leave()
    old = start(OLD)
    assert in_force(old, new, old) == release

    tell_to_stop(new)
    assert in_force(old, new, old) == OLD


def test_the_last_worker_to_stop_leaves_the_new_declarations_to_a_pool_at_zero(start, in_force):
    old, new = start(OLD), start(NEW)
    tell_to_stop(old)
    new.leave()

    assert in_force(old) == NEW


def test_a_halted_release_loses_its_say_until_the_halt_is_lifted(start, in_force, sql):
    old, new = start(OLD, pool="shop", revision="1"), start(NEW, pool="shop", revision="2")
    only_new = start(NEW, name="added", pool="shop", revision="2")
    sql.rows("INSERT INTO queueworker.streak (pool, revision, name, runs, halted) VALUES ('shop', '2', 'x', -4, true)")
    sql.rows("UPDATE queueworker.schedule SET next_run_at = now() WHERE name = 'added'")

    assert in_force(old, new, only_new, old) == OLD
    assert sql.jobs() == []

    sql.rows("DELETE FROM queueworker.streak")
    assert in_force(new, old, only_new) == NEW
    assert [job.name for job in sql.jobs()] == ["added"]


def test_a_rule_holds_before_the_worker_that_decides_has_stored_it(database, sql):
    old, _new = (Puppet(database, {"report": Limit(limit)}, declare=False) for limit in (5, 1))

    old.declare_limits()
    for _ in range(3):
        sql.enqueue("report", {})

    assert len(old.claim()) + len(old.claim()) == 1


@pytest.mark.parametrize(("its_job", "its_pool"), [("invoice", None), ("shared", None), ("shared", "other")])
def test_a_schedule_stays_when_its_service_stops_beside_another_of_the_same_name(
    start, in_force, sql, its_job, its_pool
):
    other = start(BARE, name=its_job, beside=["shared"], pool=its_pool)
    start(OLD, beside=["shared"], pool=its_pool and "own").leave()
    sql.rows("UPDATE queueworker.schedule SET next_run_at = now() - interval '2 days'")

    assert in_force(other) == OLD
    assert sql.jobs() == []

    start(OLD, beside=["shared"]).leave()
    assert [job.name for job in sql.jobs()] == ["report"]

    sql.rows("UPDATE queueworker.schedule SET next_run_at = now() - interval '8 days'")
    assert in_force(other)[1] is None


def test_the_schedule_of_a_dropped_job_goes_with_the_last_worker_of_its_pool_that_knows_it(start, in_force):
    old, new = start(OLD, pool="shop"), start(BARE, name="renamed", pool="shop")
    assert in_force(new) == OLD

    old.leave()

    assert in_force(new)[1] is None
