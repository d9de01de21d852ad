"""Databases for an application's tests: making them, dropping them, and moving their jobs through time."""

import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import quote, urlencode

from queueworker.storage.connections.database import Database
from queueworker.storage.connections.dsn import parse_dsn

_DEADLINE = 60.0  # both statements can wait for a checkpoint


@contextmanager
def throwaway_database(server_dsn: str) -> Iterator[str]:
    """Yield the URL of a new, empty database on that server."""
    name = f"queueworker_test_{secrets.token_hex(6)}"
    with closing(Database(server_dsn, deadline=_DEADLINE)) as server:
        server.query(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8'", alone=True)
        try:
            yield _url(parse_dsn(server_dsn) | {"dbname": name})
        finally:
            server.drop_if_stale()
            server.query(f"DROP DATABASE {name} WITH (FORCE)", alone=True)


def _url(parameters: dict[str, str]) -> str:
    """In the form that ORMs read too. Only a socket's path, an IPv6 address or a list of hosts goes in the query."""
    rest = dict(parameters)
    name, authority = rest.pop("dbname"), ""
    if "user" in rest:
        authority = ":".join(quote(rest.pop(key), safe="") for key in ("user", "password") if key in rest) + "@"
    if "host" in rest and not set(rest["host"]) & set("/:,@"):
        authority += ":".join(rest.pop(key) for key in ("host", "port") if key in rest)
    return f"postgresql://{authority}/{name}?{urlencode(rest, quote_via=quote)}".removesuffix("?")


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
