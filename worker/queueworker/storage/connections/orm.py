"""Running our statements on a SQLAlchemy or Django connection.

They go through the library and not around it, so that it knows of the transaction, raises its own errors, and may
use any PostgreSQL driver. Neither library is imported until one of its objects is passed.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import psycopg

from queueworker.errors import InvalidSetting

T = TypeVar("T")
# Takes SQL with $1, $2, … and the values, and returns the rows.
Run = Callable[[str, Sequence[str | bytes | None]], Sequence[Any]]

_PLACEHOLDER = re.compile(r"\$(\d+)")


def library_of(connection: object) -> Literal["sqlalchemy", "sqlalchemy.asyncio", "django"] | None:
    modules = [kind.__module__ for kind in type(connection).__mro__]
    if any(module.startswith("sqlalchemy.ext.asyncio.") for module in modules):
        return "sqlalchemy.asyncio"
    if any(module.startswith("sqlalchemy.") for module in modules):
        return "sqlalchemy"
    if any(module in ("django.db.backends.base.base", "django.utils.connection") for module in modules):
        return "django"
    return None


def sqlstate_of(error: Exception) -> str | None:
    """The SQLSTATE of psycopg's error, or of the driver's error that an ORM has wrapped."""
    cause = error if isinstance(error, psycopg.Error) else error.__cause__
    return getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)


@contextmanager
def on_sqlalchemy(given: object, needs_transaction: bool) -> Iterator[Run]:
    from sqlalchemy import Connection, text
    from sqlalchemy.orm import Session, scoped_session

    connection = given.connection() if isinstance(given, Session | scoped_session) else given
    if not isinstance(connection, Connection):
        raise _not_a_transaction(given)
    _require_postgresql(connection.dialect.name)
    if needs_transaction and is_sqlalchemy_in_autocommit(connection):
        raise InvalidSetting(
            "the connection is in AUTOCOMMIT mode, and these jobs need a transaction; use another, or pass none"
        )
    # The brackets keep SQLAlchemy from reading a following cast as part of the name.
    yield lambda sql, params: connection.execute(text(_PLACEHOLDER.sub(r"(:p\1)", sql)), _by_name(params)).all()


def is_sqlalchemy_in_autocommit(given: Any) -> bool:
    from sqlalchemy import Connection

    connection = given if isinstance(given, Connection) else given.connection()
    return bool(getattr(connection.connection.dbapi_connection, "autocommit", False))


async def with_sync_sqlalchemy(given: object, function: Callable[[object], T]) -> T:
    """Call `function` with the plain session or connection that is inside an asynchronous one."""
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

    connection = given() if isinstance(given, async_scoped_session) else given
    if not isinstance(connection, AsyncSession | AsyncConnection):
        raise _not_a_transaction(given)
    return await connection.run_sync(function)


@contextmanager
def on_django(connection: Any) -> Iterator[Run]:
    from django.db import transaction

    _require_postgresql(connection.vendor)
    with transaction.atomic(connection.alias, savepoint=False), connection.cursor() as cursor:

        def run(sql: str, params: Sequence[str | bytes | None]) -> Sequence[Any]:
            cursor.execute(_PLACEHOLDER.sub(r"%(p\1)s", sql), _by_name(params))
            return list(cursor.fetchall())

        yield run


@contextmanager
def atomic_on_django(connection: Any) -> Iterator[None]:
    from django.db import transaction

    _require_postgresql(connection.vendor)
    with transaction.atomic(connection.alias):
        yield


def _by_name(params: Sequence[str | bytes | None]) -> dict[str, str | bytes | None]:
    return {f"p{number}": param for number, param in enumerate(params, 1)}


def _require_postgresql(vendor: str) -> None:
    if vendor != "postgresql":
        raise InvalidSetting(f"the connection is to {vendor}; pass one to the PostgreSQL database that holds the jobs")


def _not_a_transaction(given: object) -> InvalidSetting:
    return InvalidSetting(
        f"connection is a SQLAlchemy {type(given).__name__}, which has no transaction; pass a session or a connection"
    )
