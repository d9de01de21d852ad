"""The tutorial and the recipes, with real workers. What a page shows a command to print is what it has to print."""

import hmac
import os
import re
from pathlib import Path

import httpx
import pytest

from tests.docs.manual import WALKTHROUGHS
from tests.docs.walkthrough import Walkthrough, reads_as
from tests.support.postgres import temporary_database
from tests.support.waiting import wait_until
from tests.support.workers import QUEUEWORKER, free_port

followed = set()


def follows(page):
    followed.add(page)
    return pytest.mark.parametrize("page", [page], indirect=True)


@pytest.fixture
def environment(dsn):
    path = os.pathsep.join([str(Path(QUEUEWORKER).parent), os.environ["PATH"]])
    return {"PATH": path, "PYTHONPATH": "", "PYTHONUNBUFFERED": "1", "no_proxy": "*", "QUEUEWORKER_DSN": dsn}


@pytest.fixture
def page(request, commands, environment, tmp_path):
    def shell(line):
        return commands.spawn("sh", "-c", line, env=environment, cwd=tmp_path)

    swaps = {"8900": str(free_port()), "queueworker dashboard": f"queueworker dashboard --port {free_port()}"}
    page = Walkthrough(request.param, tmp_path, shell, swaps)
    yield page
    assert not page.untyped, "The test did not type these commands"


def test_every_recipe_is_followed():
    assert followed == set(WALKTHROUGHS)


def test_output_that_differs_from_the_page_would_be_noticed():
    shown = "ID  STATE\n…\n 1  failed  3s ago  timeout: …\n"

    assert reads_as(shown, "ID STATE\n2 ready\n1 failed 1m ago timeout: after 1 s")
    assert not reads_as(shown, "ID STATE\n1 succeeded 3s ago timeout: after 1 s")
    assert not reads_as(shown, "1 failed 3s ago timeout: after 1 s\nID STATE")


@follows("docs/tutorial.md")
def test_the_tutorial_leads_from_a_first_job_to_the_dashboard(page, environment, tmp_path):
    del environment["QUEUEWORKER_DSN"]
    worker = page.start("queueworker dev")
    environment["QUEUEWORKER_DSN"] = re.search(r"export QUEUEWORKER_DSN=(\S+)", worker.output)[1]
    environment["QUEUEWORKER_APP"] = "jobs:app"
    page.type()
    page.type()

    page.type()
    page.see_in(worker)

    jobs = tmp_path / "jobs.py"
    jobs.write_text(jobs.read_text().replace('"USD": 0.9', '"USD": 0.9, "GBP": 1.2'))
    wait_until(lambda: worker.output.count("is taking jobs") == 2, "the reload")
    page.type()

    page.type()

    dashboard = page.start("queueworker dashboard", until="http://127.0.0.1:")
    address = re.search(r"http://127.0.0.1:\d+", dashboard.output)[0]
    failed = httpx.get(f"{address}/failed", trust_env=False, timeout=60).text
    assert "jobs.build_report" in failed
    assert "jobs.fetch_rates" in failed
    assert worker.stop() == 0


@follows("docs/recipes/webhooks.md")
def test_a_busy_server_gets_the_same_signed_event_again_and_one_that_has_gone_does_not(page):
    receiver = page.start("python receiver.py", until="Listening")
    worker = page.start("queueworker work")

    page.type()

    worker.wait_for_output("Mail to zeta")
    requests = re.findall(r"(\w{64}) ({.*})", receiver.output)
    to_acme = [
        body for signed, body in requests if signed == hmac.digest(b"acme's secret", body.encode(), "sha256").hex()
    ]
    assert (len(requests), len(to_acme), len(set(to_acme))) == (3, 2, 1)


@follows("docs/recipes/pipeline.md")
def test_one_retry_resumes_the_pipeline(page, sql):
    page.start("queueworker work")

    page.type()
    page.type()

    assert sql.wait_for_all_to_end() == {"succeeded": 5}


@follows("docs/recipes/resumable-import.md")
def test_the_import_goes_on_after_a_bad_row_and_writes_each_row_once(page, sql):
    worker = page.start("queueworker work")

    page.type()
    assert sql.value("SELECT count(*) FROM product") == 3000
    page.type()

    page.see_in(worker)
    assert sql.value("SELECT count(*) FROM product") == 5000


@follows("docs/recipes/customer-schedules.md")
def test_a_customers_schedule_commits_and_rolls_back_with_their_settings(page, sql, basic):
    worker = page.start("queueworker work")

    page.type()
    page.see_in(worker)
    page.type()

    assert sql.rows("SELECT * FROM subscription") == [("acme", 7, "Asia/Tokyo")]
    assert [(each.name, each.cron) for each in basic.app.schedules.list()] == [("report:acme", "0 7 * * *")]


@follows("docs/recipes/from-celery.md")
def test_the_app_that_came_from_celery_retries_delays_and_adds_up(page, sql):
    page.start("queueworker work")

    page.type()
    page.type()

    assert [sql.outcomes(job.id) for job in sql.jobs() if job.args.get("order_id") == 2] == [["exception"]]
    assert [job.state for job in sql.jobs() if job.args.get("order_id") == 9] == ["scheduled"]


@follows("docs/recipes/two-databases.md")
def test_an_order_in_one_database_leads_to_a_mail_in_the_other(page, environment, server, migrated_template, sql):
    with temporary_database(server.dsn, template=migrated_template) as mail:
        environment |= {"ORDERS_DSN": environment.pop("QUEUEWORKER_DSN"), "MAIL_DSN": mail}
        page.start("orders:app")
        page.start("mail:app")

        page.type()
        page.type()

    assert [job.name for job in sql.jobs()] == ["orders.confirm"]
