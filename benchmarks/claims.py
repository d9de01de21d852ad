"""What claims cost where they cannot be large: for slow jobs, among idle workers, and behind PgBouncer.

To measure another commit, put its `worker` folder first on PYTHONPATH.
"""

import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks import processes
from benchmarks.compared import Figures
from benchmarks.stage import OURS, Queue, Servers, Stage

IDLE_WORKERS = 50
_CLAIM, _RECORD = "%queueworker.claim_jobs%", "%queueworker.succeed%"


def claims(servers: Servers, _: Queue) -> Figures:
    return singly(servers) | crowd(servers) | pooled(servers)


def singly(servers: Servers) -> Figures:
    """One worker drains jobs that are claimed one by one. The CPU includes that for its duties."""
    figures = {}
    for kind, name, jobs, concurrency in ("at_most_once", "once", 2000, 1), ("100 ms, 4 at once", "slow", 160, 4):
        with Stage(servers, OURS, jobs) as stage:
            _start_workers(stage, 1, concurrency)
            cpu, commits = _database_cpu(stage), _calls(stage, _CLAIM, _RECORD)
            _enqueue(stage, name, range(jobs))
            stage.wait_until_drained()
            figures[f"{kind}: database CPU for a job, µs"] = 1e6 * (_database_cpu(stage) - cpu) / jobs
            figures[f"{kind}: commits for a job"] = (_calls(stage, _CLAIM, _RECORD) - commits) / jobs
            stage.starts()
    return figures


def crowd(servers: Servers) -> Figures:
    """Jobs come one by one to 50 idle workers, and then one for each worker in a single transaction."""
    singles = 20
    with Stage(servers, OURS, singles + IDLE_WORKERS) as stage, ExitStack() as cleanup:
        cleanup.callback(stage.kill_workers)  # stopping 50 in good order could take minutes
        _start_workers(stage, IDLE_WORKERS)
        time.sleep(5)  # until each has counted its peers
        cpu, calls = _database_cpu(stage), _calls(stage, _CLAIM)
        sent = _trickle(stage, singles, pause=0.5)
        cpu, calls = _database_cpu(stage) - cpu, _calls(stage, _CLAIM) - calls
        burst = _enqueue(stage, "slow", range(singles, stage.jobs))
        stage.wait_until(stage.all_started)
        starts = stage.starts_so_far()
        return {
            f"Claims for one enqueue, with {IDLE_WORKERS} idle workers": calls / singles,
            "Database CPU in the half second after it, ms": 1000 * cpu / singles,
            "Its pick-up, p50, ms": 1000 * statistics.median(starts[n] - call for n, call in enumerate(sent)),
            f"Until all of {IDLE_WORKERS} jobs have started, ms": 1000 * (max(starts) - burst),
        }


def pooled(servers: Servers) -> Figures:
    """One worker behind PgBouncer in transaction mode."""
    with Stage(servers, OURS, 60) as stage, _pgbouncer(stage.dsn) as dsn:
        stage.env["BENCH_DSN"] = dsn
        _start_workers(stage, 1, count_calls=False)
        time.sleep(3)  # until every duty has its plans
        cpu = _database_cpu(stage)
        time.sleep(10)
        cpu = _database_cpu(stage) - cpu
        sent = _trickle(stage, stage.jobs, pause=1.5)  # the claims that follow a job end after 0.85 s
        waits = [start - call for start, call in zip(stage.starts(), sent, strict=True)]
        return {
            "Pick-up behind PgBouncer, p50, ms": 1000 * statistics.median(waits),
            "Pick-up behind PgBouncer, worst, ms": 1000 * max(waits),
            "Database CPU for that worker when idle, % of a core": 10 * cpu,
        }


def _start_workers(stage: Stage, count: int, concurrency: int = 1, *, count_calls: bool = True) -> None:
    if count_calls:
        stage.sql.execute(
            "CREATE EXTENSION pg_stat_statements; ALTER DATABASE bench SET pg_stat_statements.track = top"
        )
    for _ in range(count):
        stage.start_worker(flags=[f"--concurrency={concurrency}"], driver="with_single_claims")
    stage.wait_until(lambda: stage.value("SELECT count(*) FROM queueworker.worker") == count)
    time.sleep(1)


def _enqueue(stage: Stage, name: str, numbers: range) -> float:
    """Returns when the call began."""
    sent = time.monotonic()
    stage.sql.execute(
        "SELECT queueworker.enqueue(%s, jsonb_build_object('i', i)) FROM unnest(%s::int[]) i", (name, list(numbers))
    )
    return sent


def _trickle(stage: Stage, jobs: int, pause: float) -> list[float]:
    """The pauses are spread evenly, so that few jobs meet every phase of a worker's polling."""
    sent = []
    for number in range(jobs):
        sent.append(_enqueue(stage, "once", range(number, number + 1)))
        time.sleep(pause * (0.75 + 0.5 * number / jobs))
    return sent


def _database_cpu(stage: Stage) -> float:
    backends = "SELECT array_agg(pid) FROM pg_stat_activity WHERE datname = 'bench' AND pid <> pg_backend_pid()"
    return processes.cpu(stage.value(backends))


def _calls(stage: Stage, *patterns: str) -> int:
    rows = stage.sql.execute("SELECT calls FROM pg_stat_statements WHERE query LIKE ANY (%s)", (list(patterns),))
    return sum(calls for (calls,) in rows)


@contextmanager
def _pgbouncer(target: str) -> Iterator[str]:
    url = urlsplit(target)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        users, config = Path(folder, "users.txt"), Path(folder, "pgbouncer.ini")
        users.write_text(f'"{url.username}" "{url.password}"\n')
        config.write_text(
            f"[databases]\n* = host={url.hostname} port={url.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {users}\npool_mode = transaction\n"
        )
        user = ["--user=nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
        process = subprocess.Popen(["pgbouncer", "--quiet", *user, config])
        try:  # a worker keeps trying until it listens
            yield url._replace(netloc=f"{url.username}:{url.password}@127.0.0.1:{port}").geturl()
        finally:
            process.kill()
            process.wait()
