"""What a checkpoint is fenced by, what it commits with, and how long it lasts."""

import asyncio
import math
from contextlib import closing

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from queueworker import App, InvalidCheckpoint, InvalidSetting, Job, RunSuperseded
from queueworker.rules.job import Outcome, Policy, Run
from queueworker.rules.transitions import decide
from queueworker.runtime import inline
from queueworker.storage.workers import checkpoints, recovery, results, upkeep
from tests.features.puppet import Puppet

LOST = Run(Outcome.WORKER_LOST, "lost")
WRITE = "INSERT INTO imported VALUES (1)"


@pytest.fixture
def puppet(database, sql):
    sql.rows("CREATE TABLE imported (n integer)")
    return Puppet(database, {"long": None})


@pytest.fixture
def start(dsn, puppet):
    """Claims the ready jobs, and gives each as its code would see it."""
    with closing(App(dsn)) as app:
        yield lambda: [Job(job, inline._Host(app.producer.pool, job.claim, app.producer)) for job in puppet.claim()]


@pytest.fixture
def job(sql, start):
    sql.enqueue("long")
    return start()[0]


def rescue(database, job):
    return [job.id for job, _ in recovery.settle_claims(database, [job._claimed.claim], {}, LOST)]


def test_a_rescue_between_save_and_commit_waits_for_nothing_and_undoes_the_writes(dsn, sql, database, start, control):
    ids = [sql.enqueue("long") for _ in range(2)]
    frozen, _ = start()
    frozen.save("committed")
    with psycopg.connect(dsn) as connection:
        connection.execute(WRITE)
        frozen.save("stale", connection=connection)

        assert rescue(database, frozen) == ids
        start()[0].save("fresh")
        with pytest.raises(psycopg.Error, match="no longer has job"):
            connection.commit()

        connection.execute(WRITE)
        for given in (connection, None):
            with pytest.raises(RunSuperseded):
                frozen.save("stale", connection=given)
        connection.commit()  # as a job would that swallows the error
    assert (sql.value("SELECT count(*) FROM imported"), control.get(frozen.id).saved) == (0, "fresh")


def test_a_step_and_its_writes_commit_together_on_psycopg(dsn, sql, job, control):
    with psycopg.connect(dsn, autocommit=True) as connection:
        with pytest.raises(InvalidCheckpoint):
            job.step("a", lambda: connection.execute(WRITE), connection=connection)  # a cursor is no JSON
        job.step("a", lambda: connection.execute(WRITE).rowcount, connection=connection)
    with psycopg.connect(dsn) as connection:
        job.step("b", lambda: connection.execute(WRITE).rowcount, connection=connection)
        connection.rollback()
        connection.execute("SET session_replication_role = replica")
        job.save("Zürich", connection=connection)

    async def with_async_connection():
        async with await psycopg.AsyncConnection.connect(dsn, autocommit=True) as connection:
            with pytest.raises(InvalidCheckpoint):
                await job.step_async("c", lambda: connection.execute(WRITE), connection=connection)
            await job.step_async("c", lambda: asyncio.sleep(0, 3), connection=connection)

    asyncio.run(with_async_connection())

    info = control.get(job.id)
    assert (sql.value("SELECT count(*) FROM imported"), info.steps, info.saved) == (1, {"a": 1, "c": 3}, "Zürich")


def test_checkpoints_commit_with_a_sqlalchemy_session(dsn, database, job, control):
    url = dsn.replace("postgresql://", "postgresql+psycopg://")
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with Session(engine) as session:
        job.step("undone", lambda: 1, connection=session)
        session.rollback()
        job.step("kept", lambda: 2, connection=session)
        session.commit()
    with engine.connect() as connection, pytest.raises(InvalidSetting, match="AUTOCOMMIT"):
        job.step("loose", lambda: 3, connection=connection.execution_options(isolation_level="AUTOCOMMIT"))

    async def with_async_session():
        async with AsyncSession(create_async_engine(url, poolclass=sqlalchemy.NullPool)) as session, session.begin():
            await job.step_async("async", lambda: asyncio.sleep(0, 4), connection=session)
            await job.save_async(5, connection=session)

    asyncio.run(with_async_session())
    rescue(database, job)
    with Session(engine) as session, pytest.raises(RunSuperseded):
        job.save(6, connection=session)

    assert (control.get(job.id).steps, control.get(job.id).saved) == ({"kept": 2, "async": 4}, 5)


def test_a_job_that_gets_on_outlives_any_number_of_workers_whoever_settles_it(sql, database, job, start):
    rescue(database, job)
    for _ in range(4):
        [job] = start()
        job.save(1)
        assert rescue(database, job) == [job.id]
    assert sql.rows("SELECT losses, isolate FROM queueworker.job") == [(0, False)]

    # A supervisor knows nothing of a save on the job's own connection, and goes by the count at the claim.
    [job] = start()
    job._claimed.losses, job._claimed.isolate = 2, True
    transition = decide(job._claimed, LOST, Policy())
    job.save(2)
    results.record(database, results.Results(transitions=[transition]), "puppet", 0)
    assert (transition.failure_reason, sql.job(job.id).state) == ("worker_lost", "ready")


def test_checkpoints_outlast_a_failure_and_go_with_their_job(sql, database, puppet, start, control):
    for _ in range(3):
        sql.enqueue("long")
    failed, *succeeded = jobs = start()
    for job in jobs:
        job.save(job.id)
    puppet.record(failed=[failed._claimed])
    for job, keep in zip(succeeded, (0, 0.000_001), strict=True):
        results.record(database, results.Results([job._claimed], [0], [0], [0]), "puppet", keep)
    upkeep.prune(database)

    control.retry(failed.id)
    [again] = puppet.claim()
    assert again.has_checkpoints and checkpoints.load(database, again.id) == {"": str(failed.id)}
    puppet.record(failed=[again])
    control.delete(failed.id)
    assert sql.value("SELECT count(*) FROM queueworker.checkpoint") == 0


def test_mistakes_are_named_and_save_nothing(job, control):
    assert job.step("once", lambda: (1, 2)) == [1, 2]
    for mistake, message in [
        (lambda: job.step("once", int), "'once' comes twice"),
        (lambda: job.step("", int), "1 to 200 characters"),
        (lambda: job.step("a\0", int), "1 to 200 characters"),
        (lambda: job.step("a", 5), "pass a function"),
        (lambda: job.step("a", object), "result of step 'a' cannot be stored as JSON"),
        (lambda: job.step("a", lambda: asyncio.sleep(0)), "step_async"),
        (lambda: job.step("a", str, type=int), "does not fit its type"),
        (lambda: job.save({"at": math.nan}), "`value.at` is nan"),
        (lambda: job.save("x" * 2**20), "the limit is 1 MiB"),
    ]:
        with pytest.raises(InvalidCheckpoint, match=message):
            mistake()
    assert (len(control.get(job.id).checkpoints), job.saved) == (1, None)


def test_a_step_that_raises_undoes_its_own_writes_and_leaves_the_commit_to_the_job(dsn, sql, job):
    url = dsn.replace("postgresql://", "postgresql+psycopg://")
    write = sqlalchemy.text(WRITE)

    def try_twice(name, connection, statement):
        before = sql.value("SELECT count(*) FROM imported")
        for _ in range(2):  # as the start of a transaction, and after a write that must stay
            with pytest.raises(ZeroDivisionError):
                job.step(name, lambda: connection.execute(statement).rowcount / 0, connection=connection)
            job.step(name, lambda: connection.execute(statement).rowcount, connection=connection)
            name += " again"
        assert sql.value("SELECT count(*) FROM imported") == before
        connection.commit()
        assert sql.value("SELECT count(*) FROM imported") == before + 2

    async def fail_once(name, connection, statement):
        async def divide(by):
            await connection.execute(statement)
            return 1 / by

        with pytest.raises(ZeroDivisionError):
            await job.step_async(name, lambda: divide(0), connection=connection)
        await job.step_async(name, lambda: divide(1), connection=connection)
        await connection.commit()

    async def with_async_connections():
        async with await psycopg.AsyncConnection.connect(dsn) as connection:
            await fail_once("async psycopg", connection, WRITE)
        async with AsyncSession(create_async_engine(url, poolclass=sqlalchemy.NullPool)) as session:
            await fail_once("async session", session, write)

    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with psycopg.connect(dsn) as plain, Session(engine) as session, engine.connect() as core:
        try_twice("psycopg", plain, WRITE)
        try_twice("session", session, write)
        try_twice("core", core, write)
    asyncio.run(with_async_connections())
    assert sql.value("SELECT count(*) FROM imported") == 8
