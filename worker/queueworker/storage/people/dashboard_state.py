"""What the dashboard's replicas share: the forms that have been sent, and the sessions that have been signed out."""

from queueworker.storage.connections.database import Row
from queueworker.storage.connections.pool import Pool


class DashboardState:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def reserve_form(self, token: str) -> bool:
        """True for the first caller only, who then makes the change and calls `answer_form`."""
        self._query("DELETE FROM queueworker.sent_form WHERE sent_at < now() - interval '7 days'")
        insert = "INSERT INTO queueworker.sent_form (token) VALUES (%s) ON CONFLICT DO NOTHING RETURNING true"
        return bool(self._query(insert, token))

    def answer_form(self, token: str, answer: str) -> None:
        self._query("UPDATE queueworker.sent_form SET answer = %s, ended_at = now() WHERE token = %s", answer, token)

    def form_answer(self, token: str) -> tuple[str, float] | None:
        """The answer and its age in seconds, or None until the form has been answered."""
        rows = self._query(
            "SELECT answer, extract(epoch FROM now() - ended_at)::float FROM queueworker.sent_form "
            "WHERE token = %s AND answer IS NOT NULL",
            token,
        )
        return (rows[0][0], rows[0][1]) if rows else None

    def end_session(self, session_id: str, expiry: int) -> None:
        # Rows stay a day longer than their cookies, in case the dashboard's clock is behind the database's.
        self._query("DELETE FROM queueworker.ended_session WHERE expires_at < now() - interval '1 day'")
        self._query(
            "INSERT INTO queueworker.ended_session (id, expires_at) VALUES (%s, to_timestamp(%s)) "
            "ON CONFLICT DO NOTHING",
            session_id,
            expiry,
        )

    def has_ended(self, session_id: str) -> bool:
        return bool(self._query("SELECT true FROM queueworker.ended_session WHERE id = %s", session_id))

    def _query(self, sql: str, *params: object) -> list[Row]:
        with self._pool.database() as database:
            return database.query(sql, params)
