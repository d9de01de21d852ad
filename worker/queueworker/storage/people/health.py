"""What the server's catalogs say about things that slow a queue down or stop it."""

from dataclasses import dataclass

import msgspec

from queueworker.rules.job import Limit
from queueworker.storage.connections.database import Database
from queueworker.storage.figures.server import HOLDS_SNAPSHOT


@dataclass(frozen=True)
class Session:
    address: str
    version: str
    pooled: bool
    sees_all_transactions: bool


@dataclass(frozen=True)
class OpenTransaction:
    pid: int
    application: str
    state: str
    seconds: float


@dataclass(frozen=True)
class TableHealth:
    name: str
    live_rows: int
    dead_rows: int
    autovacuum: bool


def session(database: Database) -> Session:
    [(version, sees_all)] = database.query(
        "SELECT split_part(current_setting('server_version'), ' ', 1), pg_has_role('pg_read_all_stats', 'USAGE')"
    )
    return Session(database.address, version, database.pooled, sees_all)


def old_transactions(database: Database, seconds: float) -> list[OpenTransaction]:
    """The oldest few that keep dead rows from being removed."""
    rows = database.query(
        f"""
        SELECT pid, application_name, state, date_part('epoch', now() - xact_start) FROM pg_stat_activity
        WHERE {HOLDS_SNAPSHOT} AND xact_start < now() - make_interval(secs => %s)
        ORDER BY xact_start LIMIT 5
        """,
        (seconds,),
    )
    return [OpenTransaction(*row) for row in rows]


def tables(database: Database) -> list[TableHealth]:
    rows = database.query(
        """
        SELECT s.relname, n_live_tup, n_dead_tup, current_setting('autovacuum')::boolean AND coalesce(
            (SELECT option_value::boolean FROM pg_options_to_table(reloptions)
             WHERE option_name = 'autovacuum_enabled'), true)
        FROM pg_stat_user_tables s JOIN pg_class c ON c.oid = s.relid
        WHERE schemaname = 'queueworker' ORDER BY s.relname
        """
    )
    return [TableHealth(*row) for row in rows]


def orphans(database: Database) -> list[int]:
    """Running jobs that no claim holds, which nobody would finish. It reads the whole table."""
    rows = database.query(
        """
        SELECT id FROM queueworker.job j
        WHERE claim_id IS NOT NULL AND NOT EXISTS (SELECT FROM queueworker.claim c WHERE c.id = j.claim_id)
        """
    )
    return sorted(job_id for (job_id,) in rows)


def grouped_limits(database: Database) -> dict[str, Limit]:
    """The limit that holds for each job name which is in a limit_group, and which a live worker knows."""
    rows = database.query(
        """
        SELECT name, to_json(r) FROM queueworker.job_rule r
        WHERE limit_group IS NOT NULL
          AND EXISTS (SELECT FROM queueworker.worker WHERE expires_at > now() AND policies ? r.name)
        ORDER BY name
        """
    )
    return {name: msgspec.convert(rule, Limit) for name, rule in rows}


def known_names(database: Database) -> dict[str, list[str]]:
    """For each queue with a live worker, the job names that at least one of its workers can run."""
    rows = database.query(
        """
        SELECT queue, array_remove(array_agg(DISTINCT job_name), NULL)
        FROM queueworker.worker CROSS JOIN unnest(queues) AS queue
        LEFT JOIN jsonb_object_keys(policies) AS job_name ON true
        WHERE expires_at > now() GROUP BY queue
        """
    )
    return dict(rows)
