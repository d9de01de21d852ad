"""When to read an index from its start again.

An old snapshot keeps dead entries at the start of an index, so a scan goes on from a bookmark. But jobs can land
before the bookmark: a late commit, a higher priority, a job that has come back. Only a scan from the start finds those.
"""

from time import monotonic

_USUAL_PAUSE = 20  # times as long as the scan took
_LEAST_PAUSE = 4
_PROMPT = 0.75  # seconds


def pause_after(seconds: float) -> float:
    """After a scan of 5 ms wait 100 ms. Wait over 0.75 s only if scans would take more than a quarter of the time."""
    return max(min(_USUAL_PAUSE * seconds, _PROMPT), _LEAST_PAUSE * seconds)


class Rescans:
    def __init__(self) -> None:
        self._began = 0.0
        self._cost = self._cost_before = 0.0

    @property
    def cost(self) -> float:
        """The quicker of the last two scans, because a single slow one may be a stall of the server."""
        return min(self._cost, self._cost_before)

    def begin_if_due(self) -> bool:
        """Whether to drop the bookmarks now."""
        now = monotonic()
        if now < self._began + pause_after(self.cost):
            return False
        self._began, self._cost_before, self._cost = now, self._cost or self._cost_before, 0.0
        return True

    def add_cost(self, seconds: float) -> None:
        """For each scan from the start, of which a worker with several queues makes several."""
        self._cost += seconds
