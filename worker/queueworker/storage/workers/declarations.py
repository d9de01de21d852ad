"""Keeps the stored rules of job names in line with those that the code declares."""

from contextlib import suppress

import msgspec

from queueworker.rules.job import Policy, Rule
from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.schema.sources import resolve
from queueworker.storage.workers import editions
from queueworker.storage.workers.editions import STILL_DECIDES
from queueworker.storage.workers.registry import Registration

_COLUMNS = ", ".join(Rule.__struct_fields__)
_INSERT = f"""INSERT INTO queueworker.job_rule (name, {_COLUMNS})
SELECT %(name)s, {_COLUMNS} FROM jsonb_populate_record(NULL::queueworker.job_rule, %(rule)s)"""
_REPLACE = f"ON CONFLICT (name) DO UPDATE SET ({_COLUMNS}) = (SELECT {_COLUMNS} FROM (SELECT excluded.*) AS new)"

_SET, _SET_IF_ABSENT, _DROP = (
    resolve(f"WITH changed AS ({change} RETURNING name) SELECT routine.recheck(name) FROM changed")
    for change in (
        f"{_INSERT} WHERE {STILL_DECIDES} {_REPLACE}",
        f"{_INSERT} ON CONFLICT DO NOTHING",
        f"DELETE FROM queueworker.job_rule WHERE name = %(name)s AND {STILL_DECIDES}",
    )
)
_DEBOUNCE = resolve("SELECT routine.debounce_earlier_calls(%s, %s)")


def declare_limits(database: Database, worker: Registration) -> None:
    if not (standing := editions.standing(database, worker)):
        return
    rows = database.query("SELECT name, to_json(job_rule) FROM queueworker.job_rule")
    stored = {name: msgspec.convert(rule, Rule) for name, rule in rows}
    for name, policy in worker.policies.items():
        if name not in standing.overruled:
            if policy.rule != stored.get(name):
                params = {"name": name, "me": worker.id, "rule": literals.json(policy.rule)}
                database.query(_SET if policy.rule else _DROP, params)
                if policy.debounce and not stored.get(name, Rule()).debounce:
                    _debounce_earlier_calls(database, name)
        elif name not in stored:
            # The worker that decides may not have stored its rule yet, and this one is about to claim.
            with suppress(msgspec.ValidationError):
                if rule := msgspec.convert(standing.overruled[name], Policy).rule:
                    database.query(_SET_IF_ABSENT, {"name": name, "rule": literals.json(rule)})


def _debounce_earlier_calls(database: Database, name: str) -> None:
    """Up to 10,000 of them, since the worker claims nothing meanwhile. Any more run one by one."""
    for _ in range(10):
        if database.query(_DEBOUNCE, (name, 1000)) != [(1000,)]:
            return
