"""From the autoscaler's counts of a queue to the lengths of its lists of jobs."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from queueworker.storage.figures.stats import QueueStats
from queueworker.storage.people.waits import Held


class ListedCounts:
    def __init__(self, held: Sequence[Held], exact_up_to: int) -> None:
        self._jobs = Counter({(each.queue, each.kind): each.jobs for each in held})
        self._exact_up_to = exact_up_to
        # These kinds are counted for all queues together, and a sample may miss the few that one queue has.
        self._sampled = any(each.estimated and each.kind in ("parked", "expired") for each in held)

    def of(self, queue: str, stats: QueueStats) -> dict[str, Any]:
        """Fields of QueueInfo."""
        parked, expired = self._jobs[queue, "parked"], self._jobs[queue, "expired"]
        dependent, successors = self._jobs[queue, "dependent"], self._jobs[queue, "successors"]
        estimated = {
            "ready": stats.waiting + stats.running > self._exact_up_to or self._sampled,
            "scheduled": max(stats.scheduled, dependent) > self._exact_up_to,
            "failed": stats.failed > self._exact_up_to,
        }
        return {
            "parked": parked,
            "dependent": dependent + successors,
            "prefetched": self._jobs[queue, "prefetched"],
            "by_state": {
                "ready": max(0, stats.waiting + parked - expired - successors),
                "running": stats.running,
                "scheduled": stats.scheduled + dependent + successors,
                "failed": stats.failed,
            },
            "estimated": tuple(state for state in estimated if estimated[state]),
        }
