"""Loads that only QueueWorker takes: how it holds up away from the plain drain."""

import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import pairwise

import psycopg

from benchmarks import processes
from benchmarks.compared import Figures
from benchmarks.slow_link import SlowLink
from benchmarks.stage import OURS, Queue, Servers, Stage
from queueworker.storage.connections.database import Database
from queueworker.storage.workers.claims import ClaimRequest, claim
from queueworker.storage.workers.registry import Registration, register

JOBS = 200_000


def _drain(
    servers: Servers,
    before: Callable[[Stage], object] = lambda _: None,
    flags: Sequence[str] = ("--concurrency=2",),
    jobs: int = JOBS,
) -> float:
    with Stage(servers, OURS, jobs) as stage:
        stage.produce("bulk")
        stage.settle()
        keep_alive = before(stage)
        stage.start_worker(flags=flags)
        rate = stage.rate(stage.wait_until(lambda: stage.value(_last_of(jobs)) is None))
        del keep_alive
        return rate


def _last_of(jobs: int) -> str:
    return f"SELECT max(id) FROM queueworker.job WHERE id <= {jobs}"


def insert(stage: Stage, name: str, count: int, run_at: str) -> None:
    lines = f"repeat('{{}}' || chr(30), {count - 1}) || '{{}}'"
    stage.value(f"SELECT 1 FROM queueworker.add_jobs('{name}', 'default', 0, {run_at}, {lines})")


def answers(servers: Servers, _: Queue) -> Figures:
    """The drain of jobs that return a small dict, beside that of no-op jobs in the same round."""
    rates = {}
    for name in ("noop", "answer"):
        with Stage(servers, OURS, JOBS) as stage:
            stage.python(f"app.enqueue_many(map({name}.prepare, range({JOBS})))")
            stage.settle()
            stage.start_worker()
            rates[name] = stage.rate(stage.wait_until_drained())
    return {
        "Drain with return values, jobs/s": rates["answer"],
        "Drain with return values, % of plain": 100 * rates["answer"] / rates["noop"],
    }


def conditions(servers: Servers, _: Queue) -> Figures:
    """The drain of no-op jobs, as a percentage of the plain rate in the same round."""

    def backlog(stage: Stage) -> None:
        # Later in the same queue. Their name is unknown to the worker, which keeps them out of the ledger.
        insert(stage, "later", 2_000_000, "now()")
        stage.settle()

    def old_snapshot(stage: Stage) -> psycopg.Connection:
        holder = psycopg.connect(stage.dsn)
        holder.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        return holder

    def running_elsewhere(stage: Stage) -> None:
        insert(stage, "noop", 10_000, "now() - interval '1 hour'")
        other = Registration(
            id="other",
            name="other",
            queues=["default"],
            concurrency=1,
            lease=3600,
            policies={},
        )
        request = ClaimRequest(
            worker_id="other",
            queues=["default"],
            modes={"noop": "prefetch"},
            free=1,
            limit=10_000,
            empty=True,
        )
        with closing(Database(stage.dsn)) as database:
            register(database, other)
            assert len(claim(database, request).jobs) == 10_000

    plain = _drain(servers)
    rates = {
        "with 2M more waiting": _drain(servers, backlog),
        "with an old snapshot held": _drain(servers, old_snapshot),
        "with 10,000 running": _drain(servers, running_elsewhere),
        "with 20 workers": _many_workers(servers, 20),
        "while pruning all that ends": _drain(
            servers, flags=["--concurrency=2", "--keep-succeeded=0.001"], jobs=600_000
        ),
        "with 2 ms to the database": _over_slow_link(servers),
    }
    return {"Plain drain, jobs/s": plain} | {
        f"Drain {name}, % of plain": 100 * rate / plain for name, rate in rates.items()
    }


def _many_workers(servers: Servers, count: int) -> float:
    """The workers are started first and paused, or starting them would be most of what is timed."""
    with Stage(servers, OURS, 2 * JOBS) as stage:
        pids = [stage.start_worker(flags=["--concurrency=1"]) for _ in range(count)]
        stage.wait_until(lambda: stage.value("SELECT count(*) FROM queueworker.worker") == count)
        time.sleep(1)
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        stage.produce("bulk")
        stage.settle()
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
        return stage.rate(stage.wait_until_drained())


def _over_slow_link(servers: Servers) -> float:
    with closing(SlowLink(servers.postgres.port, one_way=0.001)) as link:

        def reroute(stage: Stage) -> None:
            stage.env["BENCH_DSN"] = stage.dsn.replace(f":{servers.postgres.port}/", f":{link.port}/")

        return _drain(servers, reroute)


_SHAPES = {
    "100 kB arguments": (3000, "text = secrets.token_hex(50_000)", "carry.prepare(i, text)"),
    "5 MB arguments": (60, "text = secrets.token_hex(2_500_000)", "carry.prepare(i, text)"),
    "Typed dataclass arguments": (
        50_000,
        "order = Order(datetime.now(), [Line(UUID(int=n), n, Decimal('9.90')) for n in range(5)])",
        "typed.prepare(i, order)",
    ),
    "Unique jobs": (50_000, "", "unique.prepare(i)"),
    "Jobs that all fail": (10_000, "", "fail.prepare(i)"),
    "50 queues": (100_000, "to = [noop.options(queue=f'q{n}') for n in range(50)]", "to[i % 50].prepare(i)"),
    "Two names in turn": (100_000, "", "(noop, answer)[i % 2].prepare(i)"),
    "Scheduled jobs due together": (100_000, "later = noop.options(delay=0.001)", "later.prepare(i)"),
}


def shapes(servers: Servers, _: Queue) -> Figures:
    figures = {}
    for name, (jobs, setup, job) in _SHAPES.items():
        with Stage(servers, OURS, jobs) as stage:
            seconds = stage.python(
                f"import secrets\n{setup}\napp.enqueue_many([])\nbegan = time.monotonic()\n"
                f"for first in range(0, {jobs}, 1000):\n"
                f"    app.enqueue_many({job} for i in range(first, min(first + 1000, {jobs})))\n"
                "print(time.monotonic() - began)"
            )
            stage.settle()
            queues = ",".join(row[0] for row in stage.sql.execute("SELECT DISTINCT queue FROM queueworker.job"))
            stage.start_worker(flags=["--concurrency=2", f"--queues={queues}"])
            figures[f"{name}: enqueue, jobs/s"] = jobs / float(seconds)
            figures[f"{name}: drain, jobs/s"] = stage.rate(stage.wait_until_drained())
    return figures


def features(servers: Servers, _: Queue) -> Figures:
    """One worker with two processes, on no-op jobs."""

    def rate(jobs: int, enqueue: str) -> float:
        with Stage(servers, OURS, jobs) as stage:
            stage.python(f"from queueworker import batch, chain\nids = range({jobs})\n{enqueue}")
            stage.settle()
            stage.start_worker()
            return stage.rate(stage.wait_until_drained())

    plain = rate(100_000, "app.enqueue_many(map(noop.prepare, ids))")
    in_batch = rate(100_000, "batch(map(noop.prepare, ids), on_finish=nothing.prepare(0)).enqueue()")
    return {
        "Plain drain of 100,000, jobs/s": plain,
        "Batch of 100,000, % of plain": 100 * in_batch / plain,
        "Step of a chain, ms": 1000 / rate(1000, "chain(*map(noop.prepare, ids)).enqueue()"),
    }


_DURATIONS = {
    "Jobs of 10 ms": (4000, "0.01"),
    "Jobs of 1 s": (40, "1"),
    # The last slow job is near the end, so that others are caught behind it while processes are idle.
    "1 ms mixed with 5 s": (24_000, "5 if i % 2000 == 1970 else 0.001"),
}


def busy(servers: Servers, _: Queue) -> Figures:
    """Two workers with four processes each. The mix has one job name, so nothing tells its slow jobs apart."""
    figures = {}
    for name, (jobs, seconds) in _DURATIONS.items():
        with Stage(servers, OURS, jobs) as stage:
            for _worker in range(2):
                stage.start_worker(flags=["--concurrency=4"])
            time.sleep(2)
            stage.python(f"app.enqueue_many(sleep.prepare(i, {seconds}) for i in range({jobs}))")
            stage.wait_until_drained()
            starts, ends = sorted(stage.starts()), sorted(stage.ends())
        # Until the last start there is always a job waiting.
        window = starts[-1] - starts[0]
        worked = sum(min(end, starts[-1]) for end in ends) - sum(starts)
        figures[f"{name}: processes busy, %"] = 100 * worked / (8 * window)
        figures[f"{name}: longest wait beside an idle process, ms"] = 1000 * max(_idle_gaps(starts, ends, 8))
    return figures


def _idle_gaps(starts: Sequence[float], ends: Sequence[float], capacity: int) -> Iterator[float]:
    """For each start, how long a process had been free for it while the job waited."""
    return (start - freed for start, freed in zip(starts, [*[starts[0]] * capacity, *ends], strict=False))


def footprint(servers: Servers, _: Queue) -> Figures:
    with Stage(servers, OURS, 300) as stage:
        stage.produce("bulk")
        launched = time.monotonic()
        stage.start_worker(flags=["--max-jobs=1"])
        stage.wait_until_drained()
        starts = sorted(stage.starts())

        pid = stage.start_worker(flags=["--concurrency=2", f"--metrics-port={servers.postgres.port + 2}"])
        time.sleep(3)
        family = processes.family(pid)
        before = processes.cpu(family)
        time.sleep(10)
        idle_cpu, pss = (processes.cpu(family) - before) / 10, processes.pss(family)

    timer = "import time; t = time.perf_counter(); from queueworker import App; print(time.perf_counter() - t)"
    return {
        "Worker start to first job, ms": 1000 * (starts[0] - launched),
        "From job to job with a new process for each, ms": 1000 * statistics.median(b - a for a, b in pairwise(starts)),
        "Idle worker of concurrency 2, MB PSS": pss / 1e6,
        "Idle worker of concurrency 2, % of a core": 100 * idle_cpu,
        "from queueworker import App, ms": 1000 * float(subprocess.check_output([sys.executable, "-c", timer])),
    }
