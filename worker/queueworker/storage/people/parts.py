"""Reading pipelines. A part is a job or a batch: 7 means job 7, and -7 means batch 7, as in routines/02_parts.sql."""

from collections.abc import Collection, Sequence
from typing import Literal

from msgspec import Struct

from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database


class Link(Struct, frozen=True):
    """A part's place in its pipeline: its neighbours in its chain, and the batch that the chain belongs to."""

    part: int
    previous: int | None
    next: int | None
    batch_id: int | None
    occasion: str | None  # such as "on_success", if it is a completion job of that batch


Followers = Literal["dependent", "cancelled"]

_JOB_LINK = "id, nullif(after_id, -batch_id), next_id, batch_id, occasion"
_BATCH_LINK = "-id, nullif(after_id, -parent_id), next_id, parent_id, occasion"
_COLUMNS = "(part, previous, next, batch_id, occasion)"
# Two kinds of job depend on an earlier step: those that still wait for it, and those that its failure has cancelled.
_FOLLOWERS: dict[Followers, str] = {
    "dependent": "queueworker.job WHERE after_id IS NOT NULL AND coalesce(waits_for, '') IN ('predecessor', 'batch')",
    "cancelled": "queueworker.finished_job WHERE state || '' = 'cancelled' "
    "AND coalesce(cancelled_by, '') IN ('failed_step', 'cancelled_step')",
}


def _link_of(part: str) -> str:
    return f"""(
        SELECT {_JOB_LINK} FROM queueworker.job WHERE id = {part}
        UNION ALL SELECT {_JOB_LINK} FROM queueworker.finished_job WHERE id = {part}
        UNION ALL SELECT {_BATCH_LINK} FROM queueworker.batch WHERE id = -{part}
    ) AS link {_COLUMNS}"""


_CHAIN = f"""
WITH RECURSIVE steps AS (
    SELECT 0 AS place, link.* FROM {_link_of("%(part)s::bigint")}
    UNION ALL
    SELECT place + way, link.*
    FROM steps, LATERAL (VALUES (-1, steps.previous), (1, steps.next)) AS neighbour (way, id),
         LATERAL {_link_of("neighbour.id")}
    WHERE place * way BETWEEN 0 AND %(reach)s - 1
)
SELECT part, previous, next, batch_id, occasion FROM steps ORDER BY place
"""


def chain_around(database: Database, part: int, reach: int) -> list[Link]:
    """The part, and up to `reach` steps on each side of it. Empty if it is gone."""
    return [Link(*row) for row in database.query(_CHAIN, {"part": part, "reach": reach})]


def sample_members(database: Database, batch_id: int, limit: int) -> list[int]:
    """A few members that are worth showing, each as one of its parts: failed ones, unfinished ones, then the first."""
    rows = database.query(
        """
        (SELECT id FROM (
            SELECT id, state, occasion FROM queueworker.finished_job
            WHERE batch_id = %(batch)s AND state <> 'succeeded' AND cancelled_by IS NULL LIMIT 100
         ) AS unsuccessful WHERE state = 'failed' AND occasion IS NULL LIMIT %(limit)s)
        UNION ALL
        (SELECT -id FROM queueworker.batch
         WHERE parent_id = %(batch)s AND outcome = 'failed' AND occasion IS NULL LIMIT %(limit)s)
        UNION ALL
        (SELECT id FROM queueworker.job WHERE batch_id = %(batch)s AND occasion IS NULL LIMIT %(limit)s)
        UNION ALL
        (SELECT unnest(parts[:%(limit)s]) FROM (
            SELECT parts FROM queueworker.member_list WHERE batch_id = %(batch)s ORDER BY number LIMIT %(limit)s
        ) AS lists)
        """,
        {"batch": batch_id, "limit": limit},
    )
    return [part for (part,) in rows]


def completions(database: Database, batch_ids: Collection[int]) -> list[tuple[int, str, int]]:
    """For each completion of these batches: the batch's id, the occasion, and the first part that runs then."""
    return database.query(
        """
        SELECT id, key, value::bigint FROM queueworker.batch, jsonb_each_text(completions)
        WHERE id = ANY (%s::bigint[])
        """,
        (literals.array(list(batch_ids)),),
    )


def saved_steps(database: Database, job_ids: Collection[int], limit: int) -> dict[int, tuple[int, list[str]]]:
    """By job: how many checkpoints it has, and the names of the latest, oldest first."""
    rows = database.query(
        """
        SELECT job_id, count(*), (array_agg(name ORDER BY saved_at DESC, number DESC))[:%s]
        FROM queueworker.checkpoint WHERE job_id = ANY (%s::bigint[]) GROUP BY job_id
        """,
        (limit, literals.array(list(job_ids))),
    )
    return {job_id: (count, names[::-1]) for job_id, count, names in rows}


def linked_jobs(database: Database, job_ids: Collection[int], *, finished: bool) -> list[tuple[Link, str | None]]:
    """Those of these jobs that have a next step or are in a batch, each with its state if it has finished."""
    table, state = ("finished_job", "state") if finished else ("job", "NULL::text")
    rows = database.query(
        f"""
        SELECT {_JOB_LINK}, {state} FROM queueworker.{table}
        WHERE id = ANY (%s::bigint[]) AND num_nonnulls(next_id, batch_id) > 0
        """,
        (literals.array(list(job_ids)),),
    )
    return [(Link(*row[:-1]), row[-1]) for row in rows]


def following_steps(database: Database, job_ids: Collection[int], kind: Followers, limit: int) -> list[Link]:
    """Starting at these jobs, go along their chains for as long as the steps are of this `kind`."""
    rows = database.query(
        f"""
        WITH RECURSIVE later {_COLUMNS} AS (
            SELECT {_JOB_LINK} FROM {_FOLLOWERS[kind]} AND id = ANY (%s::bigint[])
            UNION
            SELECT step.* FROM later, LATERAL (
                SELECT {_JOB_LINK} FROM {_FOLLOWERS[kind]} AND id = later.next OFFSET 0
            ) AS step
        )
        SELECT * FROM later LIMIT %s
        """,
        (literals.array(list(job_ids)), limit),
    )
    return [Link(*row) for row in rows]


def batch_links(database: Database, batch_ids: Collection[int]) -> list[Link]:
    sql = f"SELECT {_BATCH_LINK} FROM queueworker.batch WHERE id = ANY (%s::bigint[])"
    return [Link(*row) for row in database.query(sql, (literals.array(list(batch_ids)),))]


def excess_failures(database: Database, batch_ids: Collection[int]) -> dict[int, int]:
    """For those of these batches that failures have stopped: by how many they exceed `allowed_failures`."""
    sql = """
        SELECT id, failed - allowed_failures FROM queueworker.batch
        WHERE id = ANY (%s::bigint[]) AND cancelled_by = 'allowed_failures' AND allowed_failures IS NOT NULL
    """
    return dict(database.query(sql, (literals.array(list(batch_ids)),)))


def jobs_within(database: Database, batch_ids: Collection[int], causes: Collection[str], limit: int) -> list[int]:
    """The jobs in these batches, at any depth, that were cancelled for `causes`. With no causes, the dependent jobs."""
    jobs = _FOLLOWERS["dependent"]
    if causes:
        jobs = "queueworker.finished_job WHERE state <> 'succeeded' AND cancelled_by = ANY (%(causes)s::text[])"
    rows = database.query(
        f"""
        WITH RECURSIVE nested (batch) AS (
            SELECT unnest(%(batches)s::bigint[])
            UNION
            SELECT id FROM nested, LATERAL (SELECT id FROM queueworker.batch WHERE parent_id = batch OFFSET 0) AS child
        )
        SELECT id FROM nested, LATERAL (SELECT id FROM {jobs} AND batch_id = batch OFFSET 0) AS jobs LIMIT %(limit)s
        """,
        {"batches": literals.array(list(batch_ids)), "causes": literals.array(list(causes)), "limit": limit},
    )
    return [job_id for (job_id,) in rows]


def kept_out_by_twins(database: Database, job_ids: Sequence[int]) -> list[int]:
    """The members that a retry of these jobs could not bring back, because another job had their unique key."""
    rows = database.query(
        """
        WITH pipelines (pipeline) AS (
            SELECT coalesce(pipeline_id, batch_id) FROM queueworker.job WHERE id = ANY (%(ids)s::bigint[])
            UNION
            SELECT coalesce(pipeline_id, batch_id) FROM queueworker.finished_job WHERE id = ANY (%(ids)s::bigint[])
        )
        SELECT id FROM pipelines, LATERAL (
            SELECT pipeline UNION SELECT id FROM queueworker.batch WHERE pipeline_id = pipeline
        ) AS batches (batch), LATERAL (
            SELECT id FROM queueworker.finished_job
            WHERE batch_id = batch AND state <> 'succeeded' AND cancelled_by IS NULL
              AND error = 'Another job had its unique key when its batch was retried.' OFFSET 0
        ) AS members
        """,
        {"ids": literals.array(job_ids)},
    )
    return [job_id for (job_id,) in rows]
