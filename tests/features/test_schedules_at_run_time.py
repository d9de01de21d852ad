"""`app.schedules`, its SQL counterpart, and intervals."""

import asyncio
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import psycopg
import pytest

from queueworker import App, InvalidArguments, InvalidSetting, NotFound
from queueworker.rules.schedules import Schedule
from queueworker.storage.connections.pool import Pool
from queueworker.storage.figures.demand import queue_demand, queues_with_due_work
from queueworker.testing.job_queue import JobQueue
from tests.features.puppet import Puppet
from tests.support.waiting import wait_until

KNOWS = {"report": None, "sync": None}


@pytest.fixture
def app(dsn):
    with closing(App(dsn)) as app:
        yield app


@pytest.fixture
def report(app):
    @app.job(name="report")
    def report(customer: str) -> None: ...

    return report


@pytest.fixture
def sync(app):
    @app.job(name="sync", unique=True)
    def sync(customer: str) -> None: ...

    return sync


def move_back(sql, by):
    sql.rows("UPDATE queueworker.schedule SET next_run_at = next_run_at - %s::interval", by)


def test_each_tick_is_the_prepared_job_and_missed_ticks_make_one_without_drift(app, report, database, sql):
    app.meta(lambda: {"request": "of whoever sets it"})
    job = report.options(queue="mail", priority=7, delay="1h", meta={"source": "api"}).prepare("Zoë")
    app.schedules.set("report:zoë", job, every="1h")
    first = app.schedules.get("report:zoë").next_run_at
    move_back(sql, "330 min")
    assert queues_with_due_work(database, ["mail", "default"]) == {"mail"}
    assert queue_demand(database, ["mail"])["mail"].due_schedules == 1

    Puppet(database, KNOWS).keep_schedules()

    [job], schedule = sql.jobs(), app.schedules.get("report:zoë")
    assert (job.queue, job.priority, job.args, job.state) == ("mail", 7, {"customer": "Zoë"}, "scheduled")
    assert sql.value("SELECT meta::json FROM queueworker.job") == {"source": "api"}
    assert (schedule.last_job_id, schedule.next_run_at) == (job.id, first - timedelta(minutes=30))


def test_setting_again_keeps_the_next_tick_unless_the_timing_changes(app, report, sql):
    app.schedules.set("a", report.prepare("old"), every="1h")
    before = app.schedules.get("a")

    app.schedules.set("a", report.prepare("new"), every=3600)
    again = app.schedules.get("a")
    assert (again.next_run_at, again.args_preview) == (before.next_run_at, '{"customer":"new"}')

    app.schedules.set("a", report.prepare("new"), cron="0 7 * * *", timezone="Asia/Tokyo")
    assert app.schedules.get("a").next_run_at.astimezone(ZoneInfo("Asia/Tokyo")).strftime("%H:%M") == "07:00"
    assert [app.schedules.remove("a"), app.schedules.remove("a"), app.schedules.get("a")] == [True, False, None]


def test_changes_commit_with_the_callers_transaction_which_holds_up_no_other_tick(app, report, database, dsn, sql):
    async def change():
        async with await psycopg.AsyncConnection.connect(dsn) as connection:
            await app.schedules.set_async("never", report.prepare("x"), cron="@daily", connection=connection)
            assert await app.schedules.remove_async("held", connection=connection)
            move_back_others = "UPDATE queueworker.schedule SET next_run_at = now() WHERE name = 'free'"
            sql.rows(move_back_others)
            Puppet(database, KNOWS).keep_schedules()
            await connection.rollback()
        await app.schedules.set_async("later", report.prepare("x"), every="1h")
        return await app.schedules.list_async()

    for name in "held", "free":
        app.schedules.set(name, report.prepare(name), every="1h")
    move_back(sql, "1h")

    assert [schedule.name for schedule in asyncio.run(change())] == ["free", "held", "later"]
    assert [job.args for job in sql.jobs()] == [{"customer": "free"}]


def test_a_tick_that_cannot_be_made_stays_due_and_holds_up_no_other(app, sync, database, dsn, sql, caplog):
    worker = Puppet(database, KNOWS)
    for name in map(str, range(30)):
        app.schedules.set(name, sync.prepare(name), cron="@yearly")
    sql.rows("UPDATE queueworker.schedule SET timezone = 'Mars/Olympus' WHERE name = '20'")
    move_back(sql, "2 years")

    with psycopg.connect(dsn) as by_hand:
        sync.options(connection=by_hand).enqueue("7")
        worker.keep_schedules()
        assert {job.args["customer"] for job in sql.jobs()} >= set(map(str, range(30))) - {"7", "20"}
        by_hand.rollback()

    wait_until(lambda: worker.keep_schedules() or len(sql.jobs()) == 29, "the tick that had to wait")
    assert "schedule '20' cannot tick, and stays due: 'Mars/Olympus' is not a time zone" in caplog.text


def test_while_no_worker_knows_the_job_one_waits_for_all_ticks(app, report, database, sql):
    stranger = Puppet(database, {"other": None})
    app.schedules.set("a", report.prepare("x"), every="1h")
    for _ in range(3):
        move_back(sql, "30 days")
        stranger.keep_schedules()
    assert (sql.states(), app.schedules.get("a").has_worker) == ({"ready": 1}, False)

    Puppet(database, KNOWS)
    move_back(sql, "1h")
    stranger.keep_schedules()
    assert (sql.states(), app.schedules.get("a").has_worker) == ({"ready": 2}, True)


def test_a_name_in_code_is_another_schedule_and_either_runs_by_hand(app, report, database, sql):
    app.schedules.set("report", report.prepare("x"), every="1h")
    Puppet(
        database, KNOWS, schedules={"report": Schedule(job_name="report", queue="default", every=60)}
    ).keep_schedules()
    fleet = app.control.fleet
    before = fleet.schedules()

    ids = [fleet.run_schedule("report", in_code=True), fleet.run_schedule("report")]

    assert [app.control.get(job_id).args for job_id in ids] == [{}, {"customer": "x"}]
    assert [(s.last_job_id, s.next_run_at) for s in fleet.schedules()] == [
        (job_id, s.next_run_at) for job_id, s in zip(ids, before, strict=True)
    ]
    assert [app.schedules.remove("report"), app.schedules.remove("report")] == [True, False]
    assert [schedule.timing for schedule in fleet.schedules()] == ["every 1m"]
    with pytest.raises(NotFound, match="no schedule 'sync'"):
        fleet.run_schedule("sync")


def test_many_from_sql_are_listed_in_pages_cost_nothing_while_idle_and_tick_once(app, database, sql):
    sql.rows(
        "SELECT queueworker.set_schedule('c:' || n, 'report', '1 day', to_jsonb(c), priority => 3) "
        "FROM generate_series(10000, 15999) AS n, LATERAL (SELECT n AS customer) AS c"
    )
    worker = Puppet(database, KNOWS)
    page = app.schedules.list(prefix="c:1200", after="c:12006", limit=2)
    assert [schedule.name for schedule in page] == ["c:12007", "c:12008"]
    assert len(app.schedules.list(prefix="c:1200")) == 10

    def rows_read():
        return database.query(
            "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'schedule%'"
        )[0][0]

    with database.transaction():
        before = rows_read()
        worker.keep_schedules()
        assert queues_with_due_work(database, ["default"]) == set()
        assert queue_demand(database, ["default"])["default"].due_schedules == 0
        assert rows_read() - before < 50

    move_back(sql, "25 hours")
    worker.keep_schedules()
    assert (
        sql.value(
            "SELECT count(*) FROM queueworker.schedule s JOIN queueworker.job j ON j.id = last_job_id "
            "WHERE j.args = s.args AND priority = 3 AND next_run_at > now()"
        )
        == sum(sql.states().values())
        == 6000
    )
    assert sql.value("SELECT queueworker.remove_schedule('c:10000')") is True


def test_mistakes_name_their_cause(app, report, sql):
    job = report.prepare("x")
    for name, given, timing, cause in [
        ("", job, {"every": 1}, "not a schedule name"),
        ("a\0", job, {"every": 1}, "not a schedule name"),
        ("a", report, {"every": 1}, r"\.prepare"),
        ("a", job, {}, "either cron"),
        ("a", job, {"every": 1, "cron": "@daily"}, "either cron"),
        ("a", job, {"every": 0}, "the shortest is 100ms"),
        ("a", job, {"every": 1, "timezone": "UTC"}, "an interval has none"),
        ("a", job, {"cron": "0 0 30 2 *"}, "schedule a: .* not a cron line"),
        ("a", report.prepare("x" * 2**20), {"every": 1}, "over 1 MiB"),
        ("a", report.options(run_at=datetime.now(UTC)).prepare("x"), {"every": 1}, "use delay"),
    ]:
        with pytest.raises((InvalidSetting, InvalidArguments), match=cause):
            app.schedules.set(name, given, **timing)
    for call, cause in [("'1 month'", "without months"), ("'0'", "100 ms"), ("'1h', queue => ' '", "queue ' ' must")]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=cause):
            sql.rows(f"SELECT queueworker.set_schedule('a', 'report', {call})")
    with pytest.raises(InvalidSetting, match="both cron and every"):
        app.job(cron="@daily", every=1)(print)
    assert app.schedules.list() == []


def test_a_drain_ticks_for_as_long_as_it_fast_forwards(app, report, dsn):
    @app.job(name="in_code", every="10h")
    def in_code() -> None: ...

    app.schedules.set("hourly", report.prepare("x"), cron="@hourly")
    with closing(Pool(dsn, 2)) as pool:
        queue = JobQueue(dsn, pool)
        assert [run.name for run in queue.drain(app, fast_forward="3h")][:3] == ["report"] * 3
        app.schedules.remove("hourly")
        app.schedules.set("daily", report.prepare("x"), every="1d")
        assert queue.drain(app, fast_forward=True) == []
        runs = queue.drain(app, fast_forward="25h", schedules_in_code=True)
    assert [run.name for run in runs] == ["in_code", "in_code", "report"]
