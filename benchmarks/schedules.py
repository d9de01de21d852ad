"""How late ticks come with 100,000 schedules, and what those cost while idle: python -m benchmarks.schedules"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import click

from benchmarks.backlog import report
from queueworker import App
from queueworker.embedded import EmbeddedPostgres
from queueworker.storage.connections.database import Database
from queueworker.storage.figures.demand import queue_demand, queues_with_due_work
from queueworker.storage.schedules.ticks import Ticker
from queueworker.storage.schema.migrate import migrate

app = App()

FILL = """
SELECT queueworker.set_schedule('poll:' || n, 'poll', '1 day', jsonb_build_object('customer', n))
FROM generate_series(1, %s) AS n
"""
SPREAD = """
UPDATE queueworker.schedule
SET next_run_at = now() + make_interval(secs => %s + %s * ((args::json ->> 'customer')::float / %s))
"""
# A schedule's next tick is exactly a day after the one that it has made.
LATENESS = """
SELECT percentile_disc('{0.5,1}'::float[]) WITHIN GROUP (
    ORDER BY date_part('epoch', created_at - (next_run_at - every))
)
FROM queueworker.schedule JOIN queueworker.any_job ON id = last_job_id
"""
UNTICKED = "SELECT min(next_run_at) < now() + interval '1 hour' FROM queueworker.schedule WHERE queue = 'default'"


@app.job(name="poll")
def poll(customer: int) -> None: ...


@click.command()
@click.option("--schedules", "count", default=100_000, show_default=True)
@click.option("--spread", default=30, show_default=True, help="Seconds over which they are due, when not at once.")
@click.option("--postgres-bin", type=Path, help="PostgreSQL's programs.  [default: the embedded ones]")
def main(count: int, spread: int, postgres_bin: Path | None) -> None:
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as directory,
        EmbeddedPostgres(Path(directory), bin_dir=postgres_bin) as server,
        closing(Database(server.dsn, deadline=600)) as database,
        closing(App(server.dsn)) as reader,
    ):
        migrate(database)
        for stored in (1, count):
            database.query(FILL, (stored,))
            report(f"{stored:,} idle: a worker's look", lambda: Ticker().tick(database))
            report(f"{stored:,} idle: the operator's probe", lambda: queues_with_due_work(database, ["default"]))
            report(f"{stored:,} idle: its reading", lambda: queue_demand(database, ["default"]))
            report(f"{stored:,} idle: a page of 50", lambda: reader.control.fleet.schedules(limit=50))
        for workers in (1, 2):
            for seconds in (0, spread):
                median, longest = lateness(database, server.dsn, count, workers, seconds)
                click.echo(
                    f"| {workers} workers, due within {seconds} s | {median:.2f} s late, at most {longest:.2f} |"
                )


def lateness(database: Database, dsn: str, count: int, workers: int, spread: int) -> list[float]:
    """From a tick's time until its job is enqueued, while the same workers run those jobs."""
    database.query("TRUNCATE queueworker.job, queueworker.finished_job, queueworker.expiry")
    with running(dsn, workers):
        while len(database.query("SELECT FROM queueworker.worker WHERE expires_at > now()")) < workers:
            time.sleep(0.1)
        database.query(SPREAD, (6, spread, count))
        database.query("VACUUM ANALYZE queueworker.schedule", alone=True)
        while database.query(UNTICKED)[0][0]:
            time.sleep(0.25)
    return list(database.query(LATENESS)[0][0])


@contextmanager
def running(dsn: str, workers: int) -> Iterator[None]:
    command = [sys.executable, "-m", "queueworker", "work", "benchmarks.schedules:app", "--concurrency=2"]
    with ExitStack() as stack:
        for _ in range(workers):
            worker = subprocess.Popen(command, env=os.environ | {"QUEUEWORKER_DSN": dsn}, stderr=subprocess.DEVNULL)
            stack.enter_context(worker)
            stack.callback(worker.terminate)
        yield


if __name__ == "__main__":
    main()
