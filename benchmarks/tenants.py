"""Limits and fairness, as an application with many customers uses them."""

import time
from contextlib import closing
from pathlib import Path
from statistics import mean

from benchmarks.compared import Figures
from benchmarks.stage import OURS, Queue, Servers, Stage
from queueworker.rules.job import Limit, Policy
from queueworker.storage.connections.database import Database
from queueworker.storage.workers import claims, declarations, registry
from queueworker.storage.workers.results import Results, record

JOBS = 100_000


def _enqueue(stage: Stage, call: str, ids: range) -> None:
    stage.python(f"from with_limits import *\napp.enqueue_many({call} for i in {ids})")


def _drain(servers: Servers, workers: int, call: str, jobs: int = JOBS) -> float:
    with Stage(servers, OURS, jobs) as stage:
        _enqueue(stage, call, range(jobs))
        stage.settle()
        for _ in range(workers):
            stage.start_worker(driver="with_limits")
        return stage.rate(stage.wait_until_drained())


def _shares(servers: Servers, calls: dict[str, str]) -> Figures:
    figures = {}
    for workers, on in (1, "one worker"), (2, "two workers"):
        plain = figures[f"Plain drain, {on}, jobs/s"] = _drain(servers, workers, "noop.prepare(i)")
        for label, call in calls.items():
            figures[f"{label}, {on}, % of plain"] = 100 * _drain(servers, workers, call) / plain
    return figures


def limits(servers: Servers, _: Queue) -> Figures:
    not_reached = {"concurrency_limit=1, all keys different": "keyed.prepare(i, i)", "100000/h": "roomy.prepare(i)"}
    return {
        **_shares(servers, not_reached),
        "concurrency_limit=1, one key, jobs/s": _drain(servers, 1, "serial.prepare(i)", 1000),
        "concurrency_limit=1, 100 keys, jobs/s": _drain(servers, 1, "keyed.prepare(i, i % 100)", 10_000),
        "500/s with a backlog, jobs/s": _under_a_rate(servers),
        **_as_a_window_fills(servers),
    }


def _under_a_rate(servers: Servers) -> float:
    """Each job can start one window after the job 500 before it, so this compares starts that lie 5 windows apart.

    The time from the first start to the last would also include the whole of the sixth window's burst.
    """
    with Stage(servers, OURS, 3000) as stage:
        _enqueue(stage, "paced.prepare(i)", range(3000))
        stage.settle()
        stage.start_worker(driver="with_limits")
        stage.wait_until_drained()
        starts = sorted(stage.starts())
    return 2500 / (mean(starts[2500:]) - mean(starts[:500]))


def _as_a_window_fills(servers: Servers) -> Figures:
    """Jobs are enqueued, claimed and recorded one at a time. Between the samples, the window fills by the hundred."""
    policies = {"job": Policy(limit=Limit(None, 100_000, 3600.0))}
    worker = registry.Registration(id="me", name="me", queues=["default"], concurrency=1, lease=3600, policies=policies)
    with Stage(servers, OURS, 1) as stage, closing(Database(stage.dsn)) as database:
        registry.register(database, worker)
        declarations.declare_limits(database, worker)
        [(backend,)] = database.query("SELECT pg_backend_pid()")

        def cpu_ms() -> float:
            return int(Path(f"/proc/{backend}/schedstat").read_text().split()[0]) / 1e6

        def run(count: int) -> None:
            database.query("SELECT queueworker.add_jobs('job', 'default', 0, NULL, %s)", ["\x1e".join(["{}"] * count)])
            request = claims.ClaimRequest(
                worker_id="me", queues=["default"], modes={"job": "single"}, free=count, limit=count, empty=True
            )
            results = Results()
            results.add_successes(claims.claim(database, request).jobs, *[[0] * count] * 3)
            record(database, results, "me", 3600)

        figures = {}
        for share in 0, 50, 99:
            for _ in range(480 if share else 1):
                run(100)
            stage.settle()
            before = cpu_ms()
            for _ in range(500):
                run(1)
            figures[f"Database CPU for a job, window {share}% full, ms"] = (cpu_ms() - before) / 500
        return figures


def fairness(servers: Servers, _: Queue) -> Figures:
    figures = _shares(
        servers, {f"fair_by over {keys:,} keys": f"fair.prepare(i, i % {keys})" for keys in (1, 100, JOBS)}
    )
    for workers in 1, 2:
        figures[f"Jobs of 200 ms that start before a newcomer's, on {2 * workers} seats"] = _passed_by(servers, workers)
    return figures


def _passed_by(servers: Servers, workers: int) -> float:
    """How many of one customer's 100,000 jobs start between another customer's enqueue and its start."""
    with Stage(servers, OURS, JOBS) as stage:
        _enqueue(stage, "fair.prepare(i, 0, 0.2)", range(1, JOBS))
        for _ in range(workers):
            stage.start_worker(driver="with_limits")
        time.sleep(3.1)
        stage.value("""SELECT queueworker.enqueue('fair', '{"i": 0, "key": 1}')""")
        enqueued = time.monotonic()
        stage.wait_until(lambda: stage.starts_so_far()[0])
        starts = stage.starts_so_far()
        return sum(enqueued < start < starts[0] - 0.02 for start in starts)
