"""The workers of a chaos run or a soak: which app each has, and how it runs jobs."""

from dataclasses import dataclass

FORKED_WHOLE = "and share all of it"  # in a worker's log


@dataclass(frozen=True)
class Kind:
    app: str  # a module of tests/apps
    flags: dict[str, object]
    memory_mib: int = 300
    behind_pgbouncer: bool = False

    @property
    def forks_whole(self) -> bool:
        return not self.app.endswith("unforkable")

    def env(self, name: str, dsn: str, ledger: object) -> dict[str, str]:
        hog = str(self.memory_mib + 100)
        return {"QUEUEWORKER_POD_NAME": name, "QUEUEWORKER_DSN": dsn, "CHAOS_LEDGER": str(ledger), "CHAOS_HOG_MIB": hog}


PROCESSES = {"queues": "default", "concurrency": 3}
THREADS = {"queues": "default", "concurrency": 2, "threads": 4}
ASYNC = {"queues": "io", "async_concurrency": 20}

FLEETS = {
    "light": [Kind("chaos", flags) for flags in (PROCESSES, THREADS, PROCESSES, ASYNC)],
    "realistic": [
        Kind("realistic", PROCESSES, memory_mib=600),
        Kind("realistic", THREADS, memory_mib=600),
        Kind("realistic_unforkable", PROCESSES, memory_mib=600),
        Kind("realistic", ASYNC, memory_mib=600),
        Kind("realistic", THREADS | {"queues": "io,default", "async_concurrency": 5}, 600, behind_pgbouncer=True),
    ],
}

SOAK_FLEET = {
    "threads": Kind("realistic", THREADS | ASYNC | {"queues": "io,default"}, memory_mib=600),
    "unforkable": Kind("realistic_unforkable", PROCESSES, memory_mib=600),
}
