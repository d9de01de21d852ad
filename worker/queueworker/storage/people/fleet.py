"""The queues and workers that exist, for people to look at."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.snapshot import one_snapshot

MOST_QUEUES = 1000
LISTED_JOBS = 20


class WorkerJob(Struct, frozen=True):
    id: int
    name: str
    seconds: float  # since its claim
    progress: float | None


class WorkerInfo(Struct, frozen=True):
    id: str
    name: str  # the pod, or host:pid
    pool: str | None
    app: str
    queues: list[str]
    concurrency: int
    started_at: datetime
    silent_for: float
    alive: bool
    restarting: bool
    memory_used: int | None
    memory_limit: int | None
    running: int  # prefetched jobs included
    jobs: list[WorkerJob]  # the first few of them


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
    {_distinct_queues("failed", "queueworker.finished_job WHERE state = 'failed'")},
    {_distinct_queues("active", "queueworker.activity WHERE true")},
    {_distinct_queues("ticking", "queueworker.schedule WHERE true")}
SELECT q FROM (
    (SELECT q FROM due LIMIT %(limit)s) UNION (SELECT q FROM timed LIMIT %(limit)s)
    UNION (SELECT q FROM failed LIMIT %(limit)s) UNION (SELECT q FROM active LIMIT %(limit)s)
    UNION SELECT unnest(queues) COLLATE "C" FROM queueworker.worker WHERE expires_at > now()
    UNION SELECT queue FROM queueworker.paused_queue
    UNION (SELECT q FROM ticking LIMIT %(limit)s)
) AS known WHERE q IS NOT NULL ORDER BY q LIMIT %(limit)s
"""

# A dead worker is of interest only while it still holds jobs.
_WORKERS = f"""
SELECT w.id, w.name, w.pool, w.app, w.queues, w.concurrency, w.started_at, date_part('epoch', now() - w.renewed_at),
       w.expires_at > now(), w.restart_requested, w.memory_used, w.memory_limit, claimed.count,
       coalesce(to_json(claimed.jobs[:{LISTED_JOBS}]), '[]')
FROM queueworker.worker w, LATERAL (
    SELECT count(*),
           array_agg(json_build_array(j.id, j.name, date_part('epoch', now() - c.claimed_at), j.progress)) AS jobs
    FROM queueworker.claim c, LATERAL (
        SELECT id, name, progress FROM queueworker.job WHERE id = ANY (c.job_ids) AND claim_id = c.id OFFSET 0
    ) AS j
    WHERE c.worker_id = w.id
) AS claimed
WHERE w.expires_at > now() OR w.id IN (SELECT worker_id FROM queueworker.claim)
ORDER BY w.pool, w.name, w.started_at
"""


def queue_names(database: Database) -> list[str]:
    with one_snapshot(database):
        return [queue for (queue,) in database.query(_QUEUES, {"limit": MOST_QUEUES})]


def workers(database: Database) -> list[WorkerInfo]:
    with one_snapshot(database):
        rows = [list(row) for row in database.query(_WORKERS)]
    for row in rows:
        row[-1] = [WorkerJob(*job) for job in row[-1]]
    return [WorkerInfo(*row) for row in rows]


def request_restart(database: Database, worker_ids: Sequence[str]) -> None:
    """Each worker looks for it every few seconds."""
    database.query(
        "UPDATE queueworker.worker SET restart_requested = true WHERE id = ANY (%s::text[])",
        (literals.array(worker_ids),),
    )
