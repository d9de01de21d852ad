"""What an autoscaler asks beyond the counts: what is due, who can run it, who has jobs, and for how long."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

import msgspec

from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.snapshot import one_snapshot
from queueworker.storage.figures.bounds import Count, JobId, JobNames, Name, QueueNames, Seconds
from queueworker.storage.figures.stats import SAMPLE_PAGES
from queueworker.storage.schema.interface_calls import ask

# Periods of 10 s in which a run ended, so 2 minutes and 1 hour of work. Idle time does not count, so a pool that spends
# the night at zero pods still has its figures in the morning.
RUN_TIME_PERIODS = 12
MEMORY_PERIODS = 360
# Read the names of 1,000 jobs at each end of a queue. If some are unknown to the pool, read 25,000.
NAMES_READ = (1000, 25_000)


@dataclass(frozen=True)
class Repertoire:
    """What a worker takes: jobs of these queues that have these names."""

    queues: QueueNames
    names: JobNames


@dataclass(frozen=True)
class PoolReport(Repertoire):
    """A pool's queues and job names, taken from its newest live worker, since a new pod would have the same."""

    memory_used: Count | None = None  # by its fullest live worker


@dataclass(frozen=True)
class KnownJobs:
    """The waiting jobs of one queue that have a name in a repertoire."""

    jobs: Count
    oldest_wait: Seconds


@dataclass(frozen=True)
class Workload:
    """The jobs of one queue that a live worker has claimed."""

    worker_id: str
    pool: str | None
    pod_uid: str | None
    queue: str
    jobs: Count  # prefetched ones included
    ages: tuple[Seconds, ...]  # seconds since each of its claims


@dataclass(frozen=True)
class OomFailure:
    at: datetime
    job_id: JobId
    job_name: Name
    worker: Name | None


@dataclass(frozen=True)
class Demand:
    # These two are not waiting jobs yet, but a worker would turn them into some.
    due_schedules: Count = 0  # plus 1 if parked jobs may have room now, and the queue has no worker to check
    abandoned: Count = 0  # jobs that a dead worker has claimed
    run_time: Seconds | None = None  # mean seconds
    peak_memory: Count | None = None  # of a whole worker
    last_oom: OomFailure | None = None  # unlike a pod's status, it also knows of jobs that the memory guard stopped


def queues_with_due_work(database: Database, queues: Collection[str]) -> set[str]:
    """Cheap enough to ask every second."""
    with one_snapshot(database):
        return ask(database, set[str], "queues_with_work", literals.array(list(queues)))


def workloads(database: Database) -> list[Workload]:
    with one_snapshot(database):
        return ask(database, list[Workload], "workloads")


def queue_demand(database: Database, queues: Collection[str]) -> dict[str, Demand]:
    params = literals.array(list(queues)), RUN_TIME_PERIODS, MEMORY_PERIODS
    with one_snapshot(database):
        return ask(database, dict[str, Demand], "queue_demand", *params)


def known_jobs(database: Database, pools: Mapping[str, Repertoire]) -> dict[tuple[str, str], KnownJobs]:
    """How many waiting jobs each pool knows, by (pool, queue). A queue in which it knows them all is left out."""
    pairs = [(pool, queue) for pool in pools for queue in pools[pool].queues]
    asked = literals.json([{"queue": queue, "names": pools[pool].names} for pool, queue in pairs])
    with one_snapshot(database):
        found = ask(database, list[KnownJobs | None], "known_jobs", asked, literals.array(NAMES_READ), SAMPLE_PAGES)
    return {pair: known for pair, known in zip(pairs, found, strict=True) if known}


def pool_reports(database: Database, pools: Collection[str]) -> dict[str, PoolReport]:
    """A report for each of these pools that has a live worker. Other pools' are not decoded, so they cannot fail it."""
    found = ask(database, dict[str, msgspec.Raw], "pools")
    return {pool: msgspec.json.decode(found[pool], type=PoolReport) for pool in pools if pool in found}
