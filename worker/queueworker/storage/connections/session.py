"""One open connection, and how a statement is sent on it so that it runs with our settings.

On a direct connection the settings are made once. Behind a pooler, other clients share the server connection. So there
they are made for each transaction, in the same round trip as its first statement, and they end with it.
"""

import math
import re
from dataclasses import dataclass
from selectors import EVENT_READ
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGresult

from queueworker.storage.connections import session_settings
from queueworker.storage.connections.exchange import Exchange, StatementFailed, Waiter, replies
from queueworker.storage.connections.values import Statement

_ROUTINE = re.compile(rb"queueworker\w*\.\w+")
_BEGIN = b"BEGIN ISOLATION LEVEL READ COMMITTED"
# A worker's statements begin with this comment. Other workers read the length of its lease from pg_stat_activity.
_LEASE_MARK = b"/* queueworker lease=%ds */ "
LEASE_MARK_PATTERN = r"^/\* queueworker lease=(\d{1,9})s \*/"


@dataclass(frozen=True)
class Terms:
    """What a session is opened with, besides libpq's parameters."""

    deadline: float | None
    lease: float | None
    # This is set after connecting. PgBouncer would pass a name from the connect on to later clients that have none.
    application_name: str | None
    has_own_backend: bool  # the DSN says pool_mode=session, so a pooler can be treated as a direct connection


class Session:
    def __init__(self, connection: psycopg.Connection[Any], terms: Terms) -> None:
        self.connection = connection
        self.pgconn = connection.pgconn
        self.pgconn.nonblocking = 1
        self.waiter = Waiter(self.pgconn.socket)
        self.pooled = False
        self._terms = terms
        self._mark = b""
        self._name = {"application_name": terms.application_name} if terms.application_name else {}
        self._prepared: dict[bytes, bytes] = {}  # names by SQL
        local = session_settings.for_transaction(terms.deadline, self.pgconn.server_version) | self._name
        self._local_settings = _set_config(local, local=True)
        # SET takes no snapshot, unlike a SELECT. So the next statement can still change the isolation level.
        self._preamble = [
            b"SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
            *(f"SET LOCAL {name} = {_as_list(value)}".encode() for name, value in local.items()),
        ]

    def set_up(self) -> Exchange[None]:
        """Make our settings for the whole session, unless there is a pooler.

        A pooler gives its client an invented process id, so there the WHERE below is false and nothing is set.
        """
        terms, pgconn = self._terms, self.pgconn
        settings = session_settings.for_session(terms.deadline, pgconn.server_version, terms.lease) | self._name
        sql = _set_config(settings, local=False)
        if not terms.has_own_backend:
            sql += b" WHERE pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) %d" % pgconn.backend_pid
        pgconn.send_query(sql)
        [result] = yield from replies(self.pgconn)
        self.pooled = not result.ntuples
        if terms.lease and not self.pooled:
            self._mark = _LEASE_MARK % math.ceil(terms.lease)

    @property
    def in_transaction(self) -> bool:
        return self.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)

    @property
    def is_idle(self) -> bool:
        return self.pgconn.transaction_status == TransactionStatus.IDLE

    @property
    def is_stale(self) -> bool:
        """An idle connection has nothing to read, unless the server has closed it."""
        return not self.is_idle or self.waiter.is_ready(EVENT_READ, 0)

    def is_warm(self, sql: bytes) -> bool:
        return self.pooled or sql in self._prepared

    def execute(self, statement: Statement, alone: bool) -> Exchange[PGresult]:
        """Without values it may be several statements, and the result is that of the first."""
        if self.pooled and self.is_idle and not alone:
            return self._in_own_transaction(statement) if statement.values else self._after_preamble(statement.sql)
        return self._as_it_is(statement)

    def execute_prepared(self, statement: Statement, alone: bool) -> Exchange[PGresult]:
        if self.pooled:  # prepared statements are session state, which PgBouncer before 1.22 does not carry over
            return (yield from self.execute(statement, alone))
        if not (name := self._prepared.get(statement.sql)):
            # Named after its routine, for whoever reads the server's log. Only 63 bytes of a name count.
            routine = _ROUTINE.search(statement.sql)
            name = b"%b/%d" % (routine[0][:56] if routine else b"queueworker", len(self._prepared))
            self.pgconn.send_prepare(name, self._mark + statement.sql)
            yield from replies(self.pgconn)
            self._prepared[statement.sql] = name
        self.pgconn.send_query_prepared(name, statement.values)
        return (yield from replies(self.pgconn))[0]

    def _as_it_is(self, statement: Statement) -> Exchange[PGresult]:
        if statement.values:
            self.pgconn.send_query_params(self._mark + statement.sql, *statement[1:])
        else:
            self.pgconn.send_query(self._mark + statement.sql)
        return (yield from replies(self.pgconn))[0]

    def _in_own_transaction(self, statement: Statement) -> Exchange[PGresult]:
        pgconn = self.pgconn
        pgconn.enter_pipeline_mode()
        pgconn.send_query_params(_BEGIN, None)
        pgconn.send_query_params(self._local_settings, None)
        pgconn.send_query_params(*statement)
        pgconn.send_query_params(b"COMMIT", None)
        pgconn.pipeline_sync()
        try:
            return (yield from replies(pgconn))[2]
        except StatementFailed:
            yield from self._end_transaction(b"ROLLBACK")  # the error has made the server skip the COMMIT
            raise

    def _after_preamble(self, sql: bytes) -> Exchange[PGresult]:
        """Statements in one string are one transaction. A BEGIN among them keeps it open, with its settings."""
        if b"\\" in sql and self.pgconn.parameter_status(b"standard_conforming_strings") != b"on":
            return (yield from self._after_separate_preamble(sql))
        self.pgconn.send_query(b"; ".join([*self._preamble, sql]))
        return (yield from replies(self.pgconn))[len(self._preamble)]

    def _after_separate_preamble(self, sql: bytes) -> Exchange[PGresult]:
        """Send the settings first. One of them affects backslashes, and the server parses a whole string at once."""
        yield from self._as_it_is(Statement(b"; ".join([b"BEGIN", *self._preamble])))
        try:
            result = yield from self._as_it_is(Statement(sql))
        except StatementFailed:
            yield from self._end_transaction(b"ROLLBACK")
            raise
        yield from self._end_transaction(b"COMMIT")
        return result

    def _end_transaction(self, command: bytes) -> Exchange[None]:
        if self.in_transaction:
            yield from self._as_it_is(Statement(command))


def _set_config(settings: dict[str, str], *, local: bool) -> bytes:
    calls = (f"pg_catalog.set_config('{name}', '{value}', {local})" for name, value in settings.items())
    return f"SELECT {', '.join(calls)}".encode()


def _as_list(value: str) -> str:
    """SET would take 'a, b' for the name of one schema."""
    return ", ".join(f"'{item}'" for item in value.split(", "))
