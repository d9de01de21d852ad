"""Schedules in a test, whose time passes only when the test says so."""

from queueworker.storage.connections.pool import Pool
from queueworker.storage.schedules.ticks import Ticker
from queueworker.storage.testing.drains import bring_ticks_forward


class Ticks:
    def __init__(self, pool: Pool) -> None:
        self.ticker = Ticker()
        self._pool = pool
        # Seconds skipped in all drains of this test: two drains of 30 minutes give an hourly schedule one tick.
        self._passed = 0.0

    def enqueue_due(self) -> None:
        while not self._pool.call(self.ticker.tick, self._passed):
            pass

    def seconds_to_next(self) -> float | None:
        seconds = self._pool.call(self.ticker.seconds_to_next)
        # A schedule stays due while an open transaction of the test has locked it. Time must go on all the same.
        return seconds if seconds is None or seconds > 0 else 1.0

    def pass_time(self, seconds: float) -> None:
        self._passed += seconds
        self._pool.call(bring_ticks_forward, seconds)
        self.enqueue_due()
