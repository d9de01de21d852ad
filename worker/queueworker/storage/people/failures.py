"""Summaries of failed jobs."""

from dataclasses import dataclass
from datetime import datetime

from queueworker.storage.connections.database import Database
from queueworker.storage.connections.snapshot import one_snapshot
from queueworker.storage.people.selection import ERROR_SUMMARY, ERROR_TYPE, MATCHES_SEARCH

GROUPED = 20_000
MOST_GROUPS = 200


@dataclass(frozen=True)
class FailureGroup:
    """Failed jobs of one name with one cause."""

    name: str
    reason: str
    error_type: str | None  # the exception's class
    count: int
    first_at: datetime
    last_at: datetime
    last_id: int  # of the job that failed last
    last_error: str


@dataclass(frozen=True)
class Failures:
    """Failed jobs, grouped by name and cause."""

    groups: list[FailureGroup]  # the one with the latest failure first
    partial: bool  # there are more failed jobs than were looked at, or more groups than these


def failures(database: Database, queue: str | None, pattern: str | None) -> Failures:
    """Groups the newest 20,000 failed jobs, of one queue or of all."""
    # The two orders differ so that each can use its index.
    newest = "FROM queueworker.finished_job WHERE state = 'failed' " + (
        "AND queue = %(queue)s ORDER BY finished_at DESC" if queue else "ORDER BY id DESC"
    )
    params = {"queue": queue, "pattern": pattern}
    with one_snapshot(database):
        rows = database.query(
            f"""
            SELECT *, (SELECT {ERROR_SUMMARY} FROM queueworker.finished_job WHERE id = last_id)
            FROM (
                SELECT name, failure_reason, {ERROR_TYPE}, count(*), min(finished_at), max(finished_at) AS last_at,
                       -- Arrays compare by their first element, so this is the id that goes with last_at.
                       (max(ARRAY[(date_part('epoch', finished_at) * 1e6)::bigint, id]))[2] AS last_id
                FROM (SELECT * {newest} LIMIT {GROUPED}) AS newest
                WHERE {MATCHES_SEARCH}
                GROUP BY 1, 2, 3
            ) AS groups
            ORDER BY last_at DESC LIMIT {MOST_GROUPS + 1}
            """,
            params,
        )
        older = database.query(f"SELECT {newest} OFFSET {GROUPED} LIMIT 1", params)
    return Failures([FailureGroup(*row) for row in rows[:MOST_GROUPS]], bool(older or rows[MOST_GROUPS:]))
