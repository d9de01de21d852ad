"""Jobs that do not start in time, and when what the system has cancelled is pruned."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from queueworker import App, JobFailed, batch, chain
from queueworker.rules.job import Outcome, Policy, Run
from queueworker.rules.transitions import decide
from queueworker.storage.testing.drains import pass_time
from queueworker.storage.workers import upkeep
from queueworker.storage.workers.declarations import declare_limits
from queueworker.storage.workers.results import Results, record
from tests.features.puppet import Puppet
from tests.support.waiting import wait_until

HOUR, DAY = 3600, 86400
WHY = "It expired before it could start."


@pytest.fixture
def shop(dsn):
    with closing(App(dsn)) as app:
        yield SimpleNamespace(
            app=app,
            control=app.control,
            plain=app.job(name="plain")(lambda: None),
            brief=app.job(name="brief", expires="1h")(lambda: None),
            unique=app.job(name="unique", expires="1h", unique=True)(lambda: None),
        )


@pytest.fixture
def worker(database):
    return Puppet(database, {"plain": None, "brief": None}, declare=False)


def test_without_any_worker_it_shows_as_cancelled_frees_its_key_and_can_be_retried(shop, database, sql, worker):
    expired, twin = shop.brief.enqueue().id, shop.unique.enqueue().id
    delayed, longer = shop.brief.options(delay="1h").enqueue().id, shop.brief.options(expires="2h").enqueue().id

    pass_time(database, 1.5 * HOUR)

    assert [job.id for job in shop.control.list(state="cancelled")] == [twin, expired]
    assert [job.id for job in shop.control.list(state="ready")] == [longer, delayed]
    with pytest.raises(JobFailed, match=WHY):
        shop.control.wait(expired, timeout=0)
    assert not shop.unique.enqueue().duplicate
    assert shop.control.retry(expired).changed == [expired]
    pass_time(database, DAY)
    upkeep.expire(database)
    assert [job.id for job in worker.claim()] == [expired]
    assert {sql.job(job_id).error for job_id in (twin, delayed, longer)} == {WHY}


def test_the_time_of_a_step_counts_from_its_turn(shop, database, sql, worker):
    steps = chain(shop.plain.prepare(), shop.brief.prepare(), shop.brief.prepare(), shop.plain.prepare()).enqueue()

    for _ in range(2):
        [step] = worker.claim()
        pass_time(database, DAY)
        upkeep.expire(database)
        worker.record(succeeded=[step])
    pass_time(database, HOUR)
    upkeep.expire(database)

    assert [sql.job(step.id).state for step in steps] == ["succeeded", "succeeded", "cancelled", "cancelled"]


def test_what_the_system_cancelled_is_pruned_once_nothing_needs_it(shop, database, sql, worker):
    def three_steps(first):
        return [job.id for job in chain(first.prepare(), shop.plain.prepare(), shop.plain.prepare()).enqueue()]

    def left_after(days):
        sql.rows(
            f"""
            UPDATE queueworker.finished_job SET finished_at = finished_at - interval '{days * 24} h';
            UPDATE queueworker.expiry SET expires_at = expires_at - interval '{days * 24} h',
                                          cancelled_at = cancelled_at - interval '{days * 24} h'
            """
        )
        upkeep.prune(database)
        upkeep.prune(database)  # the steps after a job that has just gone
        return {job.id for job in sql.jobs()}

    failed, deleted = three_steps(shop.plain), three_steps(shop.plain)
    worker.record(failed=worker.claim())
    expired, ended_anew = three_steps(shop.brief), shop.brief.enqueue().id
    pass_time(database, HOUR)
    upkeep.expire(database)
    shop.control.retry(ended_anew)
    shop.control.cancel(ended_anew)
    shop.control.delete(deleted[0])

    assert left_after(6) == {*failed, *deleted[1:], *expired, ended_anew}
    assert left_after(2) == {*failed, ended_anew}
    assert shop.control.retry(failed[0]).changed == failed


def test_between_sweeps_a_claim_takes_nothing_that_has_expired_unless_it_has_run(shop, database, sql, worker):
    has_run, prefetched = shop.brief.enqueue().id, shop.brief.enqueue().id
    runs = zip(worker.claim(), [Run(Outcome.RELEASED), Run(Outcome.NOT_STARTED)], strict=True)
    record(database, Results(transitions=[decide(job, run, Policy()) for job, run in runs]), "puppet", HOUR)
    before_its_rule = sql.enqueue("brief")
    declare_limits(database, replace(worker.registration, policies={"brief": Policy(expires=HOUR)}))
    by_sql, plain = sql.enqueue("brief"), shop.plain.enqueue().id

    pass_time(database, HOUR)

    assert sql.job(by_sql).state == "cancelled"
    assert [job.id for job in worker.claim()] == [has_run, plain]
    assert {sql.job(job_id).error for job_id in (prefetched, before_its_rule, by_sql)} == {WHY}


def test_a_fresh_job_does_not_wait_for_the_sweep_of_expired_ones_before_it(shop, database, sql, worker):
    for expires in "1h", "10m":
        shop.app.enqueue_many([shop.brief.options(expires=expires).prepare()] * 1000)
        pass_time(database, HOUR / 2)
    fresh, urgent = shop.brief.enqueue().id, shop.brief.options(priority=1).enqueue().id

    assert [job.id for _ in range(2) for job in worker.claim()] == [urgent, fresh]
    assert sql.value("SELECT count(*) FROM queueworker.finished_job") == 0


def test_a_worker_that_stops_when_empty_first_runs_what_follows_an_expiry(load_app, workers, database, sql):
    jobs = load_app("optioned")
    members = [jobs.perishable.options(expires="1h").prepare("late")] * (2 * upkeep.CHUNK + 1)
    batch(members, on_finish=jobs.perishable.prepare("after")).enqueue()
    pass_time(database, HOUR)

    workers.drain("optioned")

    assert sql.value("SELECT count(*) FROM queueworker.finished_job WHERE state = 'succeeded'") == 1


def test_a_claimed_job_that_expires_before_its_process_gets_to_it_never_starts(load_app, workers, sql, ledger):
    jobs = load_app("optioned")
    worker = workers.start("optioned", async_concurrency=2).wait_until_ready()
    blocker = jobs.blocks_the_loop.enqueue().id
    ledger.wait_for("start", "blocker")
    # It is handed to the same process, where it cannot start. A slow machine may not even get to claim it.
    late = jobs.perishable.options(expires=0.5).enqueue("late").id
    wait_until(lambda: sql.value("SELECT now() > %s::timestamptz + '0.5 s'", sql.job(late).run_at), "its deadline")

    ledger.open_gate("blocker")

    assert sql.wait_for_end(late).error == WHY
    assert sql.wait_for_end(jobs.perishable.enqueue("in time").id).state == sql.job(blocker).state == "succeeded"
    assert ledger.keys("start") == ["blocker", "in time"]
    assert sql.outcomes(late) == []
    assert worker.stop() == 0
