"""Looking for the usual reasons why jobs do not run, or run slowly."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from queueworker.control.fleet import Fleet, QueueInfo
from queueworker.control.formats import format_age
from queueworker.control.notices import no_worker
from queueworker.errors import AccessDenied, DatabaseError, SchemaError
from queueworker.rules.health import STARTUP
from queueworker.rules.job import Limit
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.pool import Pool
from queueworker.storage.figures.server import server_stats
from queueworker.storage.people import health
from queueworker.storage.people.fleet import WorkerInfo
from queueworker.storage.schema import migrate
from queueworker.storage.workers import unknown
from queueworker.units import counted, format_duration

Level = Literal["ok", "warning", "problem"]

# A busy queue has thousands of dead rows between two vacuums, which does no harm.
_MANY_DEAD_ROWS = 100_000


@dataclass(frozen=True)
class Finding:
    """The result of a check. A `problem` keeps jobs from running, and a `warning` may do so later."""

    check: str
    level: Level
    summary: str
    remedy: str | None = None  # None if the level is `ok`


def examine(pool: Pool, snapshot_age: float) -> Iterator[Finding]:
    """Runs every check, but stops early if the database cannot be reached or its schema does not fit."""
    call, fleet = pool.call, Fleet(pool)
    try:
        session = call(health.session)
    except DatabaseError as error:
        remedy = (
            "Correct the user, password or database name in the connection string."
            if isinstance(error, AccessDenied)
            else "Check the host and port in the connection string, and that the server is up and accepts writes."
        )
        yield Finding("connection", "problem", str(error), remedy)
        return
    yield Finding("connection", "ok", f"PostgreSQL {session.version} at {session.address}")
    try:
        call(migrate.check_schema)
    except (SchemaError, DatabaseError) as error:
        summary, _, advice = str(error).rpartition("; ")
        remedy = f"{advice[0].upper()}{advice[1:]}." if summary else "Run `queueworker migrate`."
        yield Finding("schema", "problem", summary or advice, remedy)
        return
    yield Finding("schema", "ok", f"fits this code, which is written for version {migrate.VERSION}")
    yield _pooler(session)
    yield call(_connections)
    unseen = "" if session.sees_all_transactions else " (those of other roles are hidden without pg_read_all_stats)"
    yield from _or_ok(
        "snapshots",
        _snapshots(call(health.old_transactions, snapshot_age)),
        f"no transaction older than {format_age(snapshot_age)}{unseen}",
    )
    yield from _or_ok("bloat", _bloat(call(health.tables)), "vacuum is keeping up")
    workers = fleet.workers()
    alive = sum(worker.alive for worker in workers)
    yield from _or_ok("workers", _lost_workers(workers), f"{alive:,} alive, and no job is held by a dead one")
    yield from _or_ok("claims", _orphans(call(health.orphans)), "every running job belongs to a claim")
    yield from _or_ok("queues", _stalled_queues(fleet.queues()), "every queue with waiting jobs has a worker")
    yield from _or_ok("names", _unknown_names(pool), "no worker is passing over jobs that it does not know")
    yield from _or_ok("limits", _split_groups(call(health.grouped_limits)), "the jobs of each limit_group agree")


def _or_ok(check: str, findings: Iterator[Finding], summary: str) -> list[Finding]:
    return list(findings) or [Finding(check, "ok", summary)]


def _pooler(session: health.Session) -> Finding:
    if not session.pooled:
        return Finding("pooler", "ok", "none; idle workers are woken at once")
    return Finding(
        "pooler",
        "warning",
        "a pooler is in between; in transaction mode, idle workers poll, and take up to 0.2 s to see a job",
        "If that delay matters, give workers the server's own address. Each needs two connections.",
    )


def _connections(database: Database) -> Finding:
    server = server_stats(database)
    summary = f"{server.connections} of {server.max_connections} in use"
    if server.connections < 0.9 * server.max_connections:
        return Finding("connections", "ok", summary)
    return Finding("connections", "warning", summary, "Raise max_connections, or connect through PgBouncer.")


def _snapshots(transactions: Sequence[health.OpenTransaction]) -> Iterator[Finding]:
    for old in transactions:
        yield Finding(
            "snapshots",
            "warning",
            f"process {old.pid} ({old.application or 'unnamed'}, {old.state}) has had a transaction open for "
            f"{format_age(old.seconds)}, so dead rows pile up and claims slow down",
            f"Have it commit, or end it: SELECT pg_terminate_backend({old.pid})",
        )


def _bloat(tables: Sequence[health.TableHealth]) -> Iterator[Finding]:
    if not any(table.autovacuum for table in tables):
        yield Finding("bloat", "warning", "autovacuum is off", "Set autovacuum = on in the server's configuration.")
    elif off := [f"queueworker.{table.name}" for table in tables if not table.autovacuum]:
        remedy = "; ".join(f"ALTER TABLE {name} RESET (autovacuum_enabled)" for name in off)
        yield Finding("bloat", "warning", f"autovacuum is off for {', '.join(off)}", remedy)
    for table in tables:
        if table.dead_rows > max(_MANY_DEAD_ROWS, table.live_rows):
            yield Finding(
                "bloat",
                "warning",
                f"queueworker.{table.name} has about {table.dead_rows:,} dead rows and {table.live_rows:,} live ones",
                f"End any old transaction, drop unused replication slots, then: VACUUM queueworker.{table.name}",
            )


def _lost_workers(workers: Sequence[WorkerInfo]) -> Iterator[Finding]:
    for worker in workers:
        if not worker.alive and worker.running:
            held = counted(worker.running, "job")
            yield Finding(
                "workers",
                "warning",
                f"{worker.name} has been silent for {format_age(worker.silent_for)} and holds {held}",
                "Keep a worker running: it rescues them once it has been connected for a whole lease.",
            )


def _orphans(ids: Sequence[int]) -> Iterator[Finding]:
    if ids:
        yield Finding(
            "claims",
            "problem",
            f"no claim holds {counted(len(ids), 'running job')}, such as {ids[0]}, so no worker will report on them",
            "Keep a worker running: its sweep returns them to their queues.",
        )


def _stalled_queues(queues: Sequence[QueueInfo]) -> Iterator[Finding]:
    for queue in queues:
        waiting = f"{'about ' if queue.is_estimate(queue.waiting) else ''}{counted(queue.waiting, 'job')} waiting"
        if queue.paused:
            summary = f"{queue.name} is paused, with {waiting}"
            yield Finding("queues", "warning", summary, f"queueworker queues resume {queue.name}")
        elif queue.status == "no_worker":
            level: Level = "problem" if queue.waiting and queue.oldest_wait > STARTUP else "warning"
            remedy = f"Start a worker with --queues {queue.name}, or add it to a pool."
            yield Finding("queues", level, no_worker(queue), remedy)


def _split_groups(limits: Mapping[str, Limit]) -> Iterator[Finding]:
    """Finds jobs of one limit_group with different limits. Within one app, that is already refused at import."""
    first_of_group: dict[str | None, str] = {}
    for name, limit in limits.items():
        first = first_of_group.setdefault(limit.limit_group, name)
        if limit.disagrees_with(limits[first]):
            yield Finding(
                "limits",
                "warning",
                f"in the limit_group {limit.limit_group!r}, {first} has {_as_options(limits[first])} "
                f"and {name} has {_as_options(limit)}, so the group can exceed the lower limit",
                "Give them the same concurrency_limit, rate_limit and limit_by.",
            )


def _as_options(limit: Limit) -> str:
    options = {
        "concurrency_limit": limit.concurrency,
        "rate_limit": limit.rate_window and f"{limit.rate_count}/{format_duration(limit.rate_window)}",
        "limit_by": tuple(limit.key_args),
    }
    return ", ".join(f"{option}={value!r}" for option, value in options.items() if value)


def _unknown_names(pool: Pool) -> Iterator[Finding]:
    for queue, known in sorted(pool.call(health.known_names).items()):
        for found in sorted(pool.call(unknown.survey, [queue], known)):
            name, count = found.name, found.count
            yield Finding(
                "names",
                "problem",
                f"no worker of {queue} knows {name}, the name of at least {counted(count, 'job')} waiting there",
                f"Deploy code that defines it, or: queueworker jobs cancel --queue {queue} --name {shlex.quote(name)}",
            )
