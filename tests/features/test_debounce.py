"""One run after the calls have stopped."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest
from psycopg.types.json import Jsonb

from queueworker import App, InvalidSetting, chain
from queueworker.rules.job import Policy
from queueworker.storage.testing.drains import pass_time
from queueworker.storage.workers import upkeep
from tests.features.puppet import Puppet

HOURLY = Policy(debounce=3600.0, debounce_max=36000.0, debounce_defaults={"note": "", "gated": False})


@pytest.fixture
def jobs(load_app):
    return load_app("twins")


def minutes_to_go(sql, job_id):
    return round((sql.job(job_id).run_at - sql.value("SELECT now()")) / timedelta(minutes=10)) * 10


def test_each_call_postpones_the_run_up_to_the_maximum_and_the_latest_arguments_run(jobs, database, dsn, sql):
    first = jobs.latest.enqueue("a", "1").id
    assert minutes_to_go(sql, first) == 60

    pass_time(database, 20 * 60)
    with psycopg.connect(dsn) as undone, psycopg.connect(dsn) as committed:
        jobs.latest.options(connection=undone).enqueue("a", "undone")
        jobs.latest.options(connection=committed).enqueue("a", "2")
        undone.rollback()
    assert (minutes_to_go(sql, first), sql.job(first).args["note"]) == (60, "2")

    pass_time(database, 50 * 60)
    calls = jobs.app.enqueue_many(jobs.latest.prepare("a", note) for note in "345")
    assert {(call.id, call.duplicate) for call in calls} == {(first, True)}
    assert (minutes_to_go(sql, first), sql.job(first).args["note"]) == (20, "5")

    pass_time(database, 20 * 60)
    assert sql.value("SELECT queueworker.queues_with_work('{default}')") == ["default"]


def test_calls_during_a_run_lead_to_one_more_after_it(jobs, database, sql):
    worker = Puppet(database, {"latest": None})

    def an_hour_later():
        pass_time(database, 3600)
        upkeep.promote(database, ["default"])
        return worker.claim()

    jobs.latest.enqueue("a")
    running = an_hour_later()
    second = jobs.latest.enqueue("a", "2")
    assert an_hour_later() == []
    third = jobs.latest.enqueue("a", "3")
    worker.record(running)

    assert (second.duplicate, third.duplicate, third.id, worker.claim()) == (False, True, second.id, [])
    assert [(job.id, b'"3"' in bytes(job.args)) for job in an_hour_later()] == [(second.id, True)]


def test_sql_and_python_calls_are_debounced_together_once_a_worker_has_declared_it(jobs, sql, workers):
    workers.drain("twins")
    key = 'é "\\\n\x1f\U0001f600'

    first = sql.enqueue("hourly", {"key": key, "gated": False, "note": "n"})

    assert jobs.hourly.enqueue(key, note="n").id == first == sql.enqueue("hourly", {"note": "n", "key": key})
    assert (minutes_to_go(sql, first), sql.enqueue("hourly", {"key": "other"}) == first) == (60, False)


def test_the_first_worker_debounces_the_sql_calls_that_came_before_it(jobs, database, sql):
    first, *repeats = (sql.enqueue("hourly", {"key": "a"}) for _ in range(3))
    urgent = sql.value("""SELECT queueworker.enqueue('hourly', '{"key": "a", "note": ""}', priority => 5)""")
    from_sql, from_python = sql.enqueue("hourly", {"key": "b"}), jobs.hourly.enqueue("b").id
    tomorrow = sql.value("""SELECT queueworker.enqueue('hourly', '{"key": "a"}', run_at => now() + '1 day')""")

    worker = Puppet(database, {"hourly": HOURLY})

    assert worker.claim() == []
    assert sql.enqueue("hourly", {"key": "a"}) == first
    assert {job.id: job.error for job in sql.jobs() if job.state == "cancelled"} == {
        **dict.fromkeys([*repeats, urgent], f"It was debounced: job {first} runs in its place."),
        from_sql: f"It was debounced: job {from_python} runs in its place.",
    }
    pass_time(database, 3600)
    upkeep.promote(database, ["default"])
    assert [job.id for job in worker.claim()] == [first, from_python]
    assert (sql.job(first).priority, sql.job(tomorrow).state) == (5, "scheduled")


def test_an_open_transaction_with_the_same_key_costs_neither_the_first_worker_nor_a_call(jobs, database, dsn, sql):
    from_sql = sql.enqueue("hourly", {"key": "a"})

    with psycopg.connect(dsn) as connection:
        jobs.hourly.options(connection=connection).enqueue("a")
        worker = Puppet(database, {"hourly": HOURLY})

    assert [job.id for job in worker.claim()] == [from_sql]


def test_sql_gives_nested_arguments_the_key_that_python_gives_them(database, sql):
    @App().job(name="nested", debounce="1h")
    def nested(value: dict) -> None: ...

    value = {"é": [1, 2.5, None, {"b": True, "aa": []}], "z": {}, "Z": -3}
    sql.rows("INSERT INTO queueworker.job_rule (name, key_args, debounce) VALUES ('nested', '{}', 60)")

    job_id = sql.value("SELECT queueworker.enqueue('nested', %s)", Jsonb({"value": value}))

    assert sql.job(job_id).unique_key == nested.prepare(value).placement.unique_key


def test_producers_that_never_pause_get_runs_all_the_same_and_the_last_call_runs_last(jobs, sql, workers, ledger):
    workers.start("twins", concurrency=2)

    def produce(_):
        while len(ledger.entries("end")) < 3:
            jobs.quick.enqueue("a")

    with ThreadPoolExecutor() as threads:
        list(threads.map(produce, range(4)))
    jobs.quick.enqueue("a", " last")

    runs = sql.wait_for_all_to_end()["succeeded"]
    assert [entry.event for entry in ledger.entries()] == ["start", "end"] * runs
    assert ledger.keys("end")[-1] == "a last"


def test_calls_after_the_maximum_do_not_cost_a_job_its_turn(database, sql):
    worker = Puppet(database, {"fair": Policy(fair_args={"customer": None}, debounce=60.0, debounce_max=60.0)})

    def call(document, **args):
        return sql.value("SELECT queueworker.enqueue('fair', %s, unique_key => %s)", Jsonb(args), document)

    edited, moved, other = (call(document, customer="a") for document in ("edited", "moved", "other"))
    pass_time(database, 120)
    upkeep.promote(database, ["default"])

    call("edited", customer="a", version=2)
    call("moved", customer="b")

    assert [job.id for _ in range(3) for job in worker.claim(1)] == [edited, moved, other]


def test_mistakes_are_refused_at_import(jobs):
    for options, advice in [
        ({"debounce_max": "1m"}, "add debounce"),
        ({"debounce": "1m", "debounce_max": "1s"}, "shorter than debounce"),
        ({"debounce": 0}, "debounce: 0"),
        ({"debounce": "1m", "unique": False}, "unique=False"),
    ]:
        with pytest.raises(InvalidSetting, match=advice):
            App().job(name="job", **options)(jobs.work)
    with pytest.raises(InvalidSetting, match="debounced"):
        chain(jobs.hourly.prepare("a"))
