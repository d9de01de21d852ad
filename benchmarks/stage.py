"""The servers that a benchmark runs on, and one measurement's database, ledger and processes."""

import array
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

import queueworker
from queueworker.embedded import EmbeddedPostgres
from queueworker.storage.connections.database import Database
from queueworker.storage.schema.migrate import migrate

DRIVERS = Path(__file__).parent / "drivers"
PATIENCE = 300


@dataclass(frozen=True)
class Queue:
    name: str
    driver: tuple[str, ...]
    unfinished: str | None  # a cheap query that gives null once every job's end is committed
    processes: int = 1  # how many workers drain fastest
    scale: float = 1  # slow queues get fewer jobs


def _python(name: str) -> tuple[str, ...]:
    return sys.executable, str(DRIVERS / f"with_{name}.py")


OURS = Queue("QueueWorker", _python("queueworker"), "SELECT max(id) FROM queueworker.job")
GRAPHILE = Queue(
    "graphile-worker",
    ("node", str(DRIVERS / "with_graphile.mjs")),
    "SELECT max(id) FROM graphile_worker._private_jobs",
    processes=2,
)
PGQUEUER = Queue("pgqueuer", _python("pgqueuer"), "SELECT max(id) FROM pgqueuer", processes=2)
PROCRASTINATE = Queue(
    "Procrastinate",
    _python("procrastinate"),
    "SELECT max(id) FROM procrastinate_jobs WHERE status IN ('todo', 'doing')",
    scale=0.015,
)
AWA = Queue("awa", _python("awa"), None)
CELERY = Queue("Celery on Redis", _python("celery"), None, scale=0.025)


@dataclass(frozen=True)
class Servers:
    postgres: EmbeddedPostgres
    redis_url: str


@contextmanager
def servers(postgres_bin: Path) -> Iterator[Servers]:
    """PostgreSQL with its default durability and memory, and Redis."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))  # /tmp may be in memory
        settings = {"max_connections": 200, "shared_preload_libraries": "pg_stat_statements"}
        settings |= {"pg_stat_statements.track": "none"}
        postgres = stack.enter_context(EmbeddedPostgres(folder, settings=settings, bin_dir=postgres_bin))
        port = postgres.port + 1
        redis = subprocess.Popen(
            ["redis-server", "--bind", "127.0.0.1", "--port", str(port)], cwd=folder, stdout=subprocess.DEVNULL
        )
        stack.callback(redis.wait)
        stack.callback(redis.kill)
        yield Servers(postgres, f"redis://127.0.0.1:{port}")


class Stage:
    """An empty database with one queue's schema, and a ledger in which jobs 0 to `jobs`-1 note their runs."""

    def __init__(self, servers: Servers, queue: Queue, jobs: int) -> None:
        self.queue = queue
        self.jobs = jobs
        self._stack = ExitStack()
        self._workers: list[subprocess.Popen[bytes]] = []
        self._ledger = Path(self._stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        for name, width in (("runs", 1), ("started", 8), ("ended", 8)):
            with (self._ledger / name).open("wb") as file:
                file.truncate(width * jobs)

        with psycopg.connect(servers.postgres.dsn, autocommit=True) as admin:
            admin.execute("DROP DATABASE IF EXISTS bench WITH (FORCE)")
            admin.execute("CREATE DATABASE bench")
        self.dsn = servers.postgres.dsn.removesuffix("postgres") + "bench"
        self.sql = self._stack.enter_context(psycopg.connect(self.dsn, autocommit=True))
        self.env = os.environ | {
            "BENCH_DSN": self.dsn,
            "BENCH_REDIS": servers.redis_url,
            "BENCH_LEDGER": str(self._ledger),
            # Workers must run the release that installs the routines below.
            "PYTHONPATH": os.pathsep.join([str(DRIVERS), str(Path(queueworker.__file__).parents[1])]),
            "BENCH_NODE_PREFIX": sys.prefix,
            "C_FORCE_ROOT": "1",
        }
        if queue.name == OURS.name:
            with closing(Database(self.dsn)) as database:
                migrate(database)
        else:
            self.run(*queue.driver, "setup")

    def __enter__(self) -> "Stage":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_workers()
        self._stack.close()

    def run(self, *command: str) -> str:
        return subprocess.run(command, env=self.env, check=True, stdout=subprocess.PIPE, text=True).stdout

    def produce(self, action: str) -> dict[str, Any]:
        return dict(json.loads(self.run(*self.queue.driver, action, str(self.jobs))))

    def python(self, code: str) -> str:
        """Run code that sees everything in our own driver."""
        return self.run(sys.executable, "-c", f"from with_queueworker import *\n{code}")

    def settle(self) -> None:
        """Give every queue the same start: fresh statistics, and no checkpoint owed."""
        self.sql.execute("VACUUM ANALYZE")
        self.sql.execute("CHECKPOINT")

    def start_worker(
        self, mode: str = "drain", flags: Sequence[str] = ("--concurrency=2",), driver: str = "with_queueworker"
    ) -> int:
        ours = [sys.executable, "-m", "queueworker", "work", f"{driver}:app", *flags]
        return self.start(ours if self.queue is OURS else [*self.queue.driver, "work", mode])

    def start(self, command: Sequence[str], **variables: str) -> int:
        env = self.env | variables
        with (self._ledger / "log").open("a") as log:
            self._workers.append(subprocess.Popen(command, env=env, stdout=log, stderr=log, process_group=0))
        return self._workers[-1].pid

    def kill_workers(self) -> None:
        """For peers, whose orderly shutdown takes seconds and records nothing that we read."""
        for worker in self._workers:  # all before the first wait, which is long while the others keep the machine busy
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
        while self._workers:
            self._workers.pop().wait()

    def release_jobs(self) -> None:
        """Let the jobs end that hold their process."""
        (self._ledger / "released").touch()

    def stop_workers(self) -> None:
        while self._workers:
            worker = self._workers.pop()
            worker.terminate()
            worker.send_signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                worker.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()

    def wait_until(self, condition: Callable[[], object]) -> float:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if time.monotonic() > deadline or any(worker.poll() is not None for worker in self._workers):
                raise RuntimeError(f"{self.queue.name} did not finish:\n{(self._ledger / 'log').read_text()[-3000:]}")
            time.sleep(0.02)
        return time.monotonic()

    def all_started(self) -> bool:
        return 0 not in (self._ledger / "runs").read_bytes()

    def most_runs(self) -> int:
        return max((self._ledger / "runs").read_bytes())

    def value(self, query: str) -> Any:
        return (self.sql.execute(query.encode()).fetchone() or [None])[0]

    def wait_until_drained(self) -> float:
        unfinished = self.queue.unfinished
        return self.wait_until(lambda: self.value(unfinished) is None if unfinished else self.all_started())

    def rate(self, finished: float) -> float:
        """Jobs a second from the first start until `finished`. Stops the workers, and checks the ledger."""
        return self.jobs / (finished - min(self.starts()))

    def starts(self) -> Sequence[float]:
        self.stop_workers()
        runs = (self._ledger / "runs").read_bytes()
        if runs.count(1) != self.jobs:
            raise RuntimeError(f"{self.queue.name}: {self.jobs - runs.count(1)} jobs did not run exactly once")
        return self.starts_so_far()

    def starts_so_far(self) -> Sequence[float]:
        """0 for a job that has not started."""
        return array.array("d", (self._ledger / "started").read_bytes())

    def ends(self) -> Sequence[float]:
        return array.array("d", (self._ledger / "ended").read_bytes())
