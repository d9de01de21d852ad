"""Saving a checkpoint in the job's own transaction. The routines are in checkpoints.sql."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from queueworker.errors import InvalidSetting
from queueworker.rules.checkpoints import Checkpoint, superseded
from queueworker.storage.connections import orm
from queueworker.storage.connections.literals import raw_json
from queueworker.storage.producers.enqueue import check_usable, send_on, send_on_async
from queueworker.storage.producers.statements import Rows, Statement
from queueworker.storage.schema.sources import resolve

_REFUSED = "QW016"
_BEGIN_IMPLICITLY = "SELECT"
_SAVE_AT_COMMIT = resolve(
    "SELECT routine.save_at_commit($1::text::bigint, $2::text::bigint, $3::text::bigint, $4, $5)::text"
).encode()


class _Saving:
    needs_transaction = False

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def statements(self) -> Iterator[Statement]:
        checkpoint = self._checkpoint
        numbers = map(raw_json, (checkpoint.job_id, checkpoint.claim, checkpoint.number))
        yield _SAVE_AT_COMMIT, (*numbers, checkpoint.name.encode(), checkpoint.value.encode())

    def receive(self, rows: Rows) -> None:
        pass


def save_on(connection: object, checkpoint: Checkpoint) -> None:
    with explaining_refusal(checkpoint.job_id):
        send_on(connection, _Saving(checkpoint))


async def save_on_async(connection: object, checkpoint: Checkpoint) -> None:
    with explaining_refusal(checkpoint.job_id):
        await send_on_async(connection, _Saving(checkpoint))


def transaction_on(connection: Any) -> AbstractContextManager[object]:
    """A block around a step, so that its writes commit with its checkpoint, and are undone if it raises.

    The block is a savepoint. On a connection in autocommit mode it is a whole transaction.
    """
    if orm.library_of(connection) == "django":
        return orm.atomic_on_django(connection)
    if isinstance(connection, psycopg.Connection):
        if _has_yet_to_begin(connection):
            connection.execute(_BEGIN_IMPLICITLY)
        return connection.transaction()
    _require_sqlalchemy_transaction(connection)
    savepoint: AbstractContextManager[object] = connection.begin_nested()
    return savepoint


@asynccontextmanager
async def transaction_on_async(connection: Any) -> AsyncIterator[None]:
    if isinstance(connection, psycopg.AsyncConnection):
        if _has_yet_to_begin(connection):
            await connection.execute(_BEGIN_IMPLICITLY)
        async with connection.transaction():
            yield
    elif orm.library_of(connection) == "sqlalchemy.asyncio":
        await orm.with_sync_sqlalchemy(connection, _require_sqlalchemy_transaction)
        async with connection.begin_nested():
            yield
    else:
        raise InvalidSetting(
            f"connection is a {type(connection).__name__}, and step_async needs an asynchronous one of psycopg or "
            "SQLAlchemy; with any other, call `step` in a thread, as with asyncio.to_thread or sync_to_async"
        )


def _has_yet_to_begin(connection: psycopg.Connection[Any] | psycopg.AsyncConnection[Any]) -> bool:
    """On such a connection `transaction()` would commit at its end. The job expects to commit it itself."""
    return not connection.autocommit and connection.info.transaction_status == TransactionStatus.IDLE


def _require_sqlalchemy_transaction(connection: object) -> None:
    check_usable(connection)
    if orm.is_sqlalchemy_in_autocommit(connection):
        raise InvalidSetting(
            "the connection is in AUTOCOMMIT mode, so a step's writes could commit without its checkpoint; use another"
        )


@contextmanager
def explaining_refusal(job_id: int) -> Iterator[None]:
    """Raise RunSuperseded when the database refuses a checkpoint because the run no longer has its job."""
    try:
        yield
    except Exception as error:
        if orm.sqlstate_of(error) == _REFUSED:
            raise superseded(job_id) from error
        raise
