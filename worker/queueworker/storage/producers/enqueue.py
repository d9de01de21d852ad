"""Enqueueing on a connection of ours or of the caller's."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import psycopg
from psycopg.rows import tuple_row

from queueworker.errors import DatabaseError, InvalidSetting, SchemaError
from queueworker.rules.new_job import Enqueued, NewJob
from queueworker.rules.pipeline import Layout
from queueworker.storage.connections import orm
from queueworker.storage.connections.database import DEADLOCK, LOCK_TIMEOUT, NO_SCHEMA, Database
from queueworker.storage.producers.pipelines import PipelineEnqueueing
from queueworker.storage.producers.statements import Enqueueing, Rows, Statement

_MOST_BYTES_ON_THE_LOOP = 64 * 1024  # a larger call takes so long that the hop to a thread does not matter
# Errors that are safe to retry: a deadlock over unique keys, a wait for an uncommitted twin, and a demoted server.
_NOTHING_WRITTEN = (DEADLOCK, LOCK_TIMEOUT, "25006")


class Operation(Protocol):
    """One thing that a producer does, such as enqueueing a chain, on any kind of connection.

    Whoever runs it sends the statements one by one, and gives each one's rows to `receive` before taking the next.
    """

    @property
    def needs_transaction(self) -> bool: ...

    def statements(self) -> Iterator[Statement]: ...

    def receive(self, rows: Rows) -> None: ...


def send(database: Database, operation: Operation) -> None:
    for statement in operation.statements():
        operation.receive(database.call(*statement))


def insert(database: Database, jobs: Sequence[NewJob], layout: Layout | None = None) -> list[Enqueued]:
    """Commit all of the jobs or none. With a `layout` they are a pipeline, and the ids are of its outermost parts."""
    enqueueing = _enqueueing(jobs, layout)
    retries = 5
    while True:
        try:
            with database.transaction() if enqueueing.needs_transaction else nullcontext():
                send(database, enqueueing)
            return enqueueing.enqueued
        except DatabaseError as error:
            if error.sqlstate == LOCK_TIMEOUT and not retries and any(job.placement.unique_key for job in jobs):
                raise DatabaseError(
                    "nothing was enqueued: another transaction has enqueued the same unique job, "
                    "and has neither committed nor rolled back",
                    error.sqlstate,
                ) from error
            if error.sqlstate not in _NOTHING_WRITTEN or not retries:
                raise
            retries -= 1


async def try_insert_on_the_loop(database: Database, jobs: Sequence[NewJob]) -> list[Enqueued] | None:
    """Commit a small call on the event loop. For one job, that is a third faster than in a thread.

    Returns None, with nothing written, if the call is large, has to connect or needs a retry. Use a thread then.
    """
    enqueueing = Enqueueing(jobs)
    if not jobs or enqueueing.needs_transaction or sum(len(job.args) for job in jobs) > _MOST_BYTES_ON_THE_LOOP:
        return None
    [(sql, params)] = enqueueing.statements()
    if not database.is_warm(sql):
        return None
    try:
        enqueueing.receive(await database.call_async(sql, params))
    except DatabaseError as error:
        if error.sqlstate in _NOTHING_WRITTEN:
            return None
        raise
    return enqueueing.enqueued


def insert_on(connection: object, jobs: Sequence[NewJob], layout: Layout | None = None) -> list[Enqueued]:
    send_on(connection, enqueueing := _enqueueing(jobs, layout))
    return enqueueing.enqueued


async def insert_on_async(connection: object, jobs: Sequence[NewJob], layout: Layout | None = None) -> list[Enqueued]:
    await send_on_async(connection, enqueueing := _enqueueing(jobs, layout))
    return enqueueing.enqueued


def send_on(connection: object, operation: Operation) -> None:
    """Run the operation in the transaction of the caller's connection."""
    with _explaining_missing_schema(), _runner(connection, operation.needs_transaction) as run:
        for sql, params in operation.statements():
            operation.receive(run(*_for_any_encoding(sql, params)))


async def send_on_async(connection: object, operation: Operation) -> None:
    if not isinstance(connection, psycopg.AsyncConnection):
        match orm.library_of(connection):
            case "sqlalchemy.asyncio":
                await orm.with_sync_sqlalchemy(connection, lambda inner: send_on(inner, operation))
            case "django":
                from asgiref.sync import sync_to_async

                # Django's connections belong to threads, and this picks the thread that its async ORM uses.
                await sync_to_async(send_on)(connection, operation)
            case _:
                await asyncio.to_thread(send_on, connection, operation)
        return
    atomic = connection.transaction() if connection.autocommit and operation.needs_transaction else nullcontext()
    with _explaining_missing_schema():
        async with atomic, psycopg.AsyncRawCursor(connection, row_factory=tuple_row) as cursor:
            for sql, params in operation.statements():
                await cursor.execute(*_for_any_encoding(sql, params), prepare=False)
                operation.receive(await cursor.fetchall())


def check_usable(connection: object) -> None:
    """Raise InvalidSetting unless `send_on` can use the connection."""
    with _runner(connection, needs_transaction=False):
        pass


def _enqueueing(jobs: Sequence[NewJob], layout: Layout | None) -> Enqueueing | PipelineEnqueueing:
    return PipelineEnqueueing(jobs, layout) if layout else Enqueueing(jobs)


def _runner(connection: object, needs_transaction: bool) -> AbstractContextManager[orm.Run]:
    if isinstance(connection, psycopg.Connection):
        return _on_psycopg(connection, needs_transaction)
    library = orm.library_of(connection)
    if library == "sqlalchemy.asyncio" or isinstance(connection, psycopg.AsyncConnection):
        raise InvalidSetting(
            "the connection is asynchronous; use the method that ends in _async, as in `await ….enqueue_async(…)`"
        )
    if library is None:
        raise InvalidSetting(
            f"connection is a {type(connection).__name__}; "
            "pass a psycopg 3 connection, a SQLAlchemy session or connection, or django.db.connection"
        )
    return orm.on_django(connection) if library == "django" else orm.on_sqlalchemy(connection, needs_transaction)


@contextmanager
def _on_psycopg(connection: psycopg.Connection[Any], needs_transaction: bool) -> Iterator[orm.Run]:
    """A cursor of our own is used, because the connection may have other row and cursor factories."""
    atomic = connection.transaction() if connection.autocommit and needs_transaction else nullcontext()
    with atomic, psycopg.RawCursor(connection, row_factory=tuple_row) as cursor:
        yield lambda sql, params: cursor.execute(sql.encode(), params, prepare=False).fetchall()


@contextmanager
def _explaining_missing_schema() -> Iterator[None]:
    """Only this error becomes ours. The caller may catch its library's other errors to retry its transaction."""
    try:
        yield
    except Exception as error:
        if orm.sqlstate_of(error) in NO_SCHEMA:
            raise SchemaError(
                "this connection's database has no queueworker schema, or an older one than this code needs; "
                "run `queueworker migrate`"
            ) from error
        raise


def _for_any_encoding(sql: bytes, params: Sequence[bytes | None]) -> tuple[str, list[str | bytes | None]]:
    """Send each value that is not ASCII as bytes, for the server to read as UTF-8.

    A driver sends text in the connection's client_encoding, and LATIN1, for one, has no emoji.
    """
    values = [param.decode() if param is not None and param.isascii() else param for param in params]
    for number, value in enumerate(values, 1):
        if isinstance(value, bytes):
            sql = re.sub(rb"\$%d\b" % number, rb"convert_from(\g<0>::bytea, 'UTF8')", sql)
    return sql.decode(), values
