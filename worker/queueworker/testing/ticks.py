"""Schedules in a test, whose time passes only when the test says so."""

from queueworker.storage.connections.pool import Pool
from queueworker.storage.schedules.ticks import Ticker
from queueworker.storage.testing.schedules import bring_ticks_forward


class Ticks:
    def __init__(self, pool: Pool) -> None:
        self.ticker = Ticker()
        self._pool = pool
        self._passed = 0.0  # in all drains of this test, so that a cron line keeps its rhythm from one to the next

    def enqueue_due(self) -> None:
        while not self._pool.call(self.ticker.tick, self._passed):
            pass

    def seconds_to_next(self) -> float | None:
        seconds = self._pool.call(self.ticker.seconds_to_next)
        # One that is still due may be held by an open transaction of the test, and must not stop the time.
        return seconds if seconds is None or seconds > 0 else 1.0

    def pass_time(self, seconds: float) -> None:
        self._passed += seconds
        self._pool.call(bring_ticks_forward, seconds)
        self.enqueue_due()
