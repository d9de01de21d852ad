"""`queueworker doctor`"""

from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest

from queueworker.control import Control
from tests.support.pgbouncer import start_pgbouncer
from tests.support.waiting import wait_until


def test_a_healthy_database_passes_every_check(cli):
    lines = [line.split()[:2] for line in cli.run("doctor", "--strict").stdout.splitlines()]

    checks = (
        "connection",
        "schema",
        "pooler",
        "connections",
        "snapshots",
        "bloat",
        "workers",
        "claims",
        "queues",
        "names",
        "limits",
    )
    assert lines == [["ok", check] for check in checks]


def test_a_wrong_password_and_a_missing_schema_are_explained(cli, dsn, empty_dsn):
    wrong = dsn.replace(urlsplit(dsn).password, "not-the-password")

    report = cli.run("doctor", "--dsn", wrong, code=1).stdout
    error = cli.run("status", "--dsn", wrong, code=4).stderr

    assert "Correct the user, password" in report
    assert "not-the-password" not in report + error
    assert cli.json("doctor", "--dsn", empty_dsn, code=1)[-1]["remedy"] == "Run `queueworker migrate`."


def test_each_trouble_is_named_with_its_remedy(cli, dsn, sql, workers):
    workers.start("basic").wait_until_ready()
    sql.enqueue("not.deployed")
    sql.enqueue("any", queue="forgotten")
    sql.rows("ALTER TABLE queueworker.run SET (autovacuum_enabled = off)")
    sql.rows(
        "BEGIN; INSERT INTO queueworker.run (job_id, claim_id, started_at, finished_at, outcome, worker_id) "
        "SELECT n, n, now(), now(), 'exception', '' FROM generate_series(1, 101000) AS n; ROLLBACK"
    )
    sql.close()  # which sends its statistics
    dead_rows = "SELECT n_dead_tup FROM pg_stat_user_tables WHERE relname = 'run'"
    wait_until(lambda: sql.value(dead_rows), "the dead rows to be counted")

    with psycopg.connect(dsn) as forgetful:
        forgetful.execute("SELECT txid_current()")
        findings = cli.json("doctor", "--snapshot-age=0", code=1)
        pid = forgetful.info.backend_pid

    remedies = "\n".join(finding["remedy"] for finding in findings if finding["level"] != "ok")
    assert f"pg_terminate_backend({pid})" in remedies
    assert "ALTER TABLE queueworker.run RESET (autovacuum_enabled)" in remedies
    assert "VACUUM queueworker.run" in remedies
    assert "--queues forgotten" in remedies
    assert "jobs cancel --queue default --name not.deployed" in remedies


@pytest.mark.system("pgbouncer")
def test_a_pooler_is_noticed(commands, dsn, tmp_path):
    with closing(Control.connect(start_pgbouncer(commands, tmp_path, dsn, pool_size=2))) as control:
        assert [finding.check for finding in control.doctor() if finding.level != "ok"] == ["pooler"]
