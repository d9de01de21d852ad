"""Settling jobs whose worker cannot report on them. The routines are in recovery.sql.

Each function reads, decides in Python, and then writes with one statement, which changes only jobs that still bear
their claim. So no lock is held meanwhile, and two workers may safely settle the same jobs.
"""

import logging
from collections.abc import Callable, Mapping, Sequence

import msgspec

from queueworker.errors import DatabaseError, DatabaseUnavailable
from queueworker.rules.job import ClaimedJob, Outcome, Policy, Run
from queueworker.rules.transitions import Transition, decide
from queueworker.storage.connections import literals
from queueworker.storage.connections.database import DEADLOCK, LOCK_TIMEOUT, Database
from queueworker.storage.schema.sources import resolve

Settled = list[tuple[ClaimedJob, Transition]]

SWEPT_PAGES = 1000

log = logging.getLogger("queueworker")

_decode_policies = msgspec.json.Decoder(dict[str, Policy]).decode

# For a claim whose worker has no row, the job options are those of the newest worker that knows each name.
_LOST_WORKERS = """
SELECT w.name, c.ids, coalesce(w.policies, (
    SELECT jsonb_object_agg(key, value ORDER BY started_at) FROM queueworker.worker, jsonb_each(policies)
), '{}')::text
FROM (SELECT worker_id, array_agg(id) AS ids FROM queueworker.claim GROUP BY worker_id) AS c
JOIN queueworker.worker me ON me.id = %s AND now() - me.renewed_at < me.expires_at - now()
LEFT JOIN queueworker.worker w ON w.id = c.worker_id
WHERE c.worker_id <> me.id
  AND (w.id IS NULL OR (w.expires_at < now() AND w.expires_at - w.renewed_at <= me.renewed_at - me.steady_since))
"""
_ADOPT_ORPHANS = resolve("SELECT routine.adopt_orphans(%s, %s)")
_CLAIMED_JOBS = resolve("SELECT routine.claimed_jobs(%(claims)s), routine.locked_jobs(%(claims)s)")
_SETTLE = resolve("SELECT routine.settle_claims(%s, %s)")


def adopt_orphans(database: Database, worker_id: str) -> None:
    """Look through a part of the table for running jobs that no claim holds, and leave them to the next rescue."""
    database.query(_ADOPT_ORPHANS, (worker_id, SWEPT_PAGES))


def rescue(database: Database, rescuer_id: str) -> Settled:
    """Settle the jobs of workers whose lease has run out.

    After an outage of the database, every lease has run out. So to rescue from a lease of 30 s, the rescuer must have
    renewed its own without a gap for the last 30 s. By then a live worker has had its chance to renew too.
    """
    settled = []
    for name, claims, policies in database.query(_LOST_WORKERS, (rescuer_id,)):
        why = (
            f"Worker {name} stopped renewing its lease while it held this job." if name else "No worker held this job."
        )
        settled += settle_claims(database, claims, _decode_policies(policies), Run(Outcome.WORKER_LOST, why))
    return settled


def settle_claims(database: Database, claims: Sequence[int], policies: Mapping[str, Policy], run: Run) -> Settled:
    """End the run of every job that is still under these claims, in the same way.

    A job that is locked, or whose ending the database rejects, stays under its claim for the next try.
    """
    [(jobs, locked)] = database.query(_CLAIMED_JOBS, {"claims": literals.array(claims)})
    passed_over = set(locked)
    free = [job for job in msgspec.json.decode(jobs, type=list[ClaimedJob]) if job.id not in passed_over]
    return _settle(database, claims, decide_all(free, policies, lambda _: run))


def _settle(database: Database, claims: Sequence[int], decided: Settled) -> Settled:
    try:
        [(ids,)] = database.query(_SETTLE, (transitions_of(decided), literals.array(claims)))
    except DatabaseError as error:
        if isinstance(error, DatabaseUnavailable) or not decided:
            raise
        if error.sqlstate in (LOCK_TIMEOUT, DEADLOCK):  # each half could wait as long again
            return []
        if middle := len(decided) // 2:
            return _settle(database, claims, decided[:middle]) + _settle(database, claims, decided[middle:])
        log.error("its run cannot be recorded: %s; will keep trying", error, extra={"job_id": decided[0][0].id})
        return []
    return only(decided, ids)


def decide_all(jobs: Sequence[ClaimedJob], policies: Mapping[str, Policy], run_of: Callable[[int], Run]) -> Settled:
    return [(job, decide(job, run_of(job.id), policies.get(job.name, Policy()))) for job in jobs]


def transitions_of(decided: Settled) -> str:
    return literals.json([transition for _, transition in decided])


def only(decided: Settled, ids: Sequence[int]) -> Settled:
    applied = set(ids)
    return [(job, transition) for job, transition in decided if job.id in applied]
