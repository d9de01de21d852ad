"""Django's database connections: enqueueing and reading on them, and cleaning them between jobs."""

from collections.abc import Sequence
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections, reset_queries
from psycopg import pq
from psycopg.conninfo import make_conninfo

from queueworker.errors import InvalidSetting
from queueworker.jobs.context import Job
from queueworker.jobs.middleware import CallNext
from queueworker.jobs.producer import Producer
from queueworker.rules.new_job import Enqueued, NewJob
from queueworker.rules.pipeline import Layout
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.dsn import location
from queueworker.storage.connections.pool import DEFAULT_SIZE, Pool, overriding_pool
from queueworker.storage.connections.sources import Dsn, current_dsn
from queueworker.storage.producers.enqueue import Operation


def jobs_connection() -> Any:
    """This thread's connection to the database that holds the jobs."""
    alias = _alias()
    if alias not in connections or connections[alias].vendor != "postgresql":
        raise InvalidSetting(
            f"DATABASES has no PostgreSQL database {alias!r}; set QUEUEWORKER_DATABASE to the alias of one"
        )
    return connections[alias]


def _alias() -> str:
    return str(getattr(settings, "QUEUEWORKER_DATABASE", DEFAULT_DB_ALIAS))


def _pool_in_place_of_django() -> Pool | None:
    """The pool of `override_database`, unless Django's connection goes to that same database."""
    pool = overriding_pool()
    if not pool or _alias() not in connections:
        return pool
    own = connections[_alias()]
    is_usable = own.vendor == "postgresql" and own.settings_dict["NAME"]
    return None if is_usable and location(_dsn_of(own)) == location(current_dsn(pool.dsn)) else pool


class DjangoReader:
    """Reads on Django's connection, and so also sees jobs that the current `atomic()` block has not committed."""

    def query(self, sql: str, params: tuple[object, ...], /) -> list[Any]:
        if pool := _pool_in_place_of_django():
            return pool.call(Database.query, sql, params)
        with jobs_connection().cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())


class DjangoProducer(Producer):
    """Uses Django's connection for a call that names none."""

    def __init__(self) -> None:
        super().__init__(None, DEFAULT_SIZE)

    @property
    def dsn(self) -> Dsn | None:
        """Read at each use: the settings may not be loaded at import, and can change afterwards."""
        return self._dsn or _dsn_of(jobs_connection())

    @dsn.setter
    def dsn(self, dsn: Dsn | None) -> None:
        self._dsn = dsn

    def insert(self, jobs: Sequence[NewJob], connection: object, layout: Layout | None = None) -> list[Enqueued]:
        return super().insert(jobs, self._or_djangos(connection), layout)

    async def insert_async(
        self, jobs: Sequence[NewJob], connection: object, layout: Layout | None = None
    ) -> list[Enqueued]:
        if connection is None:
            return await sync_to_async(self.insert)(jobs, None, layout)
        return await super().insert_async(jobs, connection, layout)

    def send(self, operation: Operation, connection: object) -> None:
        super().send(operation, self._or_djangos(connection))

    async def send_async(self, operation: Operation, connection: object) -> None:
        if connection is None:
            return await sync_to_async(self.send)(operation, None)
        return await super().send_async(operation, connection)

    def _or_djangos(self, connection: object) -> object:
        if connection is None and not _pool_in_place_of_django():
            own = jobs_connection()
            # A worker's --dsn wins over the settings, except in atomic(), where the job must commit with the data.
            if own.in_atomic_block or not self._dsn or self._dsn == _dsn_of(own):
                return own
        return connection


def _dsn_of(connection: Any) -> str:
    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}  # the others are psycopg's
    return make_conninfo(**{key: value for key, value in connection.get_connection_params().items() if key in known})


class FreshConnections:
    """A middleware that does for a job what Django does for a request."""

    def __call__(self, job: Job, call_next: CallNext) -> Any:
        reset_queries()
        _close_stale(ping=True)  # a worker can be idle for hours, and a dead connection would cost the job a try
        try:
            return call_next(job)
        finally:
            _close_stale(ping=False)

    async def around_async(self, job: Job, call_next: CallNext) -> Any:
        # Each async job gets its own thread, and so its own connections. Closing shared ones would break other jobs.
        async with ThreadSensitiveContext():
            try:
                return await call_next(job)
            finally:
                await sync_to_async(connections.close_all)()


def _close_stale(*, ping: bool) -> None:
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block:  # the caller of a drain has opened it, and closing would roll that back
            continue
        connection.close_if_unusable_or_obsolete()
        if ping and connection.connection is not None and not connection.is_usable():
            connection.close()
