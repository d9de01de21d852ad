"""Counts that equal their lists, and the pages that say why a job waits."""

import html
import re

import pytest
from click.testing import CliRunner

from queueworker import App, batch, chain
from queueworker.cli import main
from queueworker.rules.job import Limit
from queueworker.storage.connections.database import Database
from queueworker.storage.figures import stats
from tests.dashboard.test_forms import form_on, notice
from tests.features.puppet import Puppet


@pytest.fixture
def app(dsn):
    app = App(dsn)
    yield app
    app.close()


@pytest.fixture
def job(app):
    return app.job(name="plain")(lambda: None)


@pytest.fixture
def worker(dsn):
    database = Database(dsn, deadline=60)
    yield Puppet(database, {"plain": None, "limited": Limit(rate_count=1, rate_window=3600)})
    database.close()


def words(client, path):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", client.get(path).raise_for_status().text)).split())


def test_every_count_equals_the_list_that_it_links_to(app, job, worker, client, sql, monkeypatch):
    for _ in range(9):
        job.enqueue()
    worker.claim(prefetch=True)
    sql.rows("SELECT queueworker.enqueue('limited', '{}') FROM generate_series(1, 88)")
    chain(job.prepare(), job.prepare(), job.options(queue="steps").prepare()).enqueue()
    job.options(delay="1h").enqueue()
    sql.rows("UPDATE queueworker.job SET expires = '0s' WHERE id = %s", job.enqueue().id)

    links = re.findall(r'href="/ops/jobs(/jobs\?[^"]*state=\w+)">(?:\w+<b>)?(\d+)<', client.get("/").text)
    counts = {html.unescape(path): int(count) for path, count in links}
    assert counts["/jobs?state=ready"] == 89
    assert [counts[f"/jobs?queue={queue}&state=scheduled"] for queue in ("default", "steps")] == [2, 1]
    for path, count in counts.items():
        assert f"Jobs {count} job" in words(client, path)
        assert app.control.count(**dict(re.findall(r"(\w+)=(\w+)", path))) == count
    assert "87 of them for a limit Running 9 8 of them only prefetched" in words(client, "/")
    assert (
        app.control.fleet.queues()[0].waiting == 3
    )  # what the autoscaler sees, with the job that a worker must expire
    assert "rate limit of 1 per 1h" in words(client, "/jobs?state=ready")

    monkeypatch.setattr(stats, "EXACT_UP_TO", 20)
    monkeypatch.setattr("queueworker.storage.people.browse.WINDOW", 60)
    assert "Waiting ~89" in words(client, "/")
    assert "Jobs About 89 jobs" in words(client, "/jobs?state=ready")
    assert "Jobs At least 55 jobs" in words(client, "/jobs?name=limited")


def test_a_page_tells_of_runs_and_cancels_and_runs_a_job_now(app, job, worker, client, sql):
    later = job.options(delay="2h").enqueue().id
    sql.rows(
        "INSERT INTO queueworker.run (job_id, claim_id, started_at, finished_at, outcome, worker_id, error) "
        "SELECT %s, n, now(), now(), 'released', '', 'Not yet' FROM generate_series(1, 130) AS n",
        later,
    )
    sql.rows("UPDATE queueworker.job SET has_runs = true")

    page = words(client, f"/jobs/{later}")
    for expected in ("Its last run released it", "Its last run was released", "the last 100 of 130", "Runs 130"):
        assert expected in page
    assert "Last error" not in page
    assert "Not yet" not in words(client, "/jobs")
    assert "Bring forward 1 job?" in words(client, "/bulk/run_now?state=scheduled")
    form = form_on(client.get(f"/jobs/{later}"))
    answer = client.post(f"/jobs/{later}/run_now", data=form, follow_redirects=True)
    assert notice(answer) == f"Brought forward job {later}."

    worker.claim()
    app.control.cancel(later)
    assert all("running cancelling" in words(client, path) for path in ("/jobs", f"/jobs/{later}"))


def test_a_pipeline_is_drawn_and_questions_count_the_jobs_behind(app, job, worker, client, sql):
    members = (chain(job.prepare(), job.prepare()) for _ in range(100))
    chain(batch(members, name="pages", allowed_failures=1), *(job.prepare() for _ in range(20))).enqueue()
    first, *failing = worker.claim(3)
    sql.rows("INSERT INTO queueworker.checkpoint VALUES (%s, 1, now(), 1, 'upload', '7')", first.id)

    page = words(client, f"/jobs/{first.id}")
    assert f"plain #{first.id} running upload plain #{first.id + 1} scheduled" in page
    assert "97 other members" in page
    assert "later steps" in page
    assert "21 other jobs further on in the pipeline will be cancelled." in client.get(f"/jobs/{first.id}").text

    worker.record(failed=failing)
    assert "2 failed 98 unfinished of 100 Cancelled, because 2 failed and it allows 1." in words(client, "/batches")
    assert all(f"#{each.id} failed" in words(client, "/batches/1") for each in failing)
    assert "Retry 2 jobs? Each keeps" in (question := words(client, "/bulk/retry?state=failed"))
    assert "2 other jobs of the same pipeline will be retried too." in question
    assert "2 other jobs kept only for a retry will be deleted" in words(client, "/bulk/delete?state=failed")


def test_a_batch_that_was_cancelled_on_request_does_not_blame_later_failures(app, job, worker, client):
    batch((job.prepare() for _ in range(3)), allowed_failures=0).enqueue()
    running = worker.claim(1)
    app.control.cancel_batch(1)

    worker.record(failed=running)

    assert "1 failed 2 cancelled of 3 Cancelled on request." in words(client, "/batches")


def test_a_schedule_shows_the_fault_of_its_last_job_and_not_a_release(app, job, sql):
    app.schedules.set("nightly", job.prepare(), cron="0 3 * * *")
    job_id = app.control.fleet.run_schedule("nightly")
    sql.rows("UPDATE queueworker.job SET has_runs = true")

    for number, (outcome, shown) in enumerate([("exception", "Its message"), ("released", None)]):
        sql.rows(
            "INSERT INTO queueworker.run (job_id, claim_id, started_at, finished_at, outcome, worker_id, error) "
            "VALUES (%s, %s, now(), now(), %s, '', 'Its message')",
            *(job_id, number, outcome),
        )
        assert app.control.fleet.schedules()[0].last_error == shown


def test_a_schedule_shows_its_failure_while_later_ticks_wait_and_until_one_succeeds(app, job, worker, client, sql, dsn):
    def tick():
        sql.rows("UPDATE queueworker.schedule SET next_run_at = now()")
        worker.keep_schedules()

    app.schedules.set("hourly", job.prepare(), every="1h")
    tick()
    [failed] = worker.claim()
    worker.record(failed=[failed])

    for add_job in (tick, tick, lambda: app.control.fleet.run_schedule("hourly")):
        add_job()
        schedule = app.schedules.get("hourly")
        assert (schedule.last_state, schedule.last_error, schedule.error_job_id) == ("ready", "no", failed.id)
    assert f"Job #{failed.id}: no" in words(client, "/schedules")
    assert f"after #{failed.id}: no" in CliRunner().invoke(main, ["schedules", f"--dsn={dsn}"]).output

    worker.record(succeeded=worker.claim())
    assert app.schedules.get("hourly").last_error is None
    tick()
    assert app.schedules.get("hourly").last_error is None
