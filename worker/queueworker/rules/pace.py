"""How many jobs a worker may hold ahead of need, judged from recent run times."""

import math
from collections.abc import Sequence

# A process may have 80 ms of work lined up, so that it stays busy while the next claim is on its way.
# That is far enough below MAX_WAIT that jobs seldom have to go back.
HORIZON = 0.08
# A job that has waited this long in a worker goes back to the queue, where an idle process can take it.
MAX_WAIT = 0.25
MAX_CLAIM = 2000

# Claim at most 1,000 jobs, unless this worker really finished more than that in the last 80 ms. Run times alone
# promise too much: they leave out forks and the wait for a processor, which can be most of a very quick job.
_UNPROVEN_CLAIM = 1000
_KEPT_PER_RUN = 0.75  # each new run makes up a quarter of an estimate


class Pace:
    def __init__(self) -> None:
        self._by_name: dict[str, float] = {}
        self._of_quick_jobs = HORIZON
        self._runs_lately = 0.0  # in about the last 80 ms
        self._observed_at = 0

    def observe(self, name: str, nanoseconds: Sequence[int], now: int) -> None:
        self._runs_lately = self._runs_lately * math.exp((self._observed_at - now) / 1e9 / HORIZON) + len(nanoseconds)
        self._observed_at = now
        mean = sum(nanoseconds) / len(nanoseconds) / 1e9
        kept = _KEPT_PER_RUN ** len(nanoseconds)
        self._by_name[name] = kept * self._by_name.get(name, mean) + (1 - kept) * mean
        if self.is_quick(name):
            self._of_quick_jobs = kept * self._of_quick_jobs + (1 - kept) * mean

    def is_quick(self, name: str) -> bool:
        """Whether jobs of this name take under 80 ms, and so may wait behind each other. False until one has run."""
        return self._by_name.get(name, HORIZON) < HORIZON

    @property
    def largest_claim(self) -> int:
        return int(min(max(self._runs_lately, _UNPROVEN_CLAIM), MAX_CLAIM))

    @property
    def ahead(self) -> int:
        """How many quick jobs one process gets through within the horizon."""
        return max(1, min(int(HORIZON / max(self._of_quick_jobs, 1e-9)), self.largest_claim))
