"""A call that becomes a duplicate still gets what it asked for, and a twin keeps what an earlier call asked for."""

from datetime import timedelta

import psycopg
import pytest

from queueworker import InvalidArguments
from queueworker.rules.job import Outcome, Policy, Run
from queueworker.rules.transitions import decide
from queueworker.storage.testing.drains import pass_time
from queueworker.storage.workers import upkeep
from queueworker.storage.workers.results import Results, record
from tests.features.puppet import Puppet

MINUTE = 60
CONTINUE = "SELECT queueworker.add_unique_job('latest', 'default', 0, NULL, %s, 'a', p_callers => %s)"


@pytest.fixture
def jobs(load_app):
    return load_app("twins")


def minutes_left(sql, job_id):
    left = sql.value("SELECT run_at + expires - now() FROM queueworker.job WHERE id = %s", job_id)
    return left and round(left / timedelta(minutes=10)) * 10


def tick_now(sql, worker):
    sql.rows("UPDATE queueworker.schedule SET next_run_at = now()")
    worker.keep_schedules()


def test_a_twin_takes_the_latest_deadline_of_its_calls(jobs, sql):
    for key, (job, calls, minutes) in enumerate(
        [
            (jobs.only, [{"expires": "1h"}, {"expires": "2h"}, {"expires": "1h"}], 120),
            (jobs.only, [{"expires": "1h"}, {"expires": "3h"}, {"expires": "2h", "priority": 1}], 180),
            (jobs.only, [{"expires": "1h"}, {}], None),
            (jobs.only, [{}, {"expires": "1h", "priority": 1}], None),
            (jobs.only, [{"expires": "1h", "delay": "2h"}, {"expires": "1h"}], 180),
            (jobs.only, [{"expires": "1h"}, {"expires": "1h", "delay": "2h"}], 180),
            (jobs.latest, [{"expires": "1h"}, {"expires": "2h"}], 180),
            (jobs.latest, [{"expires": "1h"}, {}], None),
        ]
    ):
        first, *_ = jobs.app.enqueue_many(job.options(**options).prepare(str(key)) for options in calls)
        assert minutes_left(sql, first.id) == minutes, calls


def test_a_twin_that_is_held_past_its_deadline_runs_for_the_call_that_held_it(jobs, database, dsn):
    worker = Puppet(database, {"only": None})
    twin = jobs.only.options(expires="1h").enqueue("a")

    with psycopg.connect(dsn) as holding:
        jobs.only.options(expires="1h", connection=holding).enqueue("a")
        pass_time(database, 61 * MINUTE)
        upkeep.expire(database)
    upkeep.expire(database)

    assert [job.id for job in worker.claim()] == [twin.id]


@pytest.mark.parametrize("commits_first", [True, False])
def test_a_call_outlives_a_claimed_twin_that_expires_before_it_starts(jobs, database, dsn, sql, commits_first):
    worker = Puppet(database, {"only": None})
    jobs.only.options(expires="1h").enqueue("a")
    [claimed] = worker.claim()
    sql.rows("UPDATE queueworker.job SET run_at = run_at - interval '61 min'")

    with psycopg.connect(dsn, autocommit=commits_first) as connection:
        assert jobs.only.options(expires="1h", connection=connection).enqueue("a").duplicate
        too_late = decide(claimed, Run(Outcome.NOT_STARTED, expired=True), Policy())
        record(database, Results(transitions=[too_late]), "puppet", 3600)
        upkeep.expire(database)

    assert len(worker.claim()) == 1


def test_a_later_deadline_does_not_run_a_started_twin_again(jobs, database, dsn, sql):
    worker = Puppet(database, {"only": None})
    jobs.only.options(expires="1h").enqueue("a")
    running = worker.claim()

    with psycopg.connect(dsn) as connection:
        jobs.only.options(connection=connection).enqueue("a")
        jobs.only.options(expires="2h").enqueue("a")
        worker.record(running)

    assert sql.value("SELECT array_agg(state) FROM queueworker.jobs") == ["succeeded"]


def test_a_debounced_continuation_gives_way_to_a_call_from_outside(jobs, database, sql):
    worker = Puppet(database, {"latest": jobs.latest.settings.policy})
    jobs.latest.enqueue("a")
    pass_time(database, 60 * MINUTE)
    upkeep.promote(database, ["default"])
    [running] = worker.claim()

    def next_note_after_continuing(note):
        sql.rows(CONTINUE, f'{{"key": "a", "note": "{note}"}}', [running.id])
        return sql.value("SELECT args ->> 'note' FROM queueworker.jobs WHERE state = 'scheduled'")

    assert [next_note_after_continuing(note) for note in "12"] == ["1", "2"]
    jobs.latest.enqueue("a", "outside")
    assert next_note_after_continuing("3") == "outside"


def test_a_tick_leaves_a_delayed_twin_where_it_is(jobs, database, sql):
    worker = Puppet(database, {"only": None})
    jobs.app.schedules.set("hourly", jobs.only.options(priority=5).prepare("a"), every="1h")
    twin = jobs.only.options(delay="1h").enqueue("a", "page 2")

    tick_now(sql, worker)

    assert (jobs.app.schedules.get("hourly").last_job_id, sql.job(twin.id).state) == (twin.id, "scheduled")
    assert jobs.app.control.fleet.run_schedule("hourly") == twin.id
    assert jobs.app.control.fleet.tick_by_hand("hourly").duplicate
    assert sql.job(twin.id).state == "ready"


def test_calls_without_the_code_are_debounced_with_the_rest(jobs, database, sql):
    worker = Puppet(database, {job.name: job.settings.policy for job in (jobs.hourly, jobs.latest)})
    control = jobs.app.control
    first = jobs.hourly.enqueue("a").id
    for name, key in ("one", "a"), ("two", "b"), ("three", "b"):
        sql.rows("SELECT queueworker.set_schedule(%s, 'hourly', '1 h', %s)", name, f'{{"key": "{key}"}}')

    tick_now(sql, worker)

    assert control.enqueue("hourly", {"key": "a", "gated": False}) == first == control.fleet.run_schedule("one")
    ticked = [jobs.app.schedules.get(name).last_job_id for name in ("two", "three")]
    assert ticked == [jobs.hourly.enqueue("b").id] * 2
    assert control.count(state="scheduled") == control.count() == 2
    assert control.enqueue("latest", {"key": "a"}, unique_key="a") == jobs.latest.enqueue("a", "2").id
    for key in 7, "\0", "é" * 501:
        with pytest.raises(InvalidArguments, match="unique_key must be"):
            control.enqueue("latest", {}, unique_key=key)
