"""Workers, their links and a database, and the faults that can strike them."""

import itertools
import math
import random
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from queueworker.embedded import EmbeddedPostgres
from tests.chaos.faults import ENDS_THE_WORKER, LEASE, Fault
from tests.chaos.fleets import FORKED_WHOLE, Kind
from tests.chaos.ledger import Identity, Run, read_runs
from tests.chaos.load import Load
from tests.chaos.losses import compare, recent_jobs
from tests.support.failovers import Standby
from tests.support.pgbouncer import start_pgbouncer
from tests.support.postgres import crash
from tests.support.proxy import Proxy
from tests.support.sql import Sql
from tests.support.waiting import wait_until
from tests.support.workers import Commands, Worker
from tests.upgrades.releases import THIS, Release

WHOLE_WORKER_FAULTS = ["kill", "kill supervisor", "stop", "freeze", "cut", "refuse", "hang"]
PROCESS_FAULTS = ["kill process", "freeze process"]


@dataclass
class Seat:
    """A worker's place. When it exits, the next one of its kind starts on the same link."""

    kind: Kind
    link: Proxy
    release: Release = THIS  # a worker of any other release is stopped and replaced
    name: str = ""
    worker: Worker | None = None
    is_up: bool = False  # its worker takes jobs. Until then, the death of a job process rightly ends the worker.
    struck_until: float = 0

    @property
    def can_be_struck(self) -> bool:
        return self.struck_until < time.monotonic() and self.worker.running


class Stage:
    def __init__(
        self, primary: EmbeddedPostgres, commands: Commands, folder: Path, fleet: list[Kind], seed: int
    ) -> None:
        self.faults: list[Fault] = []
        self.threaded: set[str] = set()  # the workers whose plain jobs share processes
        self.releases: dict[str, Release] = {}  # by worker
        self.ledger = folder / "chaos-ledger"
        self.ledger.touch()
        self._random = random.Random(seed)
        self._commands = commands
        self._stack = ExitStack()
        self._names = (f"w{n}" for n in itertools.count())
        self._cures: list[tuple[Fault, Callable[[], object]]] = []  # of the faults that still last

        self._folder = folder
        self._server, self.sql = primary, Sql(primary.dsn)

        self._links_to_the_server: list[Proxy] = []
        self.producer_link = self._link()
        self.seats = [
            Seat(kind, self._link_through_pgbouncer() if kind.behind_pgbouncer else self._link()) for kind in fleet
        ]

    def close(self) -> None:
        self.sql.close()
        self._stack.close()

    def read_ledger(self) -> dict[Identity, list[Run]]:
        with self.ledger.open() as lines:
            return read_runs(lines)

    def tend(self) -> None:
        """End the faults whose time is up, stop workers of an old release, and replace those that have exited."""
        for fault, cure in list(self._cures):
            if fault.ended <= time.monotonic():
                self._cures.remove((fault, cure))
                cure()
                fault.ended = time.monotonic()
        for seat in self.seats:
            if seat.worker is None or not seat.worker.running:
                self._start_worker(seat)
            elif self.releases[seat.name] != seat.release and seat.can_be_struck:
                self.strike_worker(seat, "stop", 0)
                seat.struck_until = math.inf

    def _start_worker(self, seat: Seat) -> None:
        struck = any(fault.worker == seat.name and fault.kind in ENDS_THE_WORKER for fault in self.faults)
        assert seat.worker is None or struck, f"{seat.name} exited by itself:\n{seat.worker.output[-3000:]}"
        kind, seat.name, seat.is_up = seat.kind, next(self._names), False
        if seat.struck_until == math.inf:
            seat.struck_until = 0
        self.releases[seat.name] = seat.release
        if "threads" in kind.flags:
            self.threaded.add(seat.name)
        env = seat.release.env(seat.link.dsn) | kind.env(seat.name, seat.link.dsn, self.ledger)
        flags = {"lease": LEASE, "memory": f"{kind.memory_mib}Mi", "shutdown_timeout": 1, "keep_succeeded": "1d"}
        seat.worker = self._commands.start("work", f"tests.apps.{kind.app}:app", env=env, **flags, **kind.flags)

    def wait_for_workers(self, *, but: int = 0) -> None:
        """Wait until at most `but` workers are down. A large app takes seconds to start, and faults come faster."""

        def enough_are_up() -> bool:
            self.tend()
            for seat in self.seats:
                if not seat.is_up and "is taking jobs" in seat.worker.output:
                    seat.is_up = True
                    assert (FORKED_WHOLE in seat.worker.output) == seat.kind.forks_whole, seat.worker.output
            return sum(not seat.is_up or self.releases[seat.name] != seat.release for seat in self.seats) <= but

        wait_until(enough_are_up, "the workers to start", timeout=180)

    def strike(self) -> None:
        """One random fault. If every worker is still suffering from its last, it waits for one to recover."""
        if self._random.random() < 0.04:
            self._crash_database()
            return
        seats = wait_until(lambda: self.tend() or [s for s in self.seats if s.can_be_struck], "a worker to strike")
        seat = self._random.choice(seats)
        kind = self._random.choice(WHOLE_WORKER_FAULTS + PROCESS_FAULTS if seat.is_up else WHOLE_WORKER_FAULTS)
        self.strike_worker(seat, kind, seconds=self._random.choice([0.3, 1, 2, LEASE + 2]))

    def strike_worker(self, seat: Seat, kind: str, seconds: float) -> None:
        worker, link, cure, pid = seat.worker, seat.link, None, None
        began = time.monotonic()  # before the strike, since a job can be running again 10 ms after it
        match kind:
            case "kill":
                worker.signal_all(signal.SIGKILL)
            case "kill supervisor":
                worker.signal(signal.SIGKILL)
            case "stop":
                worker.signal(signal.SIGTERM)
            case "freeze":
                worker.signal_all(signal.SIGSTOP)
                cure = lambda: worker.signal_all(signal.SIGCONT)  # noqa: E731
            case "kill process" | "freeze process":
                # The first two are the supervisor and the template.
                for process in self._random.sample(processes := worker.family()[2:], min(1, len(processes))):
                    pid = process.pid
                    _signal(process, signal.SIGKILL if kind == "kill process" else signal.SIGSTOP)
                    cure = lambda process=process: _signal(process, signal.SIGCONT)  # noqa: E731
            case "cut":
                link.cut()
            case "refuse":
                link.cut(refuse_new=True)
                cure = link.restore
            case "hang":
                link.freeze()
                cure = link.restore
        fault = Fault(kind, seat.name, began, time.monotonic() + (seconds if cure else 0), pid)
        self.faults.append(fault)
        seat.struck_until = fault.ended + 1
        if cure:
            self._cures.append((fault, cure))

    def promote_synchronous_standby(self) -> None:
        """A failover that loses no commit, so the checker allows no job to be lost or repeated for it."""
        standby = self._new_standby()
        self.sql.rows("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.sql.rows("SELECT pg_reload_conf()")
        synchronous = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'"
        wait_until(lambda: self.sql.value(synchronous), "the standby to be synchronous")
        standby.catch_up()
        old, began = self._server, time.monotonic()
        crash(old)
        standby.promote()
        self._switch_to(standby)
        self.faults.append(Fault("promote", None, began, time.monotonic()))
        shutil.rmtree(old.data_dir)

    def promote_lagging_standby(self, load: Load, quick_jobs: int) -> None:
        """A failover that loses about a second of commits, while jobs are running. New jobs then get the lost ids."""
        standby = self._new_standby()
        load.add_slow_jobs()
        load.add(quick_jobs)
        behind_since, since = time.monotonic(), self.sql.value("SELECT now()")
        standby.catch_up()
        self._let_pass(self._random.uniform(0, 0.3))
        standby.disconnect()
        load.add(quick_jobs)
        load.add_slow_jobs()
        self._let_pass(self._random.uniform(0.2, 1.5))

        old, began = self._server, time.monotonic()
        crash(old)
        standby.promote()
        received = recent_jobs(standby.sql, since)
        self.faults.append(fault := Fault("promote lagging", None, began, time.monotonic()))
        self._switch_to(standby)
        load.add(quick_jobs)
        load.add_slow_jobs()

        # The old primary starts again to show what was lost. No worker can reach it any more.
        with old, closing(Sql(old.dsn)) as sql:
            fault.loss = compare(recent_jobs(sql, since), received, behind_since)
        shutil.rmtree(old.data_dir)

    def _new_standby(self) -> Standby:
        return self._stack.enter_context(closing(Standby(self._server, self._folder / f"standby-{len(self.faults)}")))

    def _switch_to(self, standby: Standby) -> None:
        self.sql.close()
        self._server, self.sql = standby.server, standby.sql
        for link in self._links_to_the_server:
            link.target = self._server.dsn

    def _let_pass(self, seconds: float) -> None:
        time.sleep(seconds)
        self.tend()

    def _crash_database(self) -> None:
        began = time.monotonic()
        self.sql.close()
        crash(self._server)
        self._server.start()
        self.faults.append(Fault("crash", None, began, time.monotonic()))

    def _link(self) -> Proxy:
        self._links_to_the_server.append(link := self._stack.enter_context(closing(Proxy(self._server.dsn))))
        return link

    def _link_through_pgbouncer(self) -> Proxy:
        """By default PgBouncer stays away from a server for 15 s after a failed login, which is longer than LEASE."""
        pooler = start_pgbouncer(self._commands, self._folder, self._link().dsn, pool_size=10, server_login_retry=0.2)
        return self._stack.enter_context(closing(Proxy(pooler)))


def _signal(process: psutil.Process, number: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process.send_signal(number)
