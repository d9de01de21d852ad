"""Workers, queues and schedules that are not well, as Python, the command line and the pages tell of them."""

import html
import json
import re
import signal

import pytest
from click.testing import CliRunner

from queueworker.cli import main
from queueworker.rules.health import worker_status
from queueworker.storage.people import fleet as fleet_storage
from tests.dashboard.sample import fill


@pytest.fixture
def fleet(basic):
    return basic.app.control.fleet


@pytest.fixture
def cli(dsn):
    return lambda *arguments: CliRunner().invoke(main, [*arguments, "--dsn", dsn]).output


@pytest.mark.parametrize(("silent_for", "status"), [(5.5, "idle"), (8, "silent"), (29, "silent"), (30, "lost")])
def test_a_worker_is_silent_once_it_has_missed_a_renewal(silent_for, status):
    assert worker_status(silent_for=silent_for, lease=30, restarting=False, stopping=False, running=0) == status


def test_a_killed_worker_is_silent_then_lost_and_one_that_left_is_not_listed(workers, fleet, client, cli, sql):
    killed, leaving = workers.start("basic", concurrency=1), workers.start("basic", concurrency=1)
    killed.wait_until_ready().signal(signal.SIGKILL)
    leaving.wait_until_ready().signal(signal.SIGTERM)
    killed.wait(), leaving.wait()
    pass_time = (
        "UPDATE queueworker.worker SET renewed_at = renewed_at - %s::interval, expires_at = now() + %s::interval"
    )

    for silence, lease_left, status in ("10s", "1h", "silent"), ("30s", "-1s", "lost"):
        sql.rows(pass_time, silence, lease_left)
        [worker] = fleet.workers()
        assert (worker.name.endswith(f":{killed.pid}"), worker.status) == (True, status)
        assert re.search(rf"{status}</span>\s*<small>silent for \d+", client.get("/workers").text)
        assert re.search(rf"{status} \d+", cli("workers", "list"))
    assert "0 alive, and no job is held by a dead one" in cli("doctor")

    sql.rows(pass_time, "2h", "-2h")
    assert fleet.workers() == []


def test_a_restart_names_its_limit_and_the_queue_shows_that_nobody_takes_from_it(basic, workers, client, cli, sql):
    fleet = basic.app.control.fleet
    workers.start("basic", queues="default", concurrency=1, shutdown_timeout="7m")
    sql.wait_for_state(basic.wait_at_gate.enqueue("long").id, "running")
    assert [queue.status for queue in fleet.queues()] == ["active"]

    assert re.search(r'data-ask="Restart [^"]* get 7m to finish', client.get("/workers").text)
    assert "get 7m to finish" in cli("workers", "restart")
    fleet.restart_workers()

    [queue] = fleet.queues()
    assert (queue.status, queue.workers, queue.stopping_workers) == ("no_worker", 0, 1)
    assert [worker.stopping for worker in fleet.workers()] == [True]
    for shown in client.get("/").text, cli("status"), cli("doctor"):
        assert "default has no worker that takes jobs, with 1 worker stopping" in shown
    assert "no worker</span>" in client.get("/queues").text


def test_an_overdue_schedule_is_a_warning_unless_a_pool_is_about_to_wake(fleet, client, cli, sql):
    sql.rows(
        """
        INSERT INTO queueworker.schedule (name, queue, pool, next_run_at)
        SELECT name, name, pool, now() - late::interval
        FROM (VALUES ('early', NULL, '-1h'), ('stopped', NULL, '5s'), ('stuck', 'shop', '2m'), ('waking', 'shop', '5s'))
            AS schedules (name, pool, late)
        """
    )

    assert [queue.status for queue in fleet.queues()] == ["idle", "no_worker", "no_worker", "idle"]
    assert {schedule.name for schedule in fleet.schedules() if schedule.overdue} == {"stopped", "stuck"}
    for shown in client.get("/").text, cli("status"), cli("doctor"):
        assert re.findall(r"(\w+) has no worker that takes jobs, with a schedule overdue", shown) == [
            "stopped",
            "stuck",
        ]
    for shown in client.get("/schedules").text, cli("schedules"):
        assert (shown.count("overdue"), shown.count("pool at zero")) == (2, 1)


def test_a_schedule_shows_its_zone_and_last_outcome_and_runs_now(basic, workers, fleet, client, cli, sql):
    name = "report/acme & co?"
    job = basic.fail.options(tries=1).prepare("no such account")
    basic.app.schedules.set(name, job, cron="0 7 1 1 *", timezone="Asia/Tokyo")
    [before] = fleet.schedules()

    first = json.loads(cli("schedules", "run-now", name, "--json"))["id"]
    workers.drain("basic", concurrency=1)

    page = client.get("/schedules").text
    for shown in page, cli("schedules"):
        assert "01 Jan 07:00 JST" in shown
        assert re.search(rf"failed(</span>)? #{first}", shown)
        assert "ValueError: no such account" in shown
    assert f'/jobs/{first}"' in page

    target = client.base_url.join(html.unescape(re.search(r'action="([^"]*/schedules/run[^"]*)"', page)[1]))
    notice = client.post(target, follow_redirects=True).text
    [after] = fleet.schedules()
    assert f"runs as job {after.last_job_id}." in notice
    assert (sql.job(after.last_job_id).state, after.last_state, after.next_run_at) == (
        "ready",
        "ready",
        before.next_run_at,
    )
    assert "there is no schedule" in cli("schedules", "run-now", "absent")
    assert "put the options after" in cli("schedules", "--json", "run-now", name)


def test_the_count_of_workers_leads_to_those_workers(client, sql):
    fill(sql)
    sql.rows("UPDATE queueworker.worker SET renewed_at = now() - interval '1m', expires_at = now() WHERE id = 'b'")

    tile = re.search(r'href="([^"]*)">Workers<b>1</b>\s*<small>and 1 lost', client.get("/?queue=mail").text)

    assert re.findall(r'id="worker-(\w+)"', client.get(client.base_url.join(tile[1])).text) == ["b", "a"]


def test_a_paused_queue_can_be_resumed_where_there_are_too_many_to_list(cli, sql, monkeypatch):
    monkeypatch.setattr(fleet_storage, "MOST_QUEUES", 1)
    sql.rows("INSERT INTO queueworker.paused_queue VALUES ('first'), ('second')")

    assert cli("queues", "resume", "second") == "Resumed second.\n"
