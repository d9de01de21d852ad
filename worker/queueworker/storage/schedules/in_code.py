"""Keeps the stored schedules in line with those that the code declares."""

from datetime import datetime

import msgspec

from queueworker.rules.cron import next_tick
from queueworker.rules.schedules import Schedule
from queueworker.storage.connections.database import Database
from queueworker.storage.schema.sources import resolve
from queueworker.storage.workers import editions
from queueworker.storage.workers.editions import STILL_DECIDES
from queueworker.storage.workers.registry import Registration

_STORED = resolve("SELECT name, edition, job_name IS NOT NULL FROM routine.schedules_in_code()")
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
_DROP = f"DELETE FROM queueworker.schedule WHERE NOT at_run_time AND name = %(name)s AND {STILL_DECIDES}"
# If no worker knows a schedule's job, either the code has dropped the job, or its service is stopped or at zero. Only a
# worker of the same pool can be sure: many services are called `jobs:app`, and they may share jobs. Any other waits
# until the schedule is a week overdue. Meanwhile nobody ticks it.
_DROP_ORPHANS = resolve("""
DELETE FROM queueworker.schedule WHERE NOT at_run_time AND name = ANY (ARRAY(
    SELECT name FROM routine.schedules_in_code()
    WHERE (pool = %(pool)s OR next_run_at < now() - interval '7 days') AND name NOT IN (
        SELECT jsonb_object_keys(policies) FROM queueworker.worker WHERE expires_at > now() AND NOT stopping
    )
))
""")


def declare_schedules(database: Database, worker: Registration) -> list[str]:
    """Returns the schedules in code that this worker is to tick."""
    standing = editions.standing(database, worker)
    if not standing or standing.halted:
        return []
    editions_by_name, to_tick = {}, set()
    for name, edition, has_job in database.query(_STORED):
        editions_by_name[name] = edition
        if name not in worker.policies:
            continue
        if name not in worker.schedules and name not in standing.overruled:
            database.query(_DROP, {"name": name, "me": worker.id})
        elif has_job:
            to_tick.add(name)
    if editions_by_name.keys() - worker.policies.keys():
        database.query(_DROP_ORPHANS, {"pool": worker.pool})

    for name, schedule in worker.schedules.items():
        if name not in standing.overruled and editions_by_name.get(name) != worker.edition:
            mine = {"name": name, "me": worker.id, "app": worker.app, "pool": worker.pool, "edition": worker.edition}
            database.query(_SET, mine | msgspec.structs.asdict(schedule) | {"first": _first_tick(database, schedule)})
            to_tick.add(name)
    return sorted(to_tick)


def _first_tick(database: Database, schedule: Schedule) -> datetime | None:
    return next_tick(schedule.cron, schedule.timezone, database.query("SELECT now()")[0][0]) if schedule.cron else None
