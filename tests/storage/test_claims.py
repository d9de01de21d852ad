"""A claim travels by column, and every job must still arrive with what is its own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from queueworker.rules.job import Outcome, Policy, Run
from queueworker.rules.transitions import decide
from queueworker.storage.connections.database import Database
from queueworker.storage.schema.sources import resolve
from queueworker.storage.workers import claims, registry
from queueworker.storage.workers.results import Results, Successes, record
from tests.support.waiting import wait_until

MODES = {'quoted "é" \\ name': "prefetch", "quick": "prefetch", "slow": "single"}


@pytest.fixture
def database(dsn):
    worker = registry.Registration(
        id="me",
        name="me",
        queues=["default"],
        concurrency=1,
        lease=3600,
        policies={},
    )
    with closing(Database(dsn)) as database:
        registry.register(database, worker)
        yield database


def add(database, name, args="{}", priority=0, meta=None):
    query = "SELECT queueworker.add_jobs(%s, 'default', %s, NULL, %s, %s)"
    return database.query(query, [name, priority, args, meta])[0][0]["ids"][0]


def ask(database, limit, successes=None):
    request = claims.ClaimRequest(
        worker_id="me", queues=["default"], modes=MODES, free=1, limit=limit, empty=False, successes=successes
    )
    return claims.claim(database, request)


def claim(database, limit):
    return ask(database, limit).jobs


def success_of(jobs):
    results = Results()
    results.add_successes(jobs, *[[0] * len(jobs)] * 3)
    return Successes(results, "me", 60)


@settings(max_examples=25, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    jobs=st.lists(
        st.tuples(
            st.sampled_from(list(MODES)), st.sampled_from([0, 5000, 3_000_000]), st.integers(0, 2), st.booleans()
        ),
        max_size=8,
    ),
    limit=st.sampled_from([1, 3, 4000]),
)
def test_jobs_of_any_size_and_kind_arrive_whole_and_in_order(database, jobs, limit):
    expected = []
    for number, (name, size, priority, has_meta) in enumerate(jobs):
        args, meta = f'{{"n":{number},\n"load":"{"x" * size}"}}\n', {"n": str(number)} if has_meta else None
        job_id = add(database, name, args, priority, meta and f'{{"n":"{number}"}}')
        expected.append((-priority, job_id, name, args.encode(), meta))

    arrived = []
    while taken := claim(database, limit):
        held = database.query("SELECT id FROM queueworker.job WHERE claim_id = %s", [taken[0].claim])
        assert {(job.id,) for job in taken} == set(held)
        assert len(taken) == 1 or sum(len(job.args) for job in taken) <= claims.MAX_CLAIM_BYTES
        assert all(job.name != "slow" for job in taken[1:])
        arrived += [(job.id, job.name, job.args, job.meta) for job in taken]

    assert arrived == [job[1:] for job in sorted(expected)]


def test_among_jobs_that_go_back_unstarted_a_cancelled_one_ends(database, sql):
    first, cancelled, last = (add(database, "quick") for _ in range(3))
    returned = [decide(job, Run(Outcome.NOT_STARTED), Policy()) for job in claim(database, 3)]
    database.query("SELECT queueworker.cancel(%s::bigint[])", [[cancelled]])

    assert record(database, Results(transitions=returned), "me", 60) == 0

    assert sql.job(cancelled).state == "cancelled"
    assert [job.id for job in claim(database, 3)] == [first, last]


def test_a_job_that_has_run_before_arrives_with_its_meta(database):
    add(database, "quick", meta='{"trace":"7"}')
    [first] = claim(database, 1)
    record(database, Results(transitions=[decide(first, Run(Outcome.WORKER_LOST), Policy())]), "me", 60)

    assert [(job.losses, job.meta) for job in claim(database, 1)] == [(1, {"trace": "7"})]


def test_a_claim_records_a_success_only_once(database, sql):
    first, second, _ = (add(database, "slow") for _ in range(3))
    success = success_of(claim(database, 1))

    reply = ask(database, 1, success)

    assert (reply.status.recorded, [job.id for job in reply.jobs]) == (1, [second])
    assert ask(database, 1, success).status.recorded == 0
    assert (sql.job(first).state, sql.states()["running"]) == ("succeeded", 2)


@pytest.mark.parametrize(
    "obstacle",
    [
        "SELECT FROM queueworker.job WHERE id = 1 FOR UPDATE",
        "ALTER TABLE queueworker.finished_job ADD CHECK (id > 1); COMMIT",
    ],
    ids=["locked", "rejected"],
)
def test_a_success_that_cannot_be_recorded_does_not_keep_the_claim_from_its_jobs(database, dsn, sql, obstacle):
    _, second = (add(database, "slow") for _ in range(2))
    success = success_of(claim(database, 1))
    with psycopg.connect(dsn) as administrator:
        administrator.execute(obstacle)

        reply = ask(database, 1, success)

    assert (reply.status.recorded, [job.id for job in reply.jobs]) == (None, [second])
    assert sql.states() == {"running": 2}


def test_the_stored_mark_of_a_rule_is_the_one_that_a_producer_works_out(sql):
    sql.rows("""
        INSERT INTO queueworker.job_rule (name, concurrency, rate_count, rate_window, limit_group, key_args, fair_args)
        VALUES ('none', NULL, NULL, NULL, NULL, '{}', NULL), ('plain', 1, NULL, NULL, NULL, '{}', NULL),
               ('grouped', NULL, 5, 1, 'mail', '{}', NULL), ('keyed', 1, NULL, NULL, NULL, '{"shop": null}', NULL),
               ('fair', NULL, NULL, NULL, NULL, '{}', '{"shop": null}')
    """)

    marks = dict(sql.rows("SELECT name, mark FROM queueworker.job_rule"))

    assert marks == dict(sql.rows(resolve("SELECT name, routine.mark_of(r) AS mark FROM queueworker.job_rule r")))
    assert len(set(marks.values())) == len(marks)


def test_a_claim_that_began_before_a_pause_takes_no_job_from_after_it(database, dsn, sql):
    with psycopg.connect(dsn) as producer, ThreadPoolExecutor() as threads:
        producer.execute("LOCK queueworker.job")
        claimed = threads.submit(claim, database, 1)
        wait_until(lambda: any(backend.wait_event_type == "Lock" for backend in sql.backends()), "the claim to wait")
        sql.rows("INSERT INTO queueworker.paused_queue (queue) VALUES ('default')")
        producer.execute("SELECT queueworker.enqueue('quick', '{}')")
        producer.commit()

        assert not claimed.result()


def test_a_slow_claim_takes_no_job_once_its_worker_has_left(database, dsn, sql):
    """The job would never start there, and an at_most_once job would fail for that."""
    add(database, "slow")
    with psycopg.connect(dsn) as blocker, closing(Database(dsn)) as other, ThreadPoolExecutor() as threads:
        blocker.execute("LOCK queueworker.job")
        claimed = threads.submit(claim, database, 1)
        wait_until(lambda: any(backend.wait_event_type == "Lock" for backend in sql.backends()), "the claim to wait")
        registry.deregister(other, "me")
        blocker.commit()

        assert not claimed.result()
