"""Listening for hints. A payload has up to three lines: the queue, a token, and "clear" for an all-clear."""

from queueworker.rules.asking import Hint
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.session import Session


class Listener:
    """Listens on whichever connection its Database has."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._session: Session | None = None

    def listen(self) -> bool:
        """Returns whether the connection is a new one, so that hints may have been missed."""
        with self._database.connection() as session:
            if session is self._session:
                return False
        # Behind a pooler, LISTEN would stay on a server connection that goes on to other clients. That leaves polling.
        if not session.pooled:
            self._database.query("LISTEN queueworker")
        self._session = session
        return True

    @property
    def socket(self) -> int | None:
        session = self._session
        return session.pgconn.socket if session and not session.connection.closed else None

    def receive(self) -> None:
        """Read what has arrived on the idle connection. Never blocks."""
        with self._database.connection() as session:
            session.pgconn.consume_input()

    def take(self) -> list[Hint]:
        """Those that have come since the last call, also while a statement was running."""
        if not self._session or self._session.connection.closed:
            return []
        return [_parse(notify.extra.decode()) for notify in iter(self._session.pgconn.notifies, None)]


def _parse(payload: str) -> Hint:
    queue, token, last, *_ = *payload.split("\n"), "", ""
    return Hint(queue, token, all_clear=last == "clear")
