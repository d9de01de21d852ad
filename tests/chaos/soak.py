"""The mixed load at a steady, gentle rate on the realistic app. Nothing may keep growing. Run with `make soak`."""

import os
import time
from collections import Counter
from contextlib import closing
from statistics import median

import psutil
import pytest

from tests.apps import chaos as jobs
from tests.chaos.checker import MEANT_TO_FAIL
from tests.chaos.fleets import FORKED_WHOLE, SOAK_FLEET
from tests.chaos.load import Load

SECONDS = float(os.environ.get("SOAK_SECONDS", "1800"))
SECONDS_PER_ROUND = 3
QUICK_JOBS = 600
KEEP_SECONDS = min(30, SECONDS / 20)

# From the middle third to the last, a figure may grow by 15% and this much more. A leak of a row a round is far over.
NOISE = {"rows": 20, "kB": 512, "descriptors": 2, "processes": 1, "connections": 2}

# Batches and what they cancel are kept for a week, and the figures of activity for a day. These statements make them
# that old after KEEP_SECONDS, so that the soak sees the workers prune them.
_LET_A_WEEK_PASS = (
    """
    UPDATE queueworker.batch
    SET finished_at = finished_at - interval '7 days', needed_at = needed_at - interval '7 days'
    WHERE greatest(finished_at, needed_at) BETWEEN now() - interval '1 day' AND now() - %s * interval '1 s'
    """,
    """
    UPDATE queueworker.expiry SET expires_at = now() + %s * interval '1 s' WHERE expires_at > now() + interval '1 day'
    """,
    """
    UPDATE queueworker.activity SET period = period - interval '1 day'
    WHERE period BETWEEN now() - interval '1 hour' AND now() - interval '1 min' - %s * interval '1 s'
    """,
)
_TABLES = """
    SELECT relname, pg_total_relation_size(oid) / 1024 AS kilobytes FROM pg_class
    WHERE relnamespace = 'queueworker'::regnamespace AND relkind = 'r' ORDER BY relname
    """
_FAILURES = "SELECT id, name, failure_reason FROM queueworker.jobs WHERE state = 'failed'"


def measure(sql, workers):
    """Figures by what they are of, and their unit."""
    figures = {("database", "connections"): len(sql.backends())}
    for name, worker in workers.items():
        assert worker.running, f"{name} has exited:\n{worker.output[-3000:]}"
        supervisor = psutil.Process(worker.pid)
        template = min(supervisor.children(), key=psutil.Process.create_time)
        figures[name, "processes"] = len(worker.family())
        for part, process in ("supervisor", supervisor), ("template", template):
            figures[f"{name}: {part}", "kB"] = process.memory_info().rss // 1024
            figures[f"{name}: {part}", "descriptors"] = process.num_fds()
    for table, kilobytes in sql.rows(_TABLES):
        figures[f"table {table}", "rows"] = sql.value(f"SELECT count(*) FROM queueworker.{table}")
        figures[f"table {table}", "kB"] = kilobytes
    return figures


def clear_away(sql):
    for statement in _LET_A_WEEK_PASS:
        sql.rows(statement, KEEP_SECONDS)
    for state in ("failed", "cancelled"):  # these stay until someone deletes them
        jobs.app.control.delete(state=state, older_than=KEEP_SECONDS)


@pytest.mark.timeout(SECONDS + 300)
def test_memory_descriptors_connections_and_tables_level_off(dsn, sql, workers, monkeypatch):
    monkeypatch.setenv("QUEUEWORKER_DSN", dsn)
    started = {}
    for name, kind in SOAK_FLEET.items():
        flags = {"memory": f"{kind.memory_mib}Mi", "keep_succeeded": f"{KEEP_SECONDS}s", **kind.flags}
        started[name] = workers.start(kind.app, env=kind.env(name, dsn, os.devnull), **flags).wait_until_ready()
        assert (FORKED_WHOLE in started[name].output) == kind.forks_whole
    load, samples, failures, deadline = Load(seed=1), [], set(), time.monotonic() + SECONDS

    with closing(jobs.app):
        while time.monotonic() < deadline:
            # Rounds start at a fixed rate, or the tables would grow whenever the machine became less busy.
            time.sleep(SECONDS_PER_ROUND - time.monotonic() % SECONDS_PER_ROUND)
            failures.update(map(tuple, sql.rows(_FAILURES)))
            clear_away(sql)
            samples.append(measure(sql, started))
            load.add(QUICK_JOBS)

    third = len(samples) // 3
    middle, last = (
        {key: median(sample[key] for sample in part) for key in samples[0]}
        for part in (samples[third:-third], samples[-third:])
    )
    causes = Counter((name, reason) for _, name, reason in failures)
    print(f"over {len(load.committed):,} jobs in {len(samples)} rounds\nfailures: {dict(causes)}")
    print(f"{'median':52}{'middle third':>14}{'last third':>14}")
    for key in last:
        print(f"{', '.join(key):52}{middle[key]:14,.0f}{last[key]:14,.0f}")

    assert [key for key in last if last[key] > 1.15 * middle[key] + NOISE[key[1]]] == []
    assert [(name, reason) for name, reason in causes if reason != MEANT_TO_FAIL.get(name)] == []
