"""The queues and workers that exist, for people to look at."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct, structs

from queueworker.rules.health import WorkerStatus, worker_status
from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.snapshot import one_snapshot

MOST_QUEUES = 1000
LISTED_JOBS = 20
LISTED_LOST = 50


class WorkerJob(Struct, frozen=True):
    id: int
    name: str
    seconds: float  # since its claim
    progress: float | None


class WorkerInfo(Struct, frozen=True):
    """A worker that is alive or was lost lately. Memory is in bytes."""

    id: str
    name: str  # the pod, or host:pid
    pool: str | None
    app: str
    queues: list[str]
    concurrency: int
    started_at: datetime
    silent_for: float  # seconds since it renewed its lease
    alive: bool
    restarting: bool
    memory_used: int | None
    memory_limit: int | None
    running: int  # prefetched jobs included
    jobs: list[WorkerJob]  # the first few of them
    stopping: bool  # it takes no more jobs, and finishes those that it has
    shutdown_timeout: float | None  # how many seconds those jobs get
    status: WorkerStatus = "idle"


def _distinct_queues(label: str, rows: str) -> str:
    """No table lists the queues, so this hops from one to the next along an index."""
    return f"""{label} (q) AS (
        SELECT min(queue) FROM {rows}
        UNION ALL
        SELECT (SELECT min(queue) FROM {rows} AND queue > q) FROM {label} WHERE q IS NOT NULL
    )"""


_QUEUES = f"""
WITH RECURSIVE
    {_distinct_queues("due", "queueworker.job WHERE waits_for IS NULL")},
    {_distinct_queues("timed", "queueworker.job WHERE waits_for = 'time'")},
    {_distinct_queues("dependent", "queueworker.job WHERE nullif(waits_for, 'time') <> 'limit'")},
    {_distinct_queues("failed", "queueworker.finished_job WHERE state = 'failed'")},
    {_distinct_queues("active", "queueworker.activity WHERE true")},
    {_distinct_queues("ticking", "queueworker.schedule WHERE true")}
SELECT q FROM (
    (SELECT q FROM due LIMIT %(limit)s) UNION (SELECT q FROM timed LIMIT %(limit)s)
    UNION (SELECT q FROM failed LIMIT %(limit)s) UNION (SELECT q FROM active LIMIT %(limit)s)
    UNION SELECT unnest(queues) COLLATE "C" FROM queueworker.worker WHERE expires_at > now()
    UNION SELECT queue FROM queueworker.paused_queue
    UNION (SELECT q FROM dependent LIMIT %(limit)s)
    UNION (SELECT queue FROM queueworker.job WHERE waits_for = 'limit' ORDER BY limit_key LIMIT 10000)
    UNION (SELECT q FROM ticking LIMIT %(limit)s)
) AS known WHERE q IS NOT NULL ORDER BY q LIMIT %(limit)s
"""

# A worker that stopped cleanly has no row, or has expires_at = renewed_at. The LIMIT is for pods that keep crashing.
_LATELY_LOST = f"""
SELECT id FROM queueworker.worker
WHERE expires_at BETWEEN now() - interval '1 hour' AND now() AND expires_at > renewed_at
ORDER BY expires_at DESC LIMIT {LISTED_LOST}
"""
_WORKERS = f"""
SELECT w.id, w.name, w.pool, w.app, w.queues, w.concurrency, w.started_at, date_part('epoch', now() - w.renewed_at),
       w.expires_at > now(), w.restart_requested, w.memory_used, w.memory_limit, claimed.count,
       coalesce(to_json(claimed.jobs[:{LISTED_JOBS}]), '[]'), w.stopping OR w.restart_requested, w.shutdown_timeout,
       date_part('epoch', w.expires_at - w.renewed_at)
FROM queueworker.worker w, LATERAL (
    SELECT count(*),
           array_agg(json_build_object(
               'id', j.id, 'name', j.name, 'seconds', date_part('epoch', now() - c.claimed_at), 'progress', j.progress
           )) AS jobs
    FROM queueworker.claim c, LATERAL (
        SELECT id, name, progress FROM queueworker.job WHERE id = ANY (c.job_ids) AND claim_id = c.id OFFSET 0
    ) AS j
    WHERE c.worker_id = w.id
) AS claimed
WHERE w.expires_at > now() OR w.id IN (SELECT worker_id FROM queueworker.claim) OR w.id IN ({_LATELY_LOST})
ORDER BY w.pool, w.name, w.started_at
"""


def queue_names(database: Database) -> list[str]:
    with one_snapshot(database):
        return [queue for (queue,) in database.query(_QUEUES, {"limit": MOST_QUEUES})]


def workers(database: Database) -> list[WorkerInfo]:
    with one_snapshot(database):
        return [_worker(*row) for row in database.query(_WORKERS)]


def _worker(*row: Any) -> WorkerInfo:
    *fields, lease = row
    worker = WorkerInfo(*fields)
    status = worker_status(
        silent_for=worker.silent_for,
        lease=lease,
        restarting=worker.restarting,
        stopping=worker.stopping,
        running=worker.running,
    )
    return structs.replace(worker, jobs=msgspec.convert(worker.jobs, list[WorkerJob]), status=status)


def workers_by_queue(database: Database) -> tuple[Counter[str], Counter[str]]:
    """How many live workers take jobs from each queue, and how many are stopping."""
    rows = database.query(
        "SELECT unnest(queues), stopping OR restart_requested FROM queueworker.worker WHERE expires_at > now()"
    )
    return Counter(q for q, stopping in rows if not stopping), Counter(q for q, stopping in rows if stopping)


def request_restart(database: Database, worker_ids: Sequence[str]) -> None:
    """Sets a flag, which each worker checks every few seconds."""
    database.query(
        "UPDATE queueworker.worker SET restart_requested = true WHERE id = ANY (%s::text[])",
        (literals.array(worker_ids),),
    )
