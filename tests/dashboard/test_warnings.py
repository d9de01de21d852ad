"""The warnings that the pages and the command line share."""

from dataclasses import replace

from click.testing import CliRunner

from queueworker.cli import main
from queueworker.control.notices import no_worker
from tests.dashboard.sample import fill


def test_the_overview_and_status_tell_of_jobs_that_a_lost_worker_holds(client, dsn, sql):
    fill(sql)
    sql.rows("UPDATE queueworker.worker SET expires_at = now() - interval '1s'")

    for shown in client.get("/").text, CliRunner().invoke(main, ["status", "--dsn", dsn]).output:
        assert "waiting for rescue from" in " ".join(shown.split())


def test_the_warning_counts_jobs_that_wait_for_a_limit_as_the_table_does(basic):
    basic.wait_at_gate.enqueue("never")
    [queue] = basic.app.control.fleet.queues()

    limited = replace(queue, waiting=3, parked=4, by_state={"ready": 7})
    assert no_worker(limited).endswith("with 7 jobs waiting (4 of them for a limit)")
