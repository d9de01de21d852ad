"""What the released version 1 has left in a database, and what becomes of its workers."""

import signal
from datetime import timedelta

import pytest

from queueworker.control import Control
from queueworker.storage.schema.migrate import VERSION
from tests.support.waiting import wait_until
from tests.upgrades.catalog import contents, shape, tables
from tests.upgrades.releases import THIS

HOUR = timedelta(hours=1)
# Version 1's view cannot show the arguments of the job with a NUL.
VIEWS = [
    "SELECT * FROM queueworker.jobs WHERE name NOT LIKE '%.limited' ORDER BY id",
    "SELECT * FROM queueworker.any_job ORDER BY id",
    "SELECT * FROM queueworker.runs ORDER BY job_id",
    "SELECT * FROM my_failures ORDER BY id",
]
# Columns that version 2 drops or rewrites. The views show what those of `job` meant.
REPLACED = {"job": {"scheduled", "held_for", "batch_id"}, "claim": {"number"}, "worker": {"renewed_at"}}
REPLACED |= {"limit_check": {"name"}, "limit_start": {"name", "limit_key"}}
RENAMED = {"job_limit": "job_rule"}


def job(stage, key):
    columns = "id, state, attempts, error, run_at, finished_at, held_for, batch_id, next_id, progress"
    [found] = stage.sql.rows(f"SELECT {columns} FROM queueworker.any_job WHERE strpos(args, %s) > 0", f'"key":"{key}"')
    return found


def wait_for(stage, key, **wanted):
    return wait_until(lambda: wanted.items() <= (found := job(stage, key))._asdict().items() and found, f"{key!r}")


def end_leases(stage):
    """Instead of waiting for them."""
    stage.sql.rows("UPDATE queueworker.worker SET expires_at = now()")


def fill(stage, old):
    busy, worker = stage.worker(old, queues="slow"), stage.worker(old, queues="default,paused")
    assert stage.script(old, "fill").wait() == 0
    for key in ("succeeded", "chain 1", "member 1", "on finish", "rated 0", "rated 1"):
        wait_for(stage, key, state="succeeded")
    wait_for(stage, "to be retried", attempts=1)
    wait_for(stage, "member 2", state="failed")
    wait_for(stage, "failed 3", state="cancelled")
    wait_for(stage, "running", progress=0.5)
    wait_for(stage, "on offer", held_for=None)
    assert worker.stop() == 0
    busy.kill_all()
    end_leases(stage)


def test_a_full_database_says_the_same_afterwards_and_its_work_finishes(at_version_1, old):
    stage, sql = at_version_1, at_version_1.sql
    fill(stage, old)
    sql.rows("CREATE VIEW my_failures AS SELECT id, args, error FROM queueworker.jobs WHERE state = 'failed'")
    views = [sql.rows(view) for view in VIEWS]
    rows = {table: contents(sql, table) for table in tables(sql) if table != "migration"}
    assert sql.states().keys() == {"scheduled", "ready", "running", "succeeded", "failed", "cancelled"}
    assert [table for table in rows if not rows[table]] == []

    stage.migrate()

    for view, before in zip(VIEWS, views, strict=True):  # a view may gain columns at its end
        assert [row[: len(before[0])] for row in sql.rows(view)] == before
    for table, before in rows.items():
        kept = before[0].keys() - REPLACED.get(table, set())
        old_rows, new_rows = (
            [{c: row[c] for c in kept} for row in each] for each in (before, contents(sql, RENAMED.get(table, table)))
        )
        if table == "limit_check":  # the migration adds some
            new_rows = [row for row in new_rows if row in old_rows]
        assert sorted(new_rows, key=str) == sorted(old_rows, key=str), table

    control = Control.connect(stage.dsn)
    stage.ledger.write("mended", "")
    stage.ledger.open_gate("running")
    stage.ledger.open_gate("parked")
    control.retry(job(stage, "failed 1").id, job(stage, "cancelled 1").id)
    control.resume("paused")
    control.close()
    stage.worker(THIS, queues="default,paused,slow")

    def assert_delayed(key, after, delay):
        ended = wait_for(stage, after, state="succeeded").finished_at
        assert abs(job(stage, key).run_at - ended - delay) < HOUR / 4

    def skip_delays():
        sql.rows("UPDATE queueworker.job SET run_at = now() WHERE waits_for = 'time'")

    assert_delayed("failed 2", "failed 1", HOUR)
    assert_delayed("cancelled 2", "cancelled 1", HOUR)
    assert_delayed("on success", "member 3", HOUR)
    skip_delays()
    assert_delayed("failed 3", "failed 2", 2 * HOUR)
    assert_delayed("chain 3", "chain 2", 2 * HOUR)
    skip_delays()
    wait_until(lambda: sql.value("SELECT count(*) FROM queueworker.job") == 1, "all but one job to end")

    assert job(stage, "rated 2").held_for == "limit"  # version 1's two starts still count
    others = sql.rows("SELECT args ->> 'key', state FROM queueworker.jobs WHERE state <> 'succeeded'")
    assert dict(others) == {"cancelled": "cancelled", "member 2": "failed", "rated 2": "ready"}
    assert set(stage.runs().values()) == {1}
    assert [sql.job(job(stage, key).id).result for key in ("newline", "a", "b")] == ['{\n"a": 1\n}', '"a"', '"b"']
    assert sql.outcomes(job(stage, "running").id) == ["worker_lost"]
    assert sql.rows("SELECT * FROM queueworker.claim") == []


def test_an_upgraded_schema_is_a_fresh_one_and_three_functions_for_old_producers(at_version_1, sql):
    at_version_1.add_ballast()

    at_version_1.migrate()

    upgraded = shape(at_version_1.sql)
    del upgraded["routine insert_jobs/9"], upgraded["routine seal_batch/0"], upgraded["routine enqueue_of_version_1/6"]
    assert upgraded == shape(sql)


def test_migrating_is_refused_while_an_old_worker_is_alive_and_names_the_step(at_version_1, old):
    stage = at_version_1
    stage.worker(old)
    before = shape(stage.sql)

    for refused in [stage.migrator(THIS), stage.start_worker(THIS)]:
        assert refused.wait() != 0
        assert "stop them all" in refused.output
        assert '"Upgrading to schema version 2" in CHANGELOG.md' in refused.output

    assert before.items() <= shape(stage.sql).items()
    job_id = stage.sql.enqueue("tests.upgrades.jobs.note", {"key": "afterwards"})
    assert stage.sql.wait_for_end(job_id).state == "succeeded"


@pytest.mark.parametrize("when", ["halfway", "afterwards"])
def test_an_old_worker_that_thaws_or_starts_later_takes_nothing(at_version_1, old, when):
    stage, sql = at_version_1, at_version_1.sql
    frozen = stage.worker(old, queues="slow,default", concurrency=2, lease=3)
    held = sql.enqueue("tests.upgrades.jobs.waits_at_gate", {"key": "held"}, queue="slow")
    stage.ledger.wait_for("at gate")
    frozen.signal_all(signal.SIGSTOP)
    end_leases(stage)
    waiting = sql.enqueue("tests.upgrades.jobs.note", {"key": "waiting"})
    if when == "halfway":
        stage.migrate_up_to("_switch")
    else:
        stage.migrate()

    stage.ledger.open_gate("held")
    frozen.signal_all(signal.SIGCONT)
    late = stage.start_worker(old)

    assert late.wait() != 0
    assert {"halfway": "workers_of_version_1_must_be_upgraded", "afterwards": "too new"}[when] in late.output
    frozen.wait_for_output("refused a statement")
    assert sql.rows("SELECT * FROM queueworker.worker WHERE expires_at > now()") == []
    assert sql.job(waiting).state == "ready"

    stage.worker(THIS, queues="slow,default")
    assert [sql.wait_for_end(each).state for each in (held, waiting)] == ["succeeded"] * 2
    assert stage.ledger.keys("ran on this").count("waiting") == stage.runs()["waiting"] == 1
    assert stage.version() == VERSION
    wait_until(lambda: not sql.rows("SELECT * FROM queueworker.claim"), "the old claim to go")
