"""One call of enqueue_many with jobs that differ in more than their arguments."""

import random
from datetime import UTC, datetime

import psycopg
import pytest

from queueworker import App

STORED = """
SELECT name, queue, priority, args, meta, expires, waits_for, limit_key, turn, lane,
       round(date_part('epoch', run_at - created_at) / 3600)
FROM queueworker.job WHERE id = ANY (%s) ORDER BY array_position(%s::bigint[], id)
"""


@pytest.fixture
def app(dsn):
    app = App(dsn)
    yield app
    app.close()


def job_of(app, name, **options):
    @app.job(name=name, **options)
    def function(customer: str, number: int) -> None: ...

    return function


def test_they_are_stored_as_if_each_had_been_enqueued_by_itself(app, sql):
    plain = job_of(app, "plain")
    kinds = [
        plain,
        plain.options(queue="mail", priority=3),
        plain.options(delay="2h", meta={"note": 'a "b" \x1e é'}),
        plain.options(run_at=datetime(2020, 1, 1, tzinfo=UTC), expires="1h"),
        job_of(app, "perishable", expires="10m"),
        job_of(app, "fair", fair_by="customer"),
        limited := job_of(app, "limited", concurrency_limit=2, limit_by="customer"),
        limited.options(delay="1h"),
    ]
    chance = random.Random(1)
    jobs = [chance.choice(kinds).prepare(chance.choice(["a", "b\\", "\x1e"]), number) for number in range(200)]

    together = [job.id for job in app.enqueue_many(jobs)]
    stored = sql.rows(STORED, together, together)
    sql.rows("DELETE FROM queueworker.job")
    singly = [app.enqueue_many([job])[0].id for job in jobs]

    assert together == sorted(together)
    assert stored == sql.rows(STORED, singly, singly)
    assert {row.waits_for for row in stored} == {None, "time", "limit"}


def test_workers_hear_of_each_queue_that_has_a_job_due(app, dsn):
    job = job_of(app, "plain")
    places = [("first", "1h"), ("first", None), ("later", "1h"), ("second", None), ("second", None), ("first", None)]

    with psycopg.connect(dsn, autocommit=True) as listener:
        listener.execute("LISTEN queueworker")
        app.enqueue_many(job.options(queue=queue, delay=delay).prepare("a", 1) for queue, delay in places)
        listener.execute("NOTIFY queueworker, 'end'")
        heard = [hint.payload.split()[0] for hint in listener.notifies(timeout=10, stop_after=3)]

    assert heard == ["first", "second", "end"]


def test_two_apps_that_define_one_name_each_keep_their_own_rule(app, dsn, sql):
    perishable, lasting = job_of(app, "shared", expires="10m"), job_of(App(dsn), "shared")

    app.enqueue_many([perishable.prepare("a", 1), lasting.prepare("a", 2)])

    assert sql.value("SELECT array_agg(expires IS NOT NULL ORDER BY id) FROM queueworker.job") == [True, False]
