"""Upgrades a large table from version 1 while producers enqueue, and then to a next release while workers work.

python -m benchmarks.migration
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import psycopg

from queueworker.embedded import EmbeddedPostgres
from tests.upgrades import releases
from tests.upgrades.releases import THIS, Release

DRIVER = "benchmarks.drivers.with_any_release"
CHUNK = 10_000
PRODUCERS = 2


def fill(connection: psycopg.Connection, jobs: int) -> None:
    """Every fifth job is delayed. The migration has to rewrite those."""
    args = "\n".join(json.dumps({"n": n}) for n in range(CHUNK))
    for chunk in range(jobs // CHUNK):
        connection.execute(
            "SELECT queueworker.insert_jobs('work', 'backlog', 0, now() + make_interval(days => %s), NULL, %s)",
            (int(chunk % 5 == 4), args),
        )
    connection.execute("VACUUM ANALYZE queueworker.job")
    connection.execute("CHECKPOINT")


@contextmanager
def started(release: Release, dsn: str, *arguments: str, until: str) -> Iterator[subprocess.Popen[str]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [sys.executable, "-m", *arguments]
    with subprocess.Popen(command, env=os.environ | release.env(dsn), text=True, **pipes) as process:
        try:
            said = ""
            while until not in (line := process.stdout.readline()):
                if not line:
                    raise click.ClickException(f"{' '.join(arguments)} did not start: {said}")
                said += line
            yield process
        finally:
            process.terminate()


def upgrade(dsn: str, old: Release, new: Release) -> None:
    with ExitStack() as stack:
        producers = [stack.enter_context(started(old, dsn, DRIVER, until="ready")) for _ in range(PRODUCERS)]
        began = time.monotonic()
        new.migrate(dsn)
        click.echo(f"Migration: {time.monotonic() - began:.1f} s")
        time.sleep(1)
        reports = [json.loads(producer.communicate()[0]) for producer in producers]
    click.echo(f"Enqueues: {sum(report['enqueues'] for report in reports):,}")
    click.echo(f"Longest enqueue: {max(report['longest'] for report in reports):.2f} s")
    click.echo(f"Errors of producers: {[error for report in reports for error in report['errors']]}")


def upgrade_under_workers(connection: psycopg.Connection, dsn: str, new: Release) -> None:
    """One worker drains the backlog. The other takes the producers' jobs, whose waits show any stall."""
    with ExitStack() as stack:
        work = "queueworker", "work", f"{DRIVER}:app", "--queues"
        workers = [
            stack.enter_context(started(THIS, dsn, *work, queue, until="is taking jobs"))
            for queue in ("backlog", "probes")
        ]
        wait_for_probes(connection)
        [since] = connection.execute("SELECT now()").fetchone()
        upgrade(dsn, THIS, new)
        wait_for_probes(connection)
        for worker in workers:
            worker.terminate()
        lines = [line for worker in workers for line in worker.communicate()[0].splitlines()]
    longest, drained = connection.execute(
        """
        SELECT date_part('epoch', max(started_at - created_at) FILTER (WHERE name = 'probe')),
               count(*) FILTER (WHERE name = 'work')
        FROM queueworker.finished_job WHERE started_at > %s
        """,
        (since,),
    ).fetchone()
    click.echo(f"Longest wait from enqueue to start: {longest:.2f} s")
    click.echo(f"Jobs of the backlog that ran meanwhile: {drained:,}")
    complaints = [line for line in lines if '"level":"info"' not in line]
    click.echo(f"Warnings and errors of workers: {complaints}")


def wait_for_probes(connection: psycopg.Connection) -> None:
    while connection.execute(
        "SELECT FROM queueworker.job WHERE queue = 'probes' AND waits_for IS NULL LIMIT 1"
    ).rowcount:
        time.sleep(0.5)


@click.command()
@click.option("--jobs", default=5_000_000, show_default=True)
def main(jobs: int) -> None:
    """PostgreSQL is the embedded one, with its default durability and memory."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))  # /tmp may be in memory
        old, following = releases.version_1(folder / "old"), releases.with_next_schema(folder / "next")
        dsn = stack.enter_context(EmbeddedPostgres(folder / "server")).dsn
        connection = stack.enter_context(psycopg.connect(dsn, autocommit=True))
        old.migrate(dsn)
        fill(connection, jobs)

        click.echo(f"From version 1, with {jobs:,} jobs. The queue stands still for the whole migration.")
        upgrade(dsn, old, THIS)
        click.echo("\nTo a next release, with two new columns, a new index and a changed claim.")
        upgrade_under_workers(connection, dsn, following)


if __name__ == "__main__":
    main()
