import re
import signal
import sys

import httpx
import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

from queueworker.cli import main
from tests.support.loopback import loopback_hosts
from tests.support.waiting import DEADLINE, wait_until


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("--host=0.0.0.0", "set QUEUEWORKER_DASHBOARD_PASSWORD"),
        ("--host=", "set QUEUEWORKER_DASHBOARD_PASSWORD"),
        ("--allowed-host=jobs.example.com", "set QUEUEWORKER_DASHBOARD_PASSWORD"),
        ("--embedded=absent", "no embedded database in absent"),
    ],
)
def test_it_refuses_to_start_and_says_why(dsn, flag, advice):
    result = CliRunner().invoke(main, ["dashboard", f"--dsn={dsn}", flag], env={"QUEUEWORKER_DASHBOARD_PASSWORD": " "})

    assert result.exit_code != 0
    assert advice in result.output


def test_by_default_it_serves_only_this_machine_and_stops_on_ctrl_c(commands, dsn):
    dashboard = commands.start("dashboard", port=0, env={"QUEUEWORKER_DSN": dsn})

    url = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", dashboard.output), "its address")[0]

    with httpx.Client(base_url=url, timeout=DEADLINE, trust_env=False) as client:
        assert client.get("/").status_code == 200
        assert client.get("/", headers={"x-forwarded-for": "192.0.2.1"}).status_code == 403
    dashboard.signal(signal.SIGINT)
    assert dashboard.wait() == 0


def test_it_reads_the_overview_once_before_anyone_asks(commands, dsn, sql):
    commands.start("dashboard", port=0, env={"QUEUEWORKER_DSN": make_conninfo(dsn, application_name="early")})

    wait_until(lambda: sql.rows("SELECT pid FROM pg_stat_activity WHERE application_name = 'early'"), "its connection")


def test_it_starts_without_its_database_and_says_so_on_the_page(commands, tmp_path):
    dashboard = commands.start("dashboard", port=0, env={"QUEUEWORKER_DSN": f"host={tmp_path}"})

    url = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", dashboard.output), "its address")[0]

    assert httpx.get(url, timeout=DEADLINE, trust_env=False).status_code == 503
    assert "Traceback" not in dashboard.output


def test_with_an_empty_host_it_answers_over_ipv4_and_ipv6(commands, dsn):
    env = {"QUEUEWORKER_DSN": dsn, "QUEUEWORKER_DASHBOARD_PASSWORD": "open sesame"}
    dashboard = commands.start("dashboard", "--host=", port=0, env=env)

    port = wait_until(lambda: re.search(r"http://localhost:(\d+)", dashboard.output), "its address")[1]

    for host in loopback_hosts():
        assert httpx.get(f"http://{host}:{port}/healthz", timeout=DEADLINE, trust_env=False).status_code == 200


def test_a_missing_extra_is_named(commands):
    script = "import sys; sys.modules['starlette'] = None; from queueworker.cli import main; main(['dashboard'])"

    dashboard = commands.spawn(sys.executable, "-c", script)

    assert dashboard.wait() != 0
    assert "`dashboard` extra" in dashboard.output
    assert "Traceback" not in dashboard.output
