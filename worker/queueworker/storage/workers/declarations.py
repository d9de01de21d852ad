"""What the code declares and the whole fleet must agree on: limits and schedules.

Workers of two versions run side by side in a rollout. The newest live worker that knows a job's name decides, so
the tables follow the code without flapping, and follow a rollback too.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta

import msgspec

from queueworker.errors import DatabaseError
from queueworker.rules.cron import next_tick
from queueworker.rules.job import Rule
from queueworker.rules.new_job import Schedule
from queueworker.storage.connections import literals
from queueworker.storage.connections.database import LOCK_TIMEOUT, Database
from queueworker.storage.schema.sources import resolve
from queueworker.storage.workers.registry import Registration

_NO_NEWER_WORKER_KNOWS_IT = """NOT EXISTS (
    SELECT FROM queueworker.worker WHERE expires_at > now() AND policies ? %(name)s
    AND started_at > (SELECT started_at FROM queueworker.worker WHERE id = %(me)s)
)"""

# A newer worker that agrees is no reason to wait: it may not have stored the limit yet, and this one is about to claim.
_NO_NEWER_WORKER_DISAGREES = """NOT EXISTS (
    SELECT FROM queueworker.worker other, queueworker.worker me
    WHERE me.id = %(me)s AND other.expires_at > now() AND other.started_at > me.started_at
    AND other.policies -> %(name)s::text <> me.policies -> %(name)s::text
)"""

_RULE_COLUMNS = ", ".join(Rule.__struct_fields__)
_SET_RULE = resolve(f"""
WITH changed AS (
    INSERT INTO queueworker.job_rule (name, {_RULE_COLUMNS})
    SELECT %(name)s, {_RULE_COLUMNS} FROM jsonb_populate_record(NULL::queueworker.job_rule, %(rule)s)
    WHERE {_NO_NEWER_WORKER_DISAGREES}
    ON CONFLICT (name) DO UPDATE SET ({_RULE_COLUMNS}) = (SELECT {_RULE_COLUMNS} FROM (SELECT excluded.*) AS new)
    RETURNING name
) SELECT routine.recheck(name) FROM changed
""")
_DROP_RULE = resolve(f"""
WITH changed AS (
    DELETE FROM queueworker.job_rule WHERE name = %(name)s AND {_NO_NEWER_WORKER_KNOWS_IT} RETURNING name
) SELECT routine.recheck(name) FROM changed
""")

_SET_SCHEDULE = f"""
INSERT INTO queueworker.schedule AS s (name, queue, cron, timezone, app, next_run_at)
SELECT %(name)s, %(queue)s, %(cron)s, %(timezone)s, %(app)s, %(next)s WHERE {_NO_NEWER_WORKER_KNOWS_IT}
ON CONFLICT (name) DO UPDATE SET queue = excluded.queue, cron = excluded.cron, timezone = excluded.timezone,
    next_run_at = CASE WHEN (s.cron, s.timezone) = (excluded.cron, excluded.timezone) THEN s.next_run_at
                       ELSE excluded.next_run_at END
"""
_DROP_SCHEDULE = f"DELETE FROM queueworker.schedule WHERE name = %(name)s AND {_NO_NEWER_WORKER_KNOWS_IT}"
# A name that this worker does not know may belong to another app, whose pool is at zero. Such a pool is woken by
# the tick, so a schedule of another app is an orphan only when it has been overdue for a long time.
_DROP_ORPHAN = """
DELETE FROM queueworker.schedule
WHERE name = %(name)s AND (app = %(app)s OR next_run_at < now() - interval '1 hour')
AND NOT EXISTS (SELECT FROM queueworker.worker WHERE expires_at > now() AND policies ? %(name)s)
"""

# Only one worker finds next_run_at as it has read it. A unique job would wait for a twin that is not yet committed.
_TICK = """
WITH won AS (
    UPDATE queueworker.schedule SET next_run_at = %(next)s, last_run_at = now()
    WHERE name = %(name)s AND next_run_at = %(due)s AND set_config('lock_timeout', '50ms', true) IS NOT NULL
    RETURNING queue
)
SELECT CASE WHEN %(unique_key)s::text IS NULL THEN queueworker.add_jobs(%(name)s, queue, %(priority)s, NULL, '{}')
            ELSE queueworker.add_unique_job(%(name)s, queue, %(priority)s, NULL, '{}', %(unique_key)s) END
FROM won
"""
_TICK_AGAIN = timedelta(seconds=1)


def declare_limits(database: Database, worker: Registration) -> None:
    rows = database.query("SELECT name, to_json(job_rule) FROM queueworker.job_rule")
    stored = {name: msgspec.convert(rule, Rule) for name, rule in rows}
    for name, policy in worker.policies.items():
        if policy.rule != stored.get(name):
            params = {"name": name, "me": worker.id, "rule": literals.json(policy.rule)}
            database.query(_SET_RULE if policy.rule else _DROP_RULE, params)


def keep_schedules(database: Database, worker: Registration, schedules: Mapping[str, Schedule]) -> float | None:
    """Bring the table in line with the code, and enqueue what is due. Returns the seconds until the next tick."""
    [(now,)] = database.query("SELECT now()")
    rows = database.query("SELECT name, queue, cron, timezone, next_run_at FROM queueworker.schedule")
    stored = {name: fields for name, *fields in rows}
    mine = {"me": worker.id, "app": worker.app}

    for name in stored.keys() - schedules.keys():
        if name in worker.policies:
            database.query(_DROP_SCHEDULE, mine | {"name": name})
        elif stored[name][0] in worker.queues:
            database.query(_DROP_ORPHAN, mine | {"name": name})

    upcoming: list[datetime] = []
    for name, schedule in schedules.items():
        *definition, due = stored.get(name, [None])
        params = mine | msgspec.structs.asdict(schedule) | {"name": name}
        if due and due <= now:
            # Counted from now, so that any number of missed ticks make one job. By the stored line, which may be
            # that of a newer worker.
            following = next_tick(definition[1], definition[2], now)
            due = following if _tick(database, params | {"due": due, "next": following}) else now + _TICK_AGAIN
        if definition != [schedule.queue, schedule.cron, schedule.timezone]:
            first = next_tick(schedule.cron, schedule.timezone, now)
            database.query(_SET_SCHEDULE, params | {"next": first})
            due = min(due or first, first)
        upcoming.append(due)
    return (min(upcoming) - now).total_seconds() if upcoming else None


def _tick(database: Database, params: dict[str, object]) -> bool:
    """False if an open transaction is in its way. It stays due then, and no other schedule waits for it."""
    try:
        database.query(_TICK, params)
    except DatabaseError as error:
        if error.sqlstate != LOCK_TIMEOUT:
            raise
        return False
    return True
