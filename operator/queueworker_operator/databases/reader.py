"""What a database says about the pools that use it. One set of queries serves them all."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from queueworker.storage.connections.database import Database
from queueworker.storage.connections.snapshot import one_snapshot
from queueworker.storage.figures import demand
from queueworker.storage.figures.coverage import Coverage, coverage
from queueworker.storage.figures.demand import Demand, KnownJobs, Repertoire
from queueworker.storage.figures.failing import failing_jobs
from queueworker.storage.figures.server import server_stats
from queueworker.storage.figures.stats import QueueStats, queue_stats
from queueworker.storage.schema.migrate import check_interface
from queueworker_operator.pool import PoolKey
from queueworker_operator.readings import Figures, Reading
from queueworker_operator.rules.long_jobs import pods_with_long_jobs
from queueworker_operator.rules.need import Backlog, Consumer, Scaling, needed_pods

# A pool with more waiting jobs is not probed every second: counting them is slow, and the pool has pods already.
PROBED_UP_TO = 10_000
# The most characters of job names in one query. A pool with 100 queues and 5,000 names would send each name 100 times.
MOST_NAMES_SENT = 2_000_000


@dataclass(frozen=True)
class Subscription:
    pool: PoolKey
    queues: tuple[str, ...]  # Empty when the pool leaves the choice to its app.
    deliver: Callable[[Reading], None]
    scaling: Scaling
    # Of the spec. When it changes, the reader forgets the app's queues and job names, which may have changed too.
    generation: int = 0
    # The queues in the pool's status. They let a restarted operator watch a pool that has no worker to ask.
    last_queues: tuple[str, ...] = field(default=(), compare=False)


class Reader:
    """Reads the figures of one database. Only that database's thread may use it."""

    def __init__(self, name: str) -> None:
        self._name = name
        # Kept between readings, because a pool at zero has no worker row that lists its queues and job names.
        self._pools: dict[Subscription, Consumer] = {}
        self._waiting: dict[str, int] = {}
        self._coverage = Coverage()

    def read_all(self, database: Database, subscriptions: Sequence[Subscription]) -> dict[Subscription, Figures]:
        check_interface(database)
        reported = demand.pool_reports(database, [str(each.pool) for each in subscriptions])
        earlier = {(each.pool, each.generation): pool for each, pool in self._pools.items()}
        self._pools = {
            each: _consumer(each, reported.get(str(each.pool)), earlier.get((each.pool, each.generation)))
            for each in subscriptions
        }
        self._waiting = {}
        self._coverage = coverage(database, _queues(self._pools.values()))
        return self._read(database, self._pools)

    def read_due(self, database: Database) -> dict[Subscription, Figures]:
        """The quick probe between two calls of `read_all`. It reads only the autoscaled pools that have due work."""
        autoscaled = {each: pool for each, pool in self._pools.items() if each.scaling.is_autoscaled}
        probed = {
            each: pool
            for each, pool in autoscaled.items()
            if sum(self._waiting.get(queue, 0) for queue in pool.queues) < PROBED_UP_TO
        }
        due = demand.queues_with_due_work(database, _queues(probed.values())) if probed else set()
        woken = {each: pool for each, pool in probed.items() if due.intersection(pool.queues)}
        return self._read(database, woken) if woken else {}

    def _read(self, database: Database, pools: Mapping[Subscription, Consumer]) -> dict[Subscription, Figures]:
        queues = _queues(pools.values())
        with one_snapshot(database):  # so that a job which is claimed meanwhile is not counted twice
            stats = queue_stats(database, queues)
            workloads = demand.workloads(database)
            demands = demand.queue_demand(database, queues)
            known = demand.known_jobs(database, _repertoires(pools.values(), stats))
        names = [pool.name for pool in pools.values()]
        reports, failing = demand.pool_reports(database, names), failing_jobs(database, names)
        server = server_stats(database)
        self._waiting |= {queue: stats[queue].waiting for queue in queues}
        everyone = list(self._pools.values())

        def figures(pool: Consumer) -> Figures:
            backlogs = {
                queue: _backlog(stats[queue], demands[queue], known.get((pool.name, queue))) for queue in pool.queues
            }
            # A pod's size says nothing until a job has run.
            peaks = [peak for queue in pool.queues if (peak := demands[queue].peak_memory)]
            report = reports.get(pool.name)
            ooms = [oom for queue in pool.queues if (oom := demands[queue].last_oom)]
            return Figures(
                queues={queue: stats[queue] for queue in pool.queues},
                needed_pods=needed_pods(pool, backlogs, workloads, everyone) if pool.scaling.is_autoscaled else 0,
                unknown_jobs=sum(backlog.unknown_jobs for backlog in backlogs.values()),
                peak_memory=max(*peaks, (report and report.memory_used) or 0) if peaks else None,
                last_oom=max(ooms, key=lambda oom: oom.at, default=None),
                failing_job=failing.get(pool.name),
                pods_with_long_jobs=pods_with_long_jobs(pool.name, workloads),
                database=self._name,
                server=server,
                coverage=self._coverage,
            )

        return {each: figures(pool) for each, pool in pools.items()}


def busy_pods(database: Database, pool: PoolKey) -> dict[str, int]:
    """How many jobs each pod holds at this moment, by its UID."""
    jobs = Counter[str]()
    for each in demand.workloads(database):
        if each.pool == str(pool) and each.pod_uid:
            jobs[each.pod_uid] += each.jobs
    return dict(jobs)


def _consumer(subscription: Subscription, reported: Repertoire | None, earlier: Consumer | None) -> Consumer:
    queues, names = (earlier.queues, earlier.job_names) if earlier else (subscription.last_queues, None)
    if reported:
        queues, names = reported.queues, reported.names
    return Consumer(str(subscription.pool), subscription.queues or queues, subscription.scaling, names)


def _repertoires(pools: Iterable[Consumer], stats: Mapping[str, QueueStats]) -> dict[str, Repertoire]:
    """The job names that each autoscaled pool knows, and those of its queues in which jobs wait.

    A pool that would exceed MOST_NAMES_SENT is left out, and then scales as if it knew every job.
    """
    repertoires, room = {}, MOST_NAMES_SENT
    for pool in pools:
        if pool.scaling.is_autoscaled and pool.job_names is not None:
            queues = tuple(queue for queue in pool.queues if stats[queue].waiting)
            if (size := len(queues) * sum(map(len, pool.job_names))) <= room:
                repertoires[pool.name] = Repertoire(queues, pool.job_names)
                room -= size
    return repertoires


def _backlog(stats: QueueStats, more: Demand, known: KnownJobs | None) -> Backlog:
    if stats.paused:
        return Backlog()
    jobs, oldest_wait = stats.waiting, stats.oldest_wait
    if known:
        # `known` is only given if an unknown job was seen. Both counts may be estimates, so `jobs - 1` keeps that one.
        jobs, oldest_wait = min(known.jobs, jobs - 1), known.oldest_wait
    return Backlog(jobs + more.due_schedules + more.abandoned, oldest_wait, more.run_time, stats.waiting - jobs)


def _queues(pools: Iterable[Consumer]) -> set[str]:
    return {queue for pool in pools for queue in pool.queues}
