"""The steady flow while a transaction that has written stays open, so that vacuum can remove nothing, and after it."""

import sys
import time
from bisect import bisect
from itertools import pairwise
from pathlib import Path

import click
import psycopg

from benchmarks import flow
from benchmarks.stage import OURS, Stage, servers

MOST_PER_SECOND = 100_000  # sizes the ledger
LONGEST_RECOVERY = 420
SIZE = "SELECT (pg_total_relation_size('queueworker.job') + pg_total_relation_size('queueworker.claim')) / 2^20"


@click.command()
@click.option("--minutes", default=10, show_default=True, help="How long the transaction stays open.")
@click.option("--before", default=2, show_default=True, help="Minutes of flow before it, for the plain rate.")
@click.option("--postgres-bin", type=Path, required=True, help="PostgreSQL's programs.")
def main(minutes: int, before: int, postgres_bin: Path) -> None:
    """Print the rate and the size of the queue's tables for each minute. Ten minutes take about 30 GB of disk."""
    jobs = MOST_PER_SECOND * (60 * (before + minutes) + LONGEST_RECOVERY)
    with servers(postgres_bin) as running, Stage(running, OURS, jobs) as stage:
        stage.start_worker("flow", flow.FLAGS)
        stage.start([*OURS.driver, "flow", str(jobs)])
        stage.wait_until(lambda: stage.value("SELECT max(id) FROM queueworker.finished_job"))
        marks = [(time.monotonic(), "", 0.0)]

        def run_on(phase: str, seconds: float = 60) -> float:
            time.sleep(seconds)
            marks.append((time.monotonic(), phase, stage.value(SIZE)))
            print(f"{phase}: {marks[-1][2]:,.0f} MB", file=sys.stderr)
            return marks[-1][2]

        plain_size = max(run_on("before") for _ in range(before))
        with psycopg.connect(stage.dsn) as holder:
            holder.execute("CREATE TABLE held AS SELECT 1")
            for _ in range(minutes):
                run_on("held")
        released = time.monotonic()
        while run_on("after", 30) > plain_size and time.monotonic() < released + LONGEST_RECOVERY - 60:
            pass
        stage.stop_workers()
        if stage.most_runs() > 1:
            raise click.ClickException("a job ran twice")
        report(sorted(filter(None, stage.starts_so_far())), marks)


def report(starts: list[float], marks: list[tuple[float, str, float]]) -> None:
    print("| Until, s | Transaction | Jobs/s | Longest pause, s | MB |\n| --- | --- | --- | --- | --- |")
    for (began, _, _), (ended, phase, size) in pairwise(marks):
        within = starts[bisect(starts, began) : bisect(starts, ended)]
        pause = max(later - earlier for earlier, later in pairwise([began, *within, ended]))
        rate = len(within) / (ended - began)
        print(f"| {ended - marks[0][0]:.0f} | {phase} | {rate:,.0f} | {pause:.2f} | {size:,.0f} |")


if __name__ == "__main__":
    main()
