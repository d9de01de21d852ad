"""What a drain asks of the database: which queues have jobs, and making time pass for them."""

from queueworker.storage.connections.database import Database


def queues_in_use(database: Database) -> list[str]:
    """The queue with the oldest ready job comes first."""
    rows = database.query(
        "SELECT queue FROM queueworker.job GROUP BY queue ORDER BY min(id) FILTER (WHERE waits_for IS NULL), queue"
    )
    return [queue for (queue,) in rows]


def next_rate_limit_opening(database: Database) -> float | None:
    """Seconds until a start stops counting against the rate limit of an unfinished job."""
    [(seconds,)] = database.query(
        """
        SELECT date_part('epoch', min(opening) - now()) FROM (
            SELECT started_at + make_interval(secs => rate_window) AS opening FROM queueworker.limit_start
            JOIN (SELECT DISTINCT limit_key, name FROM queueworker.job) AS keys USING (limit_key)
            JOIN queueworker.job_rule USING (name)
        ) AS starts WHERE opening > now()
        """
    )
    return None if seconds is None else float(seconds)


def pass_time(database: Database, seconds: float) -> None:
    """The server's clock cannot be moved forward, so every time that a waiting job depends on is moved back."""
    database.query(
        """
        WITH passed AS (SELECT make_interval(secs => %s) AS span),
        checks AS (UPDATE queueworker.limit_check SET due_at = due_at - span FROM passed),
        starts AS (
            UPDATE queueworker.limit_start SET started_at = started_at - span, expires_at = expires_at - span
            FROM passed
        )
        UPDATE queueworker.job
        SET run_at = run_at - span, created_at = created_at - span, first_started_at = first_started_at - span
        FROM passed
        """,
        (seconds,),
    )


def bring_ticks_forward(database: Database, seconds: float) -> None:
    """`pass_time` for schedules."""
    database.query("UPDATE queueworker.schedule SET next_run_at = next_run_at - make_interval(secs => %s)", (seconds,))
