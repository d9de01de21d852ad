"""How many pods a pool needs at this moment. A seat is room for one running job."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from queueworker.storage.figures.demand import Workload

# Seconds, for a queue in which no run has ended yet. If a running job is older, its age is used.
ASSUMED_RUN_TIME = 1.0
# Workers prefetch jobs that take fewer seconds than this, so a worker may claim more of them than it has seats.
PREFETCHED_BELOW = 0.25


@dataclass(frozen=True)
class Scaling:
    """A pool of fixed size has equal limits."""

    min_replicas: int
    max_replicas: int
    seats: int  # of one pod
    target_wait: float = 30.0
    scale_down_delay: float = 60.0
    other_seats: int | None = None  # for async jobs if `seats` is for plain ones, and the other way round
    fallback_replicas: int = 1

    @property
    def is_autoscaled(self) -> bool:
        return self.min_replicas < self.max_replicas

    @property
    def horizon(self) -> float:
        """Every waiting job should start within this time: half of targetWait. The other half is for pods to start."""
        return max(self.target_wait, 1.0) / 2


@dataclass(frozen=True)
class Backlog:
    """The work of one queue that a free seat could take now."""

    jobs: int = 0
    oldest_wait: float = 0.0
    run_time: float | None = None
    unknown_jobs: int = 0  # not in `jobs`, because the pool's workers do not know their names


@dataclass(frozen=True)
class Consumer:
    """A pool that takes jobs from a database. Its name is NAMESPACE/NAME, as in its workers' rows."""

    name: str
    queues: tuple[str, ...]
    scaling: Scaling
    job_names: frozenset[str] | None = None  # None until one of its workers has told them

    def covers(self, other: "Consumer") -> bool:
        """Whether it can run all jobs of the other, as far as is known."""
        return self.job_names is None or other.job_names is None or other.job_names <= self.job_names


def needed_pods(
    pool: Consumer, backlogs: Mapping[str, Backlog], workloads: Sequence[Workload], pools: Sequence[Consumer] = ()
) -> int:
    """The pods needed now, without regard to minReplicas and maxReplicas.

    `workloads` and `pools` cover the whole database, since other pools may take jobs from the same queues.
    """
    scaling = pool.scaling
    own = [each for each in workloads if each.pool == pool.name]
    pods, overdue = _busy_pods(pool, backlogs, workloads), Fraction()
    for queue in pool.queues:
        backlog = backlogs[queue]
        if not backlog.jobs:
            continue
        peers = [each for each in pools if queue in each.queues and each.name != pool.name and each.covers(pool)]
        offered = sum(_offered_seats(peer, pool, queue, backlogs, workloads) for peer in peers)
        lacking = _lacking_seats(backlog, [each for each in workloads if each.queue == queue], scaling.horizon)
        seats = _seats(pool, queue, backlogs, workloads)
        pods += Fraction(max(0, lacking - offered)) / seats
        if backlog.oldest_wait > scaling.horizon:
            overdue += Fraction(max(0, backlog.jobs - offered), seats)
        if backlog.oldest_wait > scaling.target_wait:
            pods = max(pods, Fraction(1, seats))

    # A running job cannot move to another pod, so each pod with a long job stays, even if its other seats are free.
    pinned = len({each.worker_id for each in own if max(each.ages) > scaling.horizon})
    # If jobs are overdue behind long ones, the estimate above was too low. The mean run time may be that of quicker
    # jobs, or `alone` jobs may fill whole pods. So add up to as many pods again: 2, 4, 8 reaches any size quickly.
    relief = min(pinned, math.ceil(overdue))
    # Jobs with unknown names get one pod, in case a newer image knows them. More pods would not help.
    has_unknown_jobs = any(backlogs[queue].unknown_jobs for queue in pool.queues)
    return max(math.ceil(pods), pinned + relief, int(has_unknown_jobs))


def _lacking_seats(backlog: Backlog, workloads: Sequence[Workload], horizon: float) -> float:
    """Seats to add to those that work on the queue, for all of its backlog to start within the horizon."""
    ages = [age for each in workloads for age in each.ages]
    run_time = max([ASSUMED_RUN_TIME, *ages]) if backlog.run_time is None else backlog.run_time
    # Count on a seat becoming free only if its job is younger than the horizon. Each claim counts as one seat,
    # because the other jobs of a claim are mostly prefetched.
    turning_over = sum(age <= horizon for age in ages)
    seats_per_job = min(1.0, max(run_time, 1e-6) / horizon)
    return max(0.0, (backlog.jobs + turning_over) * seats_per_job - turning_over)


def _offered_seats(
    peer: Consumer, pool: Consumer, queue: str, backlogs: Mapping[str, Backlog], workloads: Sequence[Workload]
) -> int:
    """How many seats `pool` can expect from `peer`, another pool on the same queue.

    The peer's minReplicas always count, since those pods run anyway. Its maxReplicas count if it has the shorter
    targetWait, because that pool grows first. So one job wakes one pool, and not all of them.
    """
    if backlogs[queue].oldest_wait > pool.scaling.target_wait:
        return 0  # the peer has not taken these jobs in time, and may be unable to start or to grow
    goes_first = (peer.scaling.target_wait, peer.name) < (pool.scaling.target_wait, pool.name)
    pods = peer.scaling.max_replicas if goes_first else peer.scaling.min_replicas
    free_pods = max(Fraction(), pods - _busy_pods(peer, backlogs, workloads))
    return math.floor(free_pods * _seats(peer, queue, backlogs, workloads))


def _busy_pods(pool: Consumer, backlogs: Mapping[str, Backlog], workloads: Sequence[Workload]) -> Fraction:
    """As a fraction, because a rounding error would ask for a whole pod more."""
    own = [each for each in workloads if each.pool == pool.name]
    seats = {queue: _seats(pool, queue, backlogs, own) for queue in {each.queue for each in own}}
    filled = defaultdict[str, Fraction](Fraction)
    for each in own:
        filled[each.worker_id] += Fraction(each.jobs, seats[each.queue])
    return sum((min(share, Fraction(1)) for share in filled.values()), Fraction())


def _seats(pool: Consumer, queue: str, backlogs: Mapping[str, Backlog], workloads: Sequence[Workload]) -> int:
    """How many jobs of the queue one pod runs at once.

    That can differ between plain and async jobs, and the database does not say which kind a queue holds. So this goes
    by how many of them the pool's fullest pod has claimed.
    """
    backlog, scaling = backlogs.get(queue, Backlog()), pool.scaling
    fewer, more = sorted([scaling.seats, scaling.other_seats or scaling.seats])
    fullest = max((each.jobs for each in workloads if each.pool == pool.name and each.queue == queue), default=0)
    if fullest > fewer and (backlog.run_time is None or backlog.run_time >= PREFETCHED_BELOW):
        return more
    if fullest == fewer and backlog.oldest_wait > scaling.horizon:  # a pod with more seats would have taken those jobs
        return fewer
    return scaling.seats


def seats_of(concurrency: int, threads: int, async_concurrency: int) -> tuple[int, int]:
    """A pod's seats for the kind of job (plain or async) that the pool probably runs, and for the other kind."""
    fewer, more = sorted([concurrency * threads, concurrency * async_concurrency])
    # A pool that raises only one setting is meant for that kind of job. If it raises both, too many pods is the
    # smaller mistake.
    return (more, fewer) if fewer == concurrency else (fewer, more)
