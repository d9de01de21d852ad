"""Whose declarations hold while workers of several editions run side by side. `ranked_workers` gives the order."""

from dataclasses import dataclass
from typing import Any

from queueworker.storage.connections.database import Database
from queueworker.storage.schema.sources import resolve
from queueworker.storage.workers.registry import Registration

# One worker of each edition that ranks before this worker's, with its options for the job names that both know.
_STANDING = resolve("""
WITH ranked AS MATERIALIZED (SELECT * FROM routine.ranked_workers())
SELECT me.halted, (
    SELECT coalesce(json_agg(shared ORDER BY rank), '[]')
    FROM (SELECT rank, min(id) AS id FROM ranked WHERE rank < me.rank GROUP BY rank) AS ahead
    JOIN queueworker.worker other USING (id), LATERAL (
        SELECT coalesce(jsonb_object_agg(key, value), '{}') AS shared
        FROM jsonb_each(other.policies) JOIN jsonb_object_keys(mine.policies) AS key USING (key)
    ) AS both_know
)
FROM ranked me JOIN queueworker.worker mine USING (id) WHERE id = %s
""")
_REMEMBER = resolve("""
WITH seen AS (UPDATE queueworker.edition SET seen_at = now() WHERE id = %(id)s AND seen_at < now() - interval '1 day')
DELETE FROM queueworker.edition e WHERE seen_at < now() - interval '90 days' AND id <> %(id)s
AND NOT EXISTS (SELECT FROM queueworker.worker WHERE edition = e.id)
AND NOT EXISTS (SELECT FROM routine.schedules_in_code() WHERE edition = e.id)
""")

# For a statement that writes a declaration about %(name)s: no worker that outranks %(me)s has come meanwhile.
STILL_DECIDES = resolve("""NOT EXISTS (
    SELECT FROM routine.ranked_workers() other JOIN queueworker.worker w USING (id)
    WHERE w.policies ? %(name)s AND other.rank < (SELECT rank FROM routine.ranked_workers() WHERE id = %(me)s)
)""")


@dataclass(frozen=True)
class Standing:
    halted: bool
    overruled: dict[str, Any]  # the job names that another worker decides about, each with that worker's Policy


def standing(database: Database, worker: Registration) -> Standing | None:
    """None if the worker has no say, because it is stopping or has lost its lease."""
    for halted, ahead in database.query(_STANDING, (worker.id,)):
        return Standing(halted, {name: policy for policies in reversed(ahead) for name, policy in policies.items()})
    return None


def remember(database: Database, worker: Registration) -> None:
    """Note that the worker's edition is still in use, and forget those that have long been out of use."""
    database.query(_REMEMBER, {"id": worker.edition})
