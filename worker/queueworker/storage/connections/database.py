"""One connection that never hangs, reconnects when next used, and depends on no setting of the server."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq.abc import PGresult

from queueworker.errors import (
    AccessDenied,
    DatabaseError,
    DatabaseUnavailable,
    InvalidSetting,
    QueueWorkerError,
    SchemaError,
)
from queueworker.rules.connection_errors import is_denied, is_lost
from queueworker.storage.connections.authorities import system_authorities
from queueworker.storage.connections.dsn import describe, parse_dsn, promises_a_session
from queueworker.storage.connections.exchange import StatementFailed
from queueworker.storage.connections.session import Session, Terms
from queueworker.storage.connections.sources import Dsn, current_dsn
from queueworker.storage.connections.values import Params as Params
from queueworker.storage.connections.values import RawRow as RawRow
from queueworker.storage.connections.values import Row as Row
from queueworker.storage.connections.values import Statement, bind, raw_rows, rows

DEADLOCK = "40P01"
LOCK_TIMEOUT = "55P03"
STATEMENT_TIMEOUT = "57014"
NO_SCHEMA = {"3F000", "42P01", "42883"}
_BAD_VALUE = "22000"
# After a restore has replaced our tables, a prepared statement can fail with these until we reconnect.
_OUTDATED = {"XX000", "0A000"}
_DEADLINE = 10.0
_LARGEST_KEPT_BUFFER = 6 * 2**20  # more than a claim of ordinary jobs needs
_GRANT_ADVICE = (
    "; run `queueworker migrate` as a role that may, then give this one the grants in docs/operations/upgrades.md"
)


def ran_out_of_time(error: Exception) -> bool:
    """Whether the deadline ended a statement: the server's or, behind a pooler, our own."""
    return isinstance(cause := error.__cause__, StatementFailed) and cause.sqlstate in (STATEMENT_TIMEOUT, None)


class Database:
    """For one caller at a time. Each statement commits on its own, unless inside `transaction()`.

    With a `deadline` of 10 s, the server gives up on a lock after 5 s and on a statement after 9 s, and this client
    stops waiting after 10 s. None means no limit. With a `lease`, the server ends a session that is silent for so long.

    `alone=True` is for a statement that cannot be inside a transaction block, such as VACUUM or a CALL that commits.
    Behind a pooler such a statement runs with the role's settings, because there ours are set for each transaction.
    """

    def __init__(
        self,
        dsn: Dsn,
        *,
        deadline: float | None = _DEADLINE,
        lease: float | None = None,
        application_name: str = "queueworker",
    ) -> None:
        self._dsn = dsn
        self._deadline = self._usual_deadline = deadline
        self._lease = lease
        self._application_name = application_name
        self._session: Session | None = None
        self.address = describe(parse_dsn(dsn)) if isinstance(dsn, str) else "an address not yet known"

    @property
    def connected(self) -> bool:
        return self._session is not None

    @property
    def deadline(self) -> float | None:
        return self._deadline

    @property
    def pooled(self) -> bool:
        """Whether a pooler may give each transaction another server connection. Connects to find out."""
        with self.connection() as session:
            return session.pooled

    @property
    def in_transaction(self) -> bool:
        return self._session is not None and self._session.in_transaction

    def query(self, sql: str, params: Params = None, *, alone: bool = False) -> list[Row]:
        """Without parameters `sql` may be several statements, and the rows are those of the first."""
        with self.connection() as session:
            return rows(session.waiter.run(session.execute(bind(sql, params), alone), self._deadline))

    def call(self, sql: bytes, params: Sequence[bytes | None], *, alone: bool = False) -> list[RawRow]:
        """`query` for a stored function on the hot path: $1 placeholders, and text both ways with no adapters."""
        with self.connection() as session:
            result = session.waiter.run(session.execute_prepared(Statement(sql, params), alone), self._deadline)
        return self._unpack(params, result)

    async def call_async(self, sql: bytes, params: Sequence[bytes | None]) -> list[RawRow]:
        """`call` without blocking the event loop. Only for a statement that `is_warm`."""
        with self.connection() as session:
            exchange = session.execute_prepared(Statement(sql, params), alone=False)
            result = await session.waiter.run_async(exchange, self._deadline)
        return self._unpack(params, result)

    def is_warm(self, sql: bytes) -> bool:
        """Whether the running event loop can send the statement without first waiting for anything."""
        session = self._session
        return session is not None and session.is_warm(sql) and session.waiter.works_on_running_loop()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.query("BEGIN")
        try:
            yield
        except BaseException:
            self.close()  # rolls back without waiting for a server that may be gone
            raise
        self.query("COMMIT")

    @contextmanager
    def connection(self) -> Iterator[Session]:
        """The open connection, with psycopg's and the server's errors turned into ours."""
        try:
            yield self._session or self._connect()
        except (psycopg.Error, StatementFailed) as error:
            raise self._explain(error) from error
        except KeyboardInterrupt:
            if self._session:  # without a cancel, a migration would go on running and keep its locks
                with suppress(psycopg.Error):
                    self._session.connection.cancel_safe(timeout=2)
            self.close()
            raise

    def allow(self, seconds: float) -> None:
        """Stretch the deadline to at least `seconds`. A change takes a new connection, so it goes by doubling."""
        deadline = self._usual_deadline
        while deadline and deadline < seconds:
            deadline *= 2
        if deadline != self._deadline:
            self._deadline = deadline
            self.close()

    def drop_if_stale(self) -> None:
        if self._session and self._session.is_stale:
            self.close()

    def close(self) -> None:
        if self._session:
            self._session.connection.close()
            self._session = None

    def _unpack(self, params: Sequence[bytes | None], result: PGresult) -> list[RawRow]:
        """The result's rows. A worker also closes the connection after a very large message.

        libpq's buffers grow to the largest message and never shrink, and a worker needs that memory for its jobs.
        """
        found = raw_rows(result)
        if self._lease and not self.in_transaction:
            largest_row = max((sum(map(len, row)) for row in found), default=0)
            if max(largest_row, sum(map(len, filter(None, params)))) > _LARGEST_KEPT_BUFFER:
                self.close()
        return found

    def _connection_parameters(self, given: dict[str, str]) -> dict[str, Any]:
        defaults = {
            "connect_timeout": str(round(min(max(self._deadline or _DEADLINE, 2), 5))),
            "target_session_attrs": "read-write",  # after a failover, pass over the demoted server
        }
        if self._deadline is None:  # without a deadline, only keepalives notice a server that has vanished
            defaults |= {"keepalives_idle": "10", "keepalives_interval": "5", "keepalives_count": "4"}
        return defaults | given | system_authorities(given) | {"client_encoding": "UTF8"}

    def _connect(self) -> Session:
        try:
            dsn = current_dsn(self._dsn)
            given = parse_dsn(dsn)
        except InvalidSetting as error:  # a file may be half written, and a service that issues tokens may be down
            raise DatabaseUnavailable(f"cannot connect to the database: {error}") from None
        self.address = describe(given)
        name = None if "application_name" in given else self._application_name
        terms = Terms(self._deadline, self._lease, name, has_own_backend=promises_a_session(dsn))
        session = Session(psycopg.connect(autocommit=True, **self._connection_parameters(given)), terms)
        try:
            session.waiter.run(session.set_up(), self._deadline or _DEADLINE)
        except BaseException:
            session.connection.close()
            raise
        self._session = session
        return session

    def _explain(self, error: psycopg.Error | StatementFailed) -> QueueWorkerError:
        state, message = error.sqlstate, str(error)
        if isinstance(error, psycopg.Error):
            message = message.strip().partition("\n")[0]
        if isinstance(error, psycopg.DataError):  # psycopg cannot convert a value; the connection is fine
            state = _BAD_VALUE
        if not (session := self._session):
            kind = AccessDenied if is_denied(str(error)) else DatabaseUnavailable
            return kind(f"cannot connect to the database at {self.address}: {message.rpartition('failed: ')[2]}")
        if state in _OUTDATED:
            self.close()
            return DatabaseError(f"the database at {self.address} refused a statement: {message}", state)
        if state in NO_SCHEMA:
            return SchemaError(f"the database at {self.address} is not set up ({message}); run `queueworker migrate`")
        if state and not is_lost(state) and (session.is_idle or session.in_transaction):
            advice = _GRANT_ADVICE if state == "42501" else ""
            return DatabaseError(f"the database at {self.address} refused a statement: {message}{advice}", state)
        self.close()
        return DatabaseUnavailable(f"lost the connection to the database at {self.address}: {message}", state)
