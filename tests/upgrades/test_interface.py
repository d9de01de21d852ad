"""Producers, control layers and operators of earlier releases call the interface, so it may only grow."""

import re
from pathlib import Path

from queueworker.storage.schema.sources import INTERFACE, RELEASE
from tests.upgrades.releases import THIS

# One line for each promise of schema version 2. A later version adds a file of its own, and this one never changes.
PROMISED = Path(__file__).with_name("interface_2.txt")

DECLARED = """
SELECT format('%%s(%%s) returns %%s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid)) FROM pg_proc
WHERE pronamespace = 'queueworker'::regnamespace AND proname = ANY (%s)
UNION ALL
SELECT CASE relkind WHEN 'v' THEN format('%%s column %%s: %%s', relname, attnum, attname)
                    ELSE format('JSON of a %%s has %%s', replace(relname, %s, ''), attname) END
       || ' ' || format_type(atttypid, atttypmod)
FROM pg_class JOIN pg_attribute ON attrelid = oid
WHERE relnamespace = 'queueworker'::regnamespace
  AND (relkind = 'v' OR relkind = 'c' AND relname ~ '^(linked_job|new_batch|member_list|transition)_')
"""
CALLS = [
    "add_jobs('a.job', 'default', 0, NULL, '{}')",
    """add_mixed_jobs('[{"name": "a", "queue": "q", "priority": 0, "delay": 0, "args": "{}"}]', '{}', NULL)""",
    "add_unique_job('a.job', 'default', 0, NULL, '{}', 'twin')",
    "add_unique_job('a.job', 'default', 0, NULL, '{}', 'twin')",
    "reserve_ids(1)",
    "batch_of_member(id, claim_id, true) FROM queueworker.job WHERE claim_id IS NOT NULL",
    "unknown_jobs('{default}', '{}', 10)",
    "queue_stats('{default}', 100, 10)",
    "queues_with_work('{default}')",
    """known_jobs('[{"queue": "default", "names": []}]', '{10}', 10)""",
    "waits(ARRAY(SELECT id FROM queueworker.job))",
    "held_by_duplicates(ARRAY(SELECT id FROM queueworker.job))",
    "held_jobs('{default}', 100, 100, 10)",
    "workloads()",
    "pools()",
    "coverage('{}', 10)",
    "last_worker_in_pod('pod')",
    "killed_worker((SELECT id FROM queueworker.worker), 'pod')",
    "settle_killed_worker((SELECT id FROM queueworker.worker), '[]', '[]')",
    "queue_demand('{default}', 10, 10)",
    "failing_jobs('{pool}', 300)",
]


def paths(value, path):
    """Each field of a JSON answer, with its type unless it is null."""
    if isinstance(value, dict):
        return {path} | {found for key, inner in value.items() for found in paths(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}[]"} | {found for inner in value for found in paths(inner, f"{path}[]")}
    kind = {str: "text", bool: "boolean", int: "number", float: "number"}.get(type(value))
    return {path, f"{path}: {kind}"} if kind else {path}


def interface(stage):
    sql = stage.sql
    stage.worker(THIS, queues="slow", pool_name="pool", pod_uid="pod")
    sql.wait_for_state(sql.enqueue("tests.upgrades.jobs.waits_at_gate", {"key": "a"}, queue="slow"), "running")
    sql.rows(
        "UPDATE queueworker.worker SET policies = jsonb_build_object('a.job', policies -> 'tests.upgrades.jobs.note')"
    )
    sql.rows("UPDATE queueworker.job SET name = 'a.job'")

    sql.rows(
        "INSERT INTO queueworker.streak (pool, revision, name, runs, burst_at, job_id, cause) "
        "VALUES ('pool', '', 'a.job', -16, now(), 1, 'KeyError')"
    )

    functions = re.findall(r"CREATE OR REPLACE FUNCTION queueworker\.(\w+)", INTERFACE)
    found = {line for (line,) in sql.rows(DECLARED, functions, f"_{RELEASE}")}
    for call in CALLS:
        found |= paths(sql.value(f"SELECT queueworker.{call}"), call.partition("(")[0] + " answer")
    return found


def test_the_interface_has_all_that_version_2_promised(stage):
    assert set(PROMISED.read_text().splitlines()) - interface(stage) == set()
