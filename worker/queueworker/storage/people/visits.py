"""The dashboard's forms that have been sent, and its sessions that have been ended."""

from queueworker.storage.connections.database import Database


def claim_form(database: Database, token: str) -> bool:
    """True for the first caller only."""
    database.query("DELETE FROM queueworker.sent_form WHERE sent_at < now() - interval '7 days'")
    claim = "INSERT INTO queueworker.sent_form (token) VALUES (%s) ON CONFLICT DO NOTHING RETURNING true"
    return bool(database.query(claim, (token,)))


def answer_form(database: Database, token: str, answer: str) -> None:
    database.query("UPDATE queueworker.sent_form SET answer = %s, ended_at = now() WHERE token = %s", (answer, token))


def form_answer(database: Database, token: str) -> tuple[str, float] | None:
    """With its age in seconds."""
    rows = database.query(
        "SELECT answer, extract(epoch FROM now() - ended_at)::float FROM queueworker.sent_form "
        "WHERE token = %s AND answer IS NOT NULL",
        (token,),
    )
    return (rows[0][0], rows[0][1]) if rows else None


def end_session(database: Database, session_id: str, expiry: int) -> None:
    # A day late, because the dashboard's clock decides when a cookie has expired.
    database.query("DELETE FROM queueworker.ended_session WHERE expires_at < now() - interval '1 day'")
    database.query(
        "INSERT INTO queueworker.ended_session (id, expires_at) VALUES (%s, to_timestamp(%s)) ON CONFLICT DO NOTHING",
        (session_id, expiry),
    )


def has_ended(database: Database, session_id: str) -> bool:
    return bool(database.query("SELECT true FROM queueworker.ended_session WHERE id = %s", (session_id,)))
