"""Saving a checkpoint in the job's own transaction. The routines are in checkpoints.sql."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext

import psycopg

from queueworker.errors import InvalidSetting
from queueworker.rules.checkpoints import Checkpoint, superseded
from queueworker.storage.connections import orm
from queueworker.storage.connections.literals import raw_json
from queueworker.storage.producers.enqueue import send_on, send_on_async
from queueworker.storage.producers.statements import Rows, Statement
from queueworker.storage.schema.sources import resolve

_REFUSED = "QW016"
_SAVE_AT_COMMIT = resolve(
    "SELECT routine.save_at_commit($1::text::bigint, $2::text::bigint, $3::text::bigint, $4, $5)::text"
).encode()


class _Script:
    """One statement or none. With none, sending it only checks that the connection is of a kind that we can use."""

    needs_transaction = False

    def __init__(self, checkpoint: Checkpoint | None = None) -> None:
        self._checkpoint = checkpoint

    def statements(self) -> Iterator[Statement]:
        if it := self._checkpoint:
            yield (
                _SAVE_AT_COMMIT,
                (*map(raw_json, (it.job_id, it.claim, it.number)), it.name.encode(), it.value.encode()),
            )

    def receive(self, rows: Rows) -> None:
        pass


def save_on(connection: object, checkpoint: Checkpoint) -> None:
    with explaining_refusal(checkpoint.job_id):
        send_on(connection, _Script(checkpoint))


async def save_on_async(connection: object, checkpoint: Checkpoint) -> None:
    with explaining_refusal(checkpoint.job_id):
        await send_on_async(connection, _Script(checkpoint))


def transaction_on(connection: object) -> AbstractContextManager[object]:
    """Around a step, so that its writes wait for its checkpoint on a connection that would commit each at once."""
    if orm.library_of(connection) == "django":
        return orm.on_django(connection)
    send_on(connection, _Script())
    if isinstance(connection, psycopg.Connection):
        return connection.transaction() if connection.autocommit else nullcontext()
    if orm.is_sqlalchemy_in_autocommit(connection):
        raise InvalidSetting(
            "the connection is in AUTOCOMMIT mode, so a step's writes could commit without its checkpoint; use another"
        )
    return nullcontext()


@asynccontextmanager
async def transaction_on_async(connection: object) -> AsyncIterator[None]:
    if isinstance(connection, psycopg.AsyncConnection):
        async with connection.transaction() if connection.autocommit else nullcontext():
            yield
    elif orm.library_of(connection) == "sqlalchemy.asyncio":
        await orm.with_sync_sqlalchemy(connection, transaction_on)
        yield
    else:
        raise InvalidSetting(
            f"connection is a {type(connection).__name__}, and step_async needs an asynchronous one of psycopg or "
            "SQLAlchemy; with any other, call `step` in a thread, as with asyncio.to_thread or sync_to_async"
        )


@contextmanager
def explaining_refusal(job_id: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, psycopg.Error) else error.__cause__  # an ORM wraps the driver's error
        if (getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)) == _REFUSED:
            raise superseded(job_id) from error
        raise
