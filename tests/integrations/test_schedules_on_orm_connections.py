"""A schedule is set and removed with the transaction of an ORM."""

import asyncio

import pytest
from django.db import transaction
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from tests.integrations.apps.project import jobs
from tests.integrations.test_sqlalchemy import AWKWARD, app, engine_for, note


def names(sql):
    return [name for (name,) in sql.rows("SELECT name FROM queueworker.schedule ORDER BY name")]


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_with_a_sqlalchemy_session(dsn, sql, driver):
    with Session(engine_for(dsn, driver)) as session:
        app.schedules.set(AWKWARD, note.prepare(AWKWARD), cron="@daily", connection=session)
        assert names(sql) == []
        session.commit()
        assert app.schedules.remove(AWKWARD, connection=session)
        session.rollback()

    assert names(sql) == [AWKWARD]


def test_with_an_asyncpg_session(dsn, sql):
    async def change():
        async with AsyncSession(engine_for(dsn, "asyncpg", create_async_engine)) as session, session.begin():
            await app.schedules.set_async("a", note.prepare(AWKWARD), cron="@daily", connection=session)
            await app.schedules.set_async("b", note.options(connection=session).prepare(""), every=1.5)
            assert await app.schedules.remove_async("a", connection=session)

    asyncio.run(change())

    assert names(sql) == ["b"]


@pytest.mark.usefixtures("django_project")
def test_inside_djangos_atomic(sql):
    with transaction.atomic():
        jobs.app.schedules.set("kept", jobs.backend_pid.prepare(), cron="@daily")
        with transaction.atomic():
            jobs.app.schedules.set("dropped", jobs.backend_pid.prepare(), every="1h")
            transaction.set_rollback(True)
        assert names(sql) == []

    assert names(sql) == ["kept"]
