"""Django's database connections: enqueueing and reading on them, and cleaning them between jobs."""

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections, reset_queries

from queueworker.errors import InvalidSetting
from queueworker.integrations import redirection
from queueworker.jobs.context import Job
from queueworker.jobs.middleware import CallNext
from queueworker.jobs.producer import Producer
from queueworker.rules.new_job import Enqueued, NewJob
from queueworker.rules.pipeline import Layout
from queueworker.storage.connections.sources import Dsn

if TYPE_CHECKING:
    from queueworker.storage.producers.enqueue import Script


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


def _is_redirected() -> bool:
    """Whether a test has a database of its own, and Django is connected to some other."""
    if redirection.database is None:
        return False
    return _alias() not in connections or connections[_alias()].settings_dict["NAME"] != redirection.database


class DjangoReader:
    def query(self, sql: str, params: tuple[object, ...], /) -> list[Any]:
        if _is_redirected():
            from queueworker.storage.connections.pool import Pool

            with closing(Pool(None, size=1)) as pool, pool.database() as database:
                return database.query(sql, params)
        with jobs_connection().cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())


class DjangoProducer(Producer):
    def __init__(self) -> None:
        super().__init__(None, pool_size=8)

    @property
    def dsn(self) -> Dsn | None:
        """Read late: settings may not be loaded at import, and Django's test runner renames the database."""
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

    def send(self, script: "Script", connection: object) -> None:
        super().send(script, self._or_djangos(connection))

    async def send_async(self, script: "Script", connection: object) -> None:
        if connection is None:
            return await sync_to_async(self.send)(script, None)
        return await super().send_async(script, connection)

    def _or_djangos(self, connection: object) -> object:
        if connection is None and not _is_redirected():
            own = jobs_connection()
            # --dsn decides, except inside atomic(), where the job has to commit with the caller's data.
            if own.in_atomic_block or not self._dsn or self._dsn == _dsn_of(own):
                return own
        return connection


def _dsn_of(connection: Any) -> str:
    from psycopg import pq
    from psycopg.conninfo import make_conninfo

    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}  # the rest are for the driver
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
        # A thread, and so connections, of the job's own: closing shared ones would break its neighbours.
        async with ThreadSensitiveContext():
            try:
                return await call_next(job)
            finally:
                await sync_to_async(connections.close_all)()


def _close_stale(*, ping: bool) -> None:
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block:  # that of a test, which runs the job in its own process
            continue
        connection.close_if_unusable_or_obsolete()
        if ping and connection.connection is not None and not connection.is_usable():
            connection.close()
