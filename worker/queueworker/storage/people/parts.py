"""Reading pipelines. As in routines/parts.sql, a part is a job by its id or a batch by its negated id."""

from collections.abc import Collection, Sequence
from typing import Literal

from msgspec import Struct

from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database


class Link(Struct, frozen=True):
    """Where a part stands. `previous` and `next` are steps of its chain, and `batch_id` is the batch around that."""

    part: int
    previous: int | None
    next: int | None
    batch_id: int | None
    occasion: str | None


class StoppedBatch(Struct, frozen=True):
    """A batch that has had too many failures."""

    id: int
    excess: int


Followers = Literal["dependent", "cancelled"]

_JOB_LINK = "id, nullif(after_id, -batch_id), next_id, batch_id, occasion"
_BATCH_LINK = "-id, nullif(after_id, -parent_id), next_id, parent_id, occasion"
_COLUMNS = "(part, previous, next, batch_id, occasion)"
# The jobs that follow what they wait for: those that still wait, and those that its end has cancelled.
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


def telling_members(database: Database, batch_id: int, limit: int) -> list[int]:
    """A part of each of a few members: failed ones, then unfinished ones, then the first ones."""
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
    """The batch, the occasion and the first part of each."""
    rows = database.query(
        """
        SELECT id, key, value::bigint FROM queueworker.batch, jsonb_each_text(completions)
        WHERE id = ANY (%s::bigint[])
        """,
        (literals.array(list(batch_ids)),),
    )
    return [(batch_id, occasion, part) for batch_id, occasion, part in rows]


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
    """Those of these jobs whose end means something to others, each with its state if it has finished."""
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
    """Those of these jobs that are followers, and the followers after them in their chains."""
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


def stopped_batches(database: Database, batch_ids: Collection[int]) -> list[StoppedBatch]:
    sql = """
        SELECT id, failed - allowed_failures FROM queueworker.batch
        WHERE id = ANY (%s::bigint[]) AND cancelled_by = 'allowed_failures' AND allowed_failures IS NOT NULL
    """
    return [StoppedBatch(*row) for row in database.query(sql, (literals.array(list(batch_ids)),))]


def jobs_within(database: Database, batch_ids: Collection[int], causes: Collection[str], limit: int) -> list[int]:
    """In these batches at any depth: the jobs that were cancelled for these causes, or else the dependent ones."""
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
    """In the pipelines of these jobs: the members that `routine.leave_cancelled` has left behind."""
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
