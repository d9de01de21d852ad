"""Keeps the stored schedules in line with those that the code declares."""

from datetime import datetime

import msgspec

from queueworker.rules.cron import next_tick
from queueworker.rules.schedules import Author, Schedule, is_dropped
from queueworker.storage.connections.database import Database
from queueworker.storage.schema.sources import resolve
from queueworker.storage.workers import editions
from queueworker.storage.workers.editions import STILL_DECIDES
from queueworker.storage.workers.registry import Registration

# The last two columns are only for a schedule whose job no worker knows that takes jobs.
_STORED = resolve("""
SELECT s.name, s.edition, s.queue, s.job_name IS NOT NULL, s.app, s.pool,
       CASE WHEN orphan THEN date_part('epoch', now()) - date_part('epoch', next_run_at) END,
       CASE WHEN orphan THEN (SELECT names FROM queueworker.edition WHERE id = s.edition) END
FROM routine.schedules_in_code() s, LATERAL (SELECT s.name NOT IN (
    SELECT jsonb_object_keys(policies) FROM queueworker.worker WHERE expires_at > now() AND NOT stopping
) AS orphan) AS o
""")
# A tick that is due stays due, also if the timing changes.
_SET = f"""
INSERT INTO queueworker.schedule AS s
    (name, job_name, queue, placement, args, cron, timezone, every, app, pool, edition, next_run_at)
SELECT %(name)s, %(job_name)s, %(queue)s, %(placement)s, %(args)s, %(cron)s, %(timezone)s, every,
       %(app)s, %(pool)s, %(edition)s, coalesce(%(first)s, now() + every)
FROM make_interval(secs => %(every)s) AS every WHERE {STILL_DECIDES}
ON CONFLICT (at_run_time, name) DO UPDATE SET (job_name, queue, placement, args, cron, timezone, every, app, pool, edition) = (
    SELECT job_name, queue, placement, args, cron, timezone, every, app, pool, edition FROM (SELECT excluded.*) AS new
), next_run_at = CASE
    WHEN (s.cron, s.timezone, s.every) IS NOT DISTINCT FROM (excluded.cron, excluded.timezone, excluded.every)
    OR s.next_run_at <= now() THEN s.next_run_at ELSE excluded.next_run_at END
"""  # noqa: E501
_DELETE = "DELETE FROM queueworker.schedule WHERE NOT at_run_time AND name = %(name)s"
_DROP = f"{_DELETE} AND {STILL_DECIDES}"
_DROP_ORPHAN = f"""{_DELETE}
AND NOT EXISTS (SELECT FROM queueworker.worker WHERE expires_at > now() AND NOT stopping AND policies ? %(name)s)
"""


def declare_schedules(database: Database, worker: Registration) -> list[str]:
    """Returns the schedules in code that this worker is to tick."""
    standing = editions.standing(database, worker)
    if not standing or standing.halted:
        return []
    me = Author(worker.app, worker.pool, worker.policies.keys())
    editions_by_name, to_tick = {}, set()
    for name, edition, queue, has_job, app, pool, overdue, names in database.query(_STORED):
        editions_by_name[name] = edition
        if name in worker.policies:
            if name not in worker.schedules and name not in standing.overruled:
                database.query(_DROP, {"name": name, "me": worker.id})
            elif has_job:
                to_tick.add(name)
        elif overdue is not None:
            author = Author(app, pool, set(names or ()))
            if is_dropped(author, me, overdue=overdue, serves_queue=queue in worker.queues):
                database.query(_DROP_ORPHAN, {"name": name})

    for name, schedule in worker.schedules.items():
        if name not in standing.overruled and editions_by_name.get(name) != worker.edition:
            mine = {"name": name, "me": worker.id, "app": worker.app, "pool": worker.pool, "edition": worker.edition}
            database.query(_SET, mine | msgspec.structs.asdict(schedule) | {"first": _first_tick(database, schedule)})
            to_tick.add(name)
    return sorted(to_tick)


def _first_tick(database: Database, schedule: Schedule) -> datetime | None:
    return next_tick(schedule.cron, schedule.timezone, database.query("SELECT now()")[0][0]) if schedule.cron else None
