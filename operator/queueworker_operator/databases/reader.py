"""What a database says about the pools that use it. One set of queries serves them all."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from queueworker.storage import demand
from queueworker.storage.coverage import Coverage, coverage
from queueworker.storage.database import Database
from queueworker.storage.demand import Demand
from queueworker.storage.failures import last_oom_failures
from queueworker.storage.migrate import check_schema
from queueworker.storage.server import server_stats
from queueworker.storage.stats import QueueStats, one_snapshot, queue_stats, queues_by_pool
from queueworker_operator.pool import PoolKey
from queueworker_operator.readings import Figures, Reading
from queueworker_operator.rules.need import Backlog, Consumer, Scaling, needed_pods

# A longer queue is too dear to count every second, and its pools are growing already.
PROBED_UP_TO = 10_000


@dataclass(frozen=True)
class Subscription:
    pool: PoolKey
    queues: tuple[str, ...]  # Empty when the pool leaves the choice to its app.
    deliver: Callable[[Reading], None]
    scaling: Scaling
    # A new spec may bring an app with other queues.
    generation: int = 0
    # What the app's workers reported before the operator started.
    last_queues: tuple[str, ...] = field(default=(), compare=False)


class Reader:
    """Belongs to its database's thread."""

    def __init__(self, name: str) -> None:
        self._name = name
        # Remembered, because a worker that stops takes its row with it.
        self._pools: dict[Subscription, Consumer] = {}
        self._waiting: dict[str, int] = {}
        self._coverage = Coverage()

    def read_all(self, database: Database, subscriptions: Sequence[Subscription]) -> dict[Subscription, Figures]:
        check_schema(database)
        reported = {} if all(each.queues for each in subscriptions) else queues_by_pool(database)
        known = {(each.pool, each.generation): pool.queues for each, pool in self._pools.items()}
        self._pools, self._waiting = {}, {}
        for each in subscriptions:
            remembered = known.get((each.pool, each.generation), each.last_queues)
            queues = each.queues or reported.get(str(each.pool), remembered)
            self._pools[each] = Consumer(str(each.pool), queues, each.scaling)
        self._coverage = coverage(database, _queues(self._pools.values()))
        return self._read(database, self._pools)

    def read_due(self, database: Database) -> dict[Subscription, Figures]:
        """Of the pools last given to `read_all`, only the autoscaled ones that have due work."""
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
        with one_snapshot(database):  # or a job that is claimed meanwhile would count as both waiting and running
            stats = queue_stats(database, queues)
            holdings = demand.holdings(database)
            demands = demand.queue_demand(database, queues)
            ooms = last_oom_failures(database, queues)
        memory, server = demand.memory_by_pool(database), server_stats(database)
        self._waiting |= {queue: stats[queue].waiting for queue in queues}
        backlogs = {queue: _backlog(stats[queue], demands[queue]) for queue in queues}
        everyone = list(self._pools.values())

        def figures(pool: Consumer) -> Figures:
            # A pod's size says nothing until a job has run.
            peaks = [peak for queue in pool.queues if (peak := demands[queue].peak_memory)]
            return Figures(
                queues={queue: stats[queue] for queue in pool.queues},
                needed_pods=needed_pods(pool, backlogs, holdings, everyone) if pool.scaling.is_autoscaled else 0,
                peak_memory=max(*peaks, memory.get(pool.name, 0)) if peaks else None,
                last_oom=max(filter(None, map(ooms.get, pool.queues)), key=lambda oom: oom.at, default=None),
                database=self._name,
                server=server,
                coverage=self._coverage,
            )

        return {each: figures(pool) for each, pool in pools.items()}


def busy_pods(database: Database, pool: PoolKey) -> dict[str, int]:
    """How many jobs each pod holds at this moment, by its UID."""
    jobs = Counter[str]()
    for each in demand.holdings(database):
        if each.pool == str(pool) and each.pod_uid:
            jobs[each.pod_uid] += each.jobs
    return dict(jobs)


def _backlog(stats: QueueStats, more: Demand) -> Backlog:
    if stats.paused:
        return Backlog()
    return Backlog(stats.waiting + more.due_schedules + more.abandoned, stats.oldest_wait, more.run_time)


def _queues(pools: Iterable[Consumer]) -> set[str]:
    return {queue for pool in pools for queue in pool.queues}
