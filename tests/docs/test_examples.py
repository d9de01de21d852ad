"""Every Python and SQL block of the docs, run on a real database. A test supplies only what its page leaves open."""

import asyncio
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import ANY, Mock
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import httpx
import psycopg
import pytest
import sqlalchemy
from fastapi import FastAPI
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from pydantic import BaseModel
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from queueworker import Release, current_job
from tests.docs.manual import PAGES, WALKTHROUGHS, blocks
from tests.support.sql import Sql
from tests.support.waiting import wait_until
from tests.support.workers import QUEUEWORKER

RUNNABLE = ("python", "sql")
NOT_RUN = ("sh", "console", "text", "yaml", "dockerfile", "mermaid", "promql")
covered = {block for page in WALKTHROUGHS for block in blocks(page, "python")}  # by test_walkthroughs.py


def follows(page, *sections):
    """Give the test a `reader` of these sections, or of the whole page. It fails unless it runs all their blocks."""
    chosen = [block for block in blocks(page, *RUNNABLE) if not sections or block.section in sections]
    covered.update(chosen)
    return pytest.mark.parametrize("reader", [chosen], indirect=True, ids=[page])


def test_no_example_is_passed_over():
    # By exclusion, so that a block marked `py`, or not marked at all, is noticed too.
    examples = {block for page in PAGES for block in blocks(page) if block.language not in NOT_RUN}

    assert examples - covered == set(), "Write a test that `follows` these"


@pytest.fixture
def shell(commands, tmp_path):
    """Runs a line in the reader's folder, where nothing of this repository's examples can be imported."""
    path = os.pathsep.join([str(Path(QUEUEWORKER).parent), os.environ["PATH"]])
    environment = {"PATH": path, "PYTHONPATH": "", "PYTHONUNBUFFERED": "1"}
    return lambda line, **env: commands.spawn("sh", "-c", f"exec env {line}", env=environment | env, cwd=tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(name, *parts):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\n".join(parts))

    return write


def shell_line(page, words):
    return next(line for block in blocks(page, "sh") for line in block.text.splitlines() if words in line)


def stub(app, name, function=lambda: None, **options):
    return app.job(name=f"shop.jobs.{name}", **options)(function)


def ended(runs):
    return [(run.name.removeprefix("shop.jobs."), run.outcome) for run in runs]


@contextmanager
def worker_for(app, job_queue):
    """For an example that enqueues a job and then waits for it."""
    with ThreadPoolExecutor() as threads:
        worker = threads.submit(wait_until, lambda: job_queue.drain(app), "the example's job")
        yield
        worker.result()


@follows("README.md")
@pytest.mark.parametrize("command", ["dev", "work"])
def test_the_readmes_job_runs_when_its_steps_are_followed(reader, shell, write, dsn, command):
    module = reader.copy()
    write(module.splitlines()[0].removeprefix("# "), module)
    write(
        "enqueue.py",
        "import os, psycopg",
        "from shop.jobs import send_receipt",
        "conn = psycopg.connect(os.environ['QUEUEWORKER_DSN'])",
        reader.copy(),
        "conn.rollback()",
    )

    worker = shell(shell_line("README.md", f"queueworker {command} "), QUEUEWORKER_DSN=dsn)
    worker.wait_for_output("is taking jobs")
    if command == "dev":
        dsn = re.search(r"export QUEUEWORKER_DSN=(\S+)", worker.output)[1]
    assert shell(f"{sys.executable} enqueue.py", QUEUEWORKER_DSN=dsn).wait() == 0

    with closing(Sql(dsn)) as sql:
        assert sql.wait_for_all_to_end() == {"succeeded": 1}
        worker.wait_for_output("Receipt for order 42")
        sql.enqueue("shop.jobs.send_receipt", {"order_id": "many"}, queue="mail")
        worker.wait_for_output("{'order_id': 'many'} invalid_args")
    assert worker.stop() == 0


@follows("docs/guide/jobs.md")
def test_jobs_are_defined_enqueued_released_failed_and_timed(reader, job_queue):
    reader.run()
    app = reader.app

    with psycopg.connect(job_queue.dsn, autocommit=True) as conn:
        conn.execute("CREATE TABLE orders (id int)")
        reader.run(conn=conn, order_ids=[1, 2])
    [vip] = app.control.list(queue="vip")
    vip = app.control.get(vip.id)
    assert (vip.state, vip.priority) == ("scheduled", 10)
    assert ended(job_queue.drain(app, fast_forward=True)) == [("send_receipt", "succeeded")] * 6

    reader.run(is_rate_limited=Mock(side_effect=[True, False, False]), is_closed=lambda account_id: account_id == 2)
    reader.run()
    reader.sync_account.enqueue(1)
    assert [run.outcome for run in job_queue.drain(app, fast_forward="30s")] == ["released", "succeeded"]
    closed = reader.sync_account.enqueue(2)
    assert ended(job_queue.drain(app, raise_errors=False))[1:] == [("sync_account:on_failure", "succeeded")]
    assert "the account is closed" in app.control.get(closed.id).error

    reader.run(time=time, statsd=Mock())
    reader.send_receipt.enqueue(42)
    job_queue.drain(app)
    reader.statsd.timing.assert_called_once_with("shop.jobs.send_receipt", ANY)


@follows("docs/guide/unique.md")
def test_calls_become_one_job_and_a_job_enqueues_itself(reader, job_queue):
    reader.run()
    reader.run(export_page=lambda page: page < 3)
    reader.export.enqueue()
    reader.run()

    assert ended(job_queue.drain(reader.app)) == [("refresh", "succeeded"), *[("export", "succeeded")] * 3]
    job_queue.assert_enqueued(reader.reindex, "acme", 99)
    assert ended(job_queue.drain(reader.app, fast_forward="5s")) == [("reindex", "succeeded")]


@follows("docs/guide/control.md", "Controlling jobs from Python")
def test_failed_jobs_are_found_and_retried_and_a_queue_is_cancelled(reader, app, job_queue):
    send_receipt = stub(app, "send_receipt", lambda: 1 / 0, queue="mail")
    app.enqueue_many(send_receipt.prepare() for _ in range(43))
    job_queue.drain(app, raise_errors=False)
    report = send_receipt.options(queue="reports").enqueue()

    reader.run(app=app)

    assert reader.job.state == "failed"
    assert [job.id for job in app.control.list(state="ready")] == [43, 42]
    assert app.control.get(report.id).state == "cancelled"
    assert app.control.paused_queues() == []


@follows("docs/guide/control.md", "Return values")
def test_a_return_value_arrives_with_its_type(reader, app, job_queue):
    price_basket = stub(app, "price_basket", lambda basket_id: Decimal("19.90"))

    with worker_for(app, job_queue):
        reader.run(app=app, price_basket=price_basket, basket_id=1, Decimal=Decimal)

    assert reader.total == Decimal("19.90")


@follows("docs/guide/control.md", "Long jobs", "The start and end of a job process", "Carrying context to a job")
def test_a_long_job_runs_between_process_hooks_and_sees_its_context(reader, app, job_queue):
    rows, seen = [SimpleNamespace(title="a"), SimpleNamespace(title="b")], []
    reader.run(app=app, load_unindexed=lambda: rows, index=lambda row: seen.append((row.title, current_job().meta)))
    reader.run()
    reader.run(current_request_id=lambda: "r1")

    reader.reindex.enqueue()

    assert ended(job_queue.drain(app)) == [("reindex", "succeeded")]
    assert seen == [("a", {"request_id": "r1"}), ("b", {"request_id": "r1"})]


@follows("docs/guide/limits.md", "Concurrency and rate limits")
def test_limited_jobs_all_run_in_the_end(reader, app, job_queue):
    reader.run(app=app)

    app.enqueue_many(reader.sync_account.prepare(1) for _ in range(2))
    app.enqueue_many(reader.call_api.prepare("/") for _ in range(101))

    assert [run.outcome for run in job_queue.drain(app, fast_forward=True)] == ["succeeded"] * 103


@follows("docs/guide/limits.md", "Fairness")
def test_the_small_customer_does_not_wait_for_the_big_one(reader, app, job_queue):
    reader.run(app=app, range=lambda _: range(5))

    runs = job_queue.drain(app)

    assert [job_queue.control.get(run.job_id).args["customer"] for run in runs[:3]] == ["big", "small", "big"]


@follows("docs/guide/schedules.md", "At run time")
def test_schedules_are_set_and_removed_from_python_and_sql(reader, app, job_queue):
    with psycopg.connect(job_queue.dsn) as conn:
        reader.run(app=app, conn=conn)
        conn.commit()
        assert [schedule.name for schedule in app.schedules.list()] == ["report:zeta"]
        conn.execute(reader.copy())

    runs = job_queue.drain(app, fast_forward="13h")

    assert [job_queue.control.get(run.job_id).args for run in runs] == [{"customer": "acme"}] * 2


@follows("docs/guide/schedules.md", "In code")
def test_a_worker_stores_the_schedule(reader, shell, write, dsn, basic):
    write("jobs.py", "from queueworker import App", "app = App()", reader.copy())

    shell("queueworker work jobs:app", QUEUEWORKER_DSN=dsn)

    [schedule] = wait_until(lambda: [s for s in basic.app.control.fleet.schedules() if s.cron], "the schedule")
    assert schedule.next_run_at.astimezone(ZoneInfo("Europe/Paris")).strftime("%H:%M") == "03:00"


@follows("docs/guide/workflows.md")
def test_a_chain_runs_in_order_and_a_cancelled_batch_reports_trouble(reader, app, job_queue):
    steps = {name: stub(app, name, lambda url: None) for name in ("fetch", "resize", "publish")}
    reader.run(url="cat.jpg", **steps)
    assert [run.job_id for run in job_queue.drain(app)] == [reader.first.id, reader.second.id, reader.third.id]

    completions = {name: stub(app, name) for name in ("send_summary", "report_trouble")}
    reader.run(app=app, import_row=stub(app, "import_row", lambda n: None), **completions)
    assert ended(job_queue.drain(app)) == [("report_trouble", "succeeded")]
    assert app.control.batch(reader.enqueued.id).cancelled == 100_000

    for words in 12, 20:
        reader.run()
        job_queue.drain(app)
        assert app.control.wait(reader.total.id) == words


@follows("docs/guide/resuming.md")
def test_jobs_go_on_where_their_last_run_stopped(reader, job_queue):
    dsn, encode = os.environ["QUEUEWORKER_DSN"], Mock(return_value="1.mp4")
    reader.run(encode=encode, upload=Mock(side_effect=[Release, "/1.mp4"]), announce=lambda url: None)
    reader.run(psycopg=psycopg, dsn=dsn)
    reader.run(download=lambda url: asyncio.sleep(0, 5))
    with closing(Sql(dsn)) as sql, closing(reader.app) as app:
        sql.rows("CREATE TABLE imported (line text)")
        published, mirrored = reader.publish.enqueue(1), reader.mirror.enqueue("/1.mp4")
        reader.import_rows.enqueue(["row"] * 1500)
        job_queue.drain(app)
        reader.run(job_id=mirrored.id)

        assert (app.control.wait(published), encode.call_count) == ("/1.mp4", 1)
        assert sql.value("SELECT count(*) FROM imported") == 1500
        assert (reader.info.steps, reader.info.saved) == ({"download": 5}, {"verified": True})
        sql.rows("DROP TABLE imported")


@follows("docs/guide/testing.md")
def test_the_sample_tests_pass_and_a_failed_assertion_reads_as_shown(reader, app, job_queue):
    outbox, gateway = [], Mock()

    @app.job(name="shop.jobs.send_receipt", queue="mail")
    def send_receipt(order_id: int, *, locale: str = "en") -> None:
        outbox.append(SimpleNamespace(subject="Your receipt"))

    mistaken = send_receipt.enqueue(41)
    with pytest.raises(AssertionError) as failure:
        job_queue.assert_enqueued(send_receipt, 42)
    assert f"AssertionError: {failure.value}\n" in [block.text for block in blocks("docs/guide/testing.md", "text")]
    app.control.delete(mistaken.id)

    reader.run(app=app, send_receipt=send_receipt, checkout=send_receipt.enqueue)
    reader.test_checkout_sends_a_receipt(job_queue, outbox)

    reader.run(charge_order=stub(app, "charge_order", lambda order_id: gateway.charge(), tries=3))
    reader.test_a_charge_is_retried(job_queue, gateway)


@follows("docs/operations/dashboard.md")
@pytest.mark.parametrize(("is_staff", "status"), [(True, 200), (False, 403)])
def test_the_mounted_dashboard_admits_only_staff(reader, app, is_staff, status):
    reader.run(app=app, web=FastAPI())

    async def with_session(scope, receive, send):
        await reader.web(scope | {"session": {"is_staff": is_staff}}, receive, send)

    client = httpx.AsyncClient(transport=httpx.ASGITransport(with_session))
    assert asyncio.run(client.get("https://shop.example.com/admin/jobs/")).status_code == status


@follows("docs/reference/database.md")
def test_a_job_is_enqueued_with_sql(reader, sql, workers):
    job_id = sql.value(reader.copy())

    workers.drain("shop.jobs:app")

    assert sql.job(job_id).state == "succeeded"


@follows("docs/operations/upgrades.md", "Migrations")
def test_an_open_transaction_is_found(reader, sql):
    with psycopg.connect(sql.dsn) as forgotten:
        forgotten.execute("SELECT 1")

        assert forgotten.info.backend_pid in [row.pid for row in sql.rows(reader.copy())]


@follows("docs/operations/upgrades.md", "Grants")
def test_the_grants_are_enough_to_enqueue_with_sql_and_to_work(reader, private_server, workers):
    url = urlsplit(private_server.dsn)  # A role belongs to the whole server.
    as_shop = url._replace(netloc=f"shop:secret@{url.hostname}:{url.port}").geturl()
    with closing(Sql(private_server.dsn)) as owner, closing(Sql(as_shop)) as shop:
        owner.rows("CREATE ROLE shop LOGIN PASSWORD 'secret'")

        owner.rows(reader.copy())
        job_id = shop.enqueue("shop.jobs.send_receipt", {"order_id": 42}, queue="mail")
        workers.drain("shop.jobs:app", dsn=as_shop, no_migrate=True)

        assert shop.job(job_id).state == "succeeded"


@follows("docs/operations/connections.md")
def test_a_dsn_function_is_called_at_each_connect(reader, dsn, sql):
    given = conninfo_to_dict(dsn)
    fetch_token = Mock(return_value=given.pop("password"))
    reader.run(fetch_token=fetch_token, DATABASE=make_conninfo(**given))
    job = reader.app.job(name="job")(lambda: None)

    for _ in range(2):
        job.enqueue()
        reader.app.close()

    assert (fetch_token.call_count, len(sql.jobs())) == (2, 2)


@follows("docs/operations/monitoring.md")
def test_the_runbooks_queries_find_a_job_that_ran_out_of_memory(reader, app, job_queue):
    job = stub(app, "greedy", lambda: Mock(side_effect=MemoryError)()).enqueue()
    job_queue.drain(app, raise_errors=False)

    with closing(Sql(job_queue.dsn)) as sql:
        assert [row.id for row in sql.rows(reader.copy())] == [job.id]
        assert [row[:2] for row in sql.rows(reader.copy())] == [("shop.jobs.greedy", "oom_killed")]


@follows("docs/guide/frameworks.md", "SQLAlchemy")
def test_a_job_commits_with_its_order_and_leaves_no_session_behind(reader, app, job_queue):
    class Base(orm.DeclarativeBase): ...

    class Order(Base):
        __tablename__ = "orders"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    url = sqlalchemy.make_url(job_queue.dsn).set(drivername="postgresql+psycopg")
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    Base.metadata.create_all(engine)
    send_receipt = stub(app, "send_receipt", lambda order_id: reader.Session.add(Order()))

    async_session = AsyncSession(create_async_engine(url, poolclass=sqlalchemy.NullPool))
    reader.run(
        Session=orm.Session, engine=engine, order=Order(), send_receipt=send_receipt, async_session=async_session
    )
    assert [job.args for job in job_queue.enqueued(send_receipt)] == [{"order_id": 1}, {"order_id": 42}]

    # The page's engine is for a host of its reader's.
    reader.run(
        app=app,
        create_engine=lambda _, **options: sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, **options),
        scoped_session=orm.scoped_session,
        sessionmaker=orm.sessionmaker,
    )
    assert len(job_queue.drain(app)) == 2
    assert not reader.Session.registry.has()


@follows("docs/guide/frameworks.md", "Django")
def test_a_django_project_runs_its_jobs_and_on_django_6_its_tasks(reader, shell, write, dsn, sql):
    options = conninfo_to_dict(dsn)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
    write(
        "mysite/settings.py", f"DATABASES = { {'default': database} }", "INSTALLED_APPS = ['newsletter']", reader.copy()
    )
    write("newsletter/jobs.py", reader.copy())
    write("newsletter/__init__.py")
    jobs = [sql.enqueue("newsletter.jobs.count_subscribers")]
    if find_spec("django.tasks"):
        write("newsletter/tasks.py", "from django.tasks import task", "@task", "def welcome(): pass")
        jobs.append(sql.enqueue("newsletter.tasks.welcome", {"args": [], "kwargs": {}}, queue="mail"))

    shell(shell_line("docs/guide/frameworks.md", "queueworker work "))

    assert {sql.wait_for_end(job_id).state for job_id in jobs} == {"succeeded"}


@follows("docs/guide/frameworks.md", "pydantic")
def test_models_go_into_a_job_and_come_out_of_it(reader, app, job_queue):
    class Basket(BaseModel):
        prices: list[Decimal]

    class Coupon(BaseModel): ...

    class Quote(BaseModel):
        total: Decimal

    with worker_for(app, job_queue):
        reader.run(app=app, Basket=Basket, Coupon=Coupon, Quote=Quote, basket=Basket(prices=[1, 2]))

    assert reader.quote == Quote(total=3)


# These two libraries keep their settings for the whole process, so their examples run in a worker.
APP = """
from queueworker import App
app = App()
@app.job
def broken(): raise ValueError("no stock")
"""


@follows("docs/guide/frameworks.md", "OpenTelemetry")
def test_a_run_is_exported_as_a_span(reader, shell, write, dsn, sql):
    imports = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter as OTLPSpanExporter
"""
    write("jobs.py", APP, imports, reader.copy())
    sql.enqueue("jobs.broken")

    worker = shell("queueworker work jobs:app --stop-when-empty", QUEUEWORKER_DSN=dsn)

    assert worker.wait() == 0
    assert '"kind": "SpanKind.CONSUMER"' in worker.output


@follows("docs/guide/frameworks.md", "Sentry")
def test_a_failure_becomes_an_event_and_runs_the_apps_hook(reader, shell, write, dsn, sql):
    print_events = """
import functools, sentry_sdk
sentry_sdk.init = functools.partial(sentry_sdk.init, before_send=lambda event, _: print("Event", event["tags"]))
"""
    write("jobs.py", APP, print_events, reader.copy(), reader.copy())
    sql.enqueue("jobs.broken")

    worker = shell("queueworker work jobs:app --stop-when-empty", QUEUEWORKER_DSN=dsn, SENTRY_DSN="")

    assert worker.wait() == 0
    assert "Event {'job_name': 'jobs.broken'" in worker.output
    assert [(job.name, job.state) for job in sql.jobs()][1:] == [("jobs.broken:on_failure", "succeeded")]
