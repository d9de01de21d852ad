"""From a pool's readings to its size. It grows at once, and shrinks to the peak of the last scaleDownDelay."""

from typing import NamedTuple

from queueworker.units import parse_duration
from queueworker_operator.pool import SCHEMA_NOT_READY, Problem, Spec
from queueworker_operator.readings import Figures, Reading
from queueworker_operator.rules.need import Scaling, seats_of

# A pool shrinks only by more than 20%: from 10 pods to 7, but not to 8. Smaller dips are noise.
TOLERANCE = 0.2
# Seconds without figures before a pool takes its fallback size. A restart or a failover of the database takes less.
FALLBACK_AFTER = 60

# Pairs of a time and the pods needed then. A new entry drops all that are not higher, so the first is the peak.
# While the database cannot be read, there is one entry: the time when that began, and None.
History = tuple[tuple[float, int | None], ...]


class Decision(NamedTuple):
    replicas: int
    reason: str
    history: History  # for the next decision


def scaling_of(spec: Spec) -> Scaling:
    """A pool without autoscaling gets the same minimum and maximum."""
    seats, other_seats = seats_of(spec.concurrency, spec.threads, spec.async_concurrency)
    limits = spec.autoscaling
    if spec.paused:
        return Scaling(0, 0, seats)
    if limits is None:
        return Scaling(spec.replicas, spec.replicas, seats, other_seats=other_seats)
    wait, delay = parse_duration(limits.target_wait), parse_duration(limits.scale_down_delay)
    return Scaling(limits.min_replicas, limits.max_replicas, seats, wait, delay, other_seats, limits.fallback_replicas)


def decide(scaling: Scaling, reading: Reading | None, current: int, history: History, now: float) -> Decision:
    def within_limits(pods: int) -> int:
        return min(max(pods, scaling.min_replicas), scaling.max_replicas)

    # These two cases forget the history. Once readings are back, a whole scaleDownDelay passes before the pool shrinks.
    if isinstance(reading, Problem) and reading.reason == SCHEMA_NOT_READY:
        return Decision(within_limits(max(current, 1)), "a worker has to create the schema", ())
    if not isinstance(reading, Figures):
        since = next((at for at, pods in history if pods is None), now)
        # Never shrink without figures, since the pods may be busy.
        fallback = scaling.fallback_replicas if now - since >= FALLBACK_AFTER else 0
        return Decision(within_limits(max(current, fallback)), "the database cannot be read", ((since, None),))

    needed, reason = _need(reading, current)
    known = [(at, pods) for at, pods in history if pods is not None] or [(now, current)]
    higher = [(at, pods) for at, pods in known if now - at < scaling.scale_down_delay and pods > needed]
    history = (*higher, (now, needed))
    peak = within_limits(higher[0][1] if higher else needed)
    if needed > current:
        replicas = needed
    elif peak < current * (1 - TOLERANCE) or peak == scaling.min_replicas:
        replicas = min(peak, current)
    else:
        replicas = current
    return Decision(within_limits(replicas), reason, history)


def _need(figures: Figures, current: int) -> tuple[int, str]:
    if not figures.queues:
        return 1, "a worker has to report the app's queues"
    unknown = figures.unknown_jobs
    waiting = sum(queue.waiting for queue in figures.queues.values() if not queue.paused) - unknown
    running = sum(queue.running for queue in figures.queues.values())
    # Do not grow unless jobs wait. Running jobs may be on draining pods, which `current` no longer counts.
    needed = figures.needed_pods if waiting else min(figures.needed_pods, max(current, 1))
    if needed and not (waiting or running or unknown):
        return needed, "a schedule is due"
    reason = f"{waiting} {'job' if waiting == 1 else 'jobs'} waiting, {running} running"
    return needed, f"{reason}, and {unknown} with a name that its workers do not know" if unknown else reason
