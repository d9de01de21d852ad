"""Times every page of the dashboard on a very full database: `.venv/bin/python -m benchmarks.dashboard`."""

import http.client
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from queueworker import App, batch, chain
from queueworker.embedded import EmbeddedPostgres
from queueworker.storage.connections.database import Database
from queueworker.storage.schema.migrate import migrate

JOBS = 2_000_000
LARGE = 50  # a whole page of failed jobs with 5 MB of arguments each
MEMBERS = 100_000  # of one batch, which waits for a job
SCHEDULES = 100_000
BATCH = 2 * JOBS + LARGE + 1  # its id, which comes before those of the pipeline's jobs
REPEATS = 7

_QUEUE = "(ARRAY['default', 'mail', 'reports', 'media', 'webhooks'])[n % 5 + 1]"
_ARGS = """'{"order_id":' || n || ',"locale":"en"}'"""
_FINISHED = """
INSERT INTO queueworker.finished_job (
    id, run_at, created_at, started_at, finished_at, priority, attempts, has_runs,
    state, queue, name, failure_reason, error, args
) SELECT n, now(), now(), now(), now(), 0, 1, false,"""
FILL = [
    f"""{_FINISHED} CASE WHEN failed THEN 'failed' ELSE 'succeeded' END, {_QUEUE}, 'shop.job_' || n % 13,
        CASE WHEN failed THEN 'exception' END,
        CASE WHEN failed THEN 'ValueError: order ' || n || E'\\n\\n' || repeat(E'  File "jobs.py", line 1\\n', 20) END,
        {_ARGS}
    FROM generate_series(1, {JOBS}) AS n, LATERAL (SELECT n % 19 = 0 AS failed) AS one_in_19""",
    # A tenth each is parked under a limit, takes turns, will expire, and is due later.
    f"""INSERT INTO queueworker.job (
        id, run_at, created_at, priority, queue, name, args, waits_for, limit_key, lane, fair_key, turn, expires
    ) OVERRIDING SYSTEM VALUE
    SELECT n, now() + CASE kind WHEN 'later' THEN interval '1d' ELSE '0' END, now(), 0, {_QUEUE},
           'shop.' || coalesce(kind, 'job_' || n % 13), {_ARGS},
           CASE kind WHEN 'parked' THEN 'limit' WHEN 'later' THEN 'time' END,
           CASE kind WHEN 'parked' THEN 'customer ' || n % 997 END,
           CASE kind WHEN 'fair' THEN 'shop.fair' ELSE '' END,
           CASE kind WHEN 'fair' THEN n % 997 END, CASE kind WHEN 'fair' THEN n END,
           CASE kind WHEN 'expiring' THEN interval '1d' END
    FROM generate_series({JOBS + 1}, {2 * JOBS}) AS n,
         LATERAL (SELECT (ARRAY['parked', 'fair', 'expiring', 'later'])[n / 5 % 10 + 1] AS kind) AS kinds""",
    """INSERT INTO queueworker.job_rule (name, rate_count, rate_window, key_args, fair_args)
    VALUES ('shop.parked', 10, 60, '{"locale": null}', NULL), ('shop.fair', NULL, NULL, '{}', '{"locale": null}')""",
    f"""WITH large AS MATERIALIZED (
        SELECT '{{"rows":[' || string_agg('{{"sku":"' || md5(n::text) || '","count":1}}', ',') || ']}}' AS args
        FROM generate_series(1, 95000) AS n
    ) {_FINISHED} 'failed', 'media', 'shop.large', 'exception', 'ValueError: too large', args
    FROM large, generate_series({2 * JOBS + 1}, {2 * JOBS + LARGE}) AS n""",
    f"""INSERT INTO queueworker.activity
    SELECT date_bin('10s', now(), 'epoch') - n / 5 * interval '10s', 100, 1, 20, 50, 0, {_QUEUE}
    FROM generate_series(0, 5 * 8640) AS n""",
    """INSERT INTO queueworker.worker (id, expires_at, concurrency, name, queues, policies, release)
    SELECT n, now() + interval '1d', 4, 'pod-' || n, '{default}', '{}', '' FROM generate_series(1, 100) AS n""",
    """INSERT INTO queueworker.schedule (name, queue, next_run_at)
    SELECT 'shop.tick_' || n, 'default', now() FROM generate_series(1, 100) AS n""",
    f"""INSERT INTO queueworker.schedule (at_run_time, name, queue, next_run_at, job_name, placement, args, last_job_id)
    SELECT true, 'report:' || n, {_QUEUE}, now() + n * interval '1s', 'shop.report', '{{}}', {_ARGS}, n
    FROM generate_series(1, {SCHEDULES}) AS n""",
    "INSERT INTO queueworker.batch (total) SELECT 100 FROM generate_series(1, 10000)",
    f"SELECT setval(pg_get_serial_sequence('queueworker.job', 'id'), {BATCH - 1})",
]
PAGES = [
    "/",
    "/?span=24h",
    "/queues",
    "/jobs",
    "/jobs?state=ready",
    "/jobs?state=scheduled",
    "/jobs?state=running",
    "/jobs?state=succeeded",
    "/jobs?state=failed",
    "/jobs?state=cancelled",
    "/jobs?name=shop.parked",
    "/jobs?search=absent",
    "/jobs?state=failed&search=absent",
    f"/jobs/{2 * JOBS}",
    f"/jobs/{2 * JOBS + 1}",
    f"/jobs/{2 * JOBS - 49}",  # parked
    f"/jobs/{BATCH + 1}",
    "/failed",
    "/failed?search=order",
    "/bulk/retry?state=failed&reason=exception&error_type=ValueError",
    "/bulk/cancel?state=ready",
    "/workers",
    "/schedules",
    "/schedules?prefix=report:9",
    "/batches",
    f"/batches/{BATCH}",
]


def fill(dsn: str) -> None:
    with closing(Database(dsn, deadline=1800)) as database:
        migrate(database)
        for statement in FILL:
            database.query(statement)
        with closing(App(dsn)) as app:
            step = app.job(name="shop.step")(lambda: None).prepare
            chain(step(), batch((step() for _ in range(MEMBERS)), on_success=step())).enqueue()
        database.query("VACUUM ANALYZE", alone=True)
        database.query("CHECKPOINT")


def measure(dsn: str) -> None:
    command = [sys.executable, "-m", "queueworker", "dashboard", "--port=0"]
    with subprocess.Popen(command, env={"QUEUEWORKER_DSN": dsn}, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(word for word in server.stdout.readline().split() if word.startswith("http"))
            print("| Page | Median, ms | Slowest, ms |\n| --- | --- | --- |")
            with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
                for page in PAGES:
                    times = [_time(connection, page) for _ in range(REPEATS)]
                    print(f"| `{page}` | {statistics.median(times):.0f} | {max(times):.0f} |", flush=True)
        finally:
            server.terminate()


def _time(connection: http.client.HTTPConnection, page: str) -> float:
    started = time.perf_counter()
    connection.request("GET", page)
    response = connection.getresponse()
    response.read()
    if response.status != 200:
        sys.exit(f"{page} answered with {response.status}")
    return (time.perf_counter() - started) * 1000


if __name__ == "__main__":
    # Only the filling writes, so these two shorten the wait and leave the figures alone.
    quick_fill = {"fsync": "off", "max_wal_size": "4GB"}
    with tempfile.TemporaryDirectory() as folder, EmbeddedPostgres(Path(folder), settings=quick_fill) as postgres:
        fill(postgres.dsn)
        measure(postgres.dsn)
