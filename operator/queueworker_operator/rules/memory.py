"""What a pool's status says about memory: the last OOM, and how much to ask for."""

import math
from datetime import datetime, timedelta
from typing import NamedTuple

from queueworker.units import MIB, format_size, parse_size
from queueworker_operator.pool import Manifest, Pool, timestamp
from queueworker_operator.readings import Figures

HEADROOM = 1.3
SUGGESTION_STEP = 64 * MIB
# Coarse, or every small change in a worker's size would be a write of the status.
PEAK_STEP = 16 * MIB
OOM_COUNTS_FOR = timedelta(days=1)


class Oom(NamedTuple):
    time: datetime
    limit: str
    message: str


def build_last_oom(pool: Pool, settled: Oom | None, figures: Figures) -> Manifest | None:
    """The newest OOM that the status, the settler or the database knows. Only the status outlasts a restart."""
    last: Manifest | None = pool.status.get("lastOOM")
    for oom in settled, _failure(pool, figures):
        if oom and (last is None or timestamp(oom.time) > last["time"]):
            last = {"time": timestamp(oom.time), "limit": oom.limit, "message": oom.message}
    return last


def build_memory(peak: int, last_oom: Manifest | None, now: datetime) -> Manifest | None:
    """A job that was killed never showed its peak, so after an OOM the suggestion is twice the limit that it hit."""
    needed = peak * HEADROOM
    if last_oom and now - datetime.fromisoformat(last_oom["time"]) < OOM_COUNTS_FOR:
        needed = max(needed, 2 * parse_size(last_oom["limit"]))
    sizes = {"peak": peak, "suggested": _round_up(needed, SUGGESTION_STEP)}
    return {name: format_size(size) for name, size in sizes.items() if size} or None


def rounded_peak(figures: Figures) -> int:
    return _round_up(figures.peak_memory or 0, PEAK_STEP)


def _failure(pool: Pool, figures: Figures) -> Oom | None:
    """Only the database knows of an OOM that the worker survived, as it does with the memory guard."""
    failure = figures.last_oom
    # Another pool, with another limit, may share the queue.
    if failure is None or not _is_named_after(pool, failure.worker or ""):
        return None
    message = f"Job {failure.job_id} ({failure.job_name}) ran out of memory in pod {failure.worker}."
    return Oom(failure.at, str(pool.spec.memory), message)


def _is_named_after(pool: Pool, pod_name: str) -> bool:
    """A pod is named like shop-7d9f8c6b5-x2k4q. Kubernetes cuts the part before the last suffix to 58 characters."""
    prefix = f"{pool.metadata.name}-"[:58]
    return pod_name.startswith(prefix) and pod_name.removeprefix(prefix).count("-") <= 1


def _round_up(size: float, step: int) -> int:
    return math.ceil(size / step) * step
