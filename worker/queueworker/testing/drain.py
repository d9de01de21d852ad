"""Running jobs until none is due, and deciding which of their exceptions the test sees."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict

from queueworker.errors import InvalidSetting
from queueworker.jobs.lost_connection import LostConnection
from queueworker.rules.job import Outcome
from queueworker.rules.names import check_queue
from queueworker.runtime.children.failures import Expired, TimedOut
from queueworker.runtime.children.runners import Program
from queueworker.runtime.inline import InlineRun, InlineWorker
from queueworker.storage.connections.pool import Pool
from queueworker.storage.testing import drains
from queueworker.testing.ticks import Ticks
from queueworker.units import Duration, parse_duration

# `raise_errors=False` hides only these. Any other, such as Ctrl-C or pytest.fail(), always reaches the test.
_JOB_ERRORS = (Exception, SystemExit, TimedOut, asyncio.CancelledError)


class DrainOptions(TypedDict, total=False):
    """docs/guide/testing.md says what each one means."""

    queues: Sequence[str]
    fast_forward: bool | Duration
    schedules_in_code: bool
    raise_errors: bool
    max_runs: int


@dataclass(frozen=True, kw_only=True)
class Drain:
    """One call of `job_queue.drain`, with the defaults of its options."""

    queues: Sequence[str] = ()
    fast_forward: bool | Duration = False
    schedules_in_code: bool = False
    raise_errors: bool = True
    max_runs: int = 1000

    def __post_init__(self) -> None:
        if isinstance(self.queues, str):
            raise InvalidSetting(f"queues is a list of names; write queues=[{self.queues!r}]")
        for queue in self.queues:
            check_queue(queue)

    def run(self, program: Program, pool: Pool, ticks: Ticks) -> list[InlineRun]:
        __tracebackhide__ = True
        worker, runs = InlineWorker(program, pool, schedules=self.schedules_in_code), []
        with worker.started():
            ticks.ticker.in_code = worker.declare_schedules()
            ticks.enqueue_due()
            for run in self._runs(worker, pool, ticks):
                runs.append(run)
                if error := self._error_for_test(run):
                    error.add_note(f"Raised by job #{run.job_id}, {run.name}")
                    raise error
                if len(runs) > self.max_runs:
                    raise AssertionError(
                        f"drain gave up after more than {self.max_runs:,} runs, the last of {run.name}; if a job "
                        "enqueues itself, give fast_forward a duration, and otherwise raise max_runs"
                    )
        return runs

    def _runs(self, worker: InlineWorker, pool: Pool, ticks: Ticks) -> Iterator[InlineRun]:
        time_left = self._time_to_pass()
        # With fast_forward=True a schedule would tick for ever, so schedules move on only for a duration.
        ticking = 0 < time_left < math.inf
        while True:
            queues, next_tick = self._queues(pool), ticks.seconds_to_next() if ticking else None
            if not queues and next_tick is None:
                return
            next_due = worker.promote(queues) if queues else None
            # Asked before the claim. Asked after it, a rate limit that opened between the two would be missed.
            next_opening = pool.call(drains.next_rate_limit_opening)
            if queues and (run := worker.run_next(queues)):
                if not isinstance(run.exception, Expired):
                    yield run
                continue
            # Skip only to the next thing that is due, so that jobs run in the same order as in real time.
            step = min(wait for wait in (next_due, next_opening, next_tick, time_left) if wait is not None)
            if not time_left or step == math.inf:
                return
            if step > 0:
                time_left -= step
                pool.call(drains.pass_time, step)
            if ticking:
                ticks.pass_time(max(step, 0))

    def _time_to_pass(self) -> float:
        if isinstance(self.fast_forward, bool):
            return math.inf if self.fast_forward else 0
        return parse_duration(self.fast_forward)

    def _queues(self, pool: Pool) -> list[str]:
        return [queue for queue in pool.call(drains.queues_in_use) if queue in (self.queues or [queue])]

    def _error_for_test(self, run: InlineRun) -> BaseException | None:
        error = run.exception
        if not isinstance(error, _JOB_ERRORS):
            return error
        if not self.raise_errors or (run.outcome is Outcome.RELEASED and not run.failure_reason):
            return None
        if isinstance(error, TimedOut):
            return TimeoutError(str(error))
        return error.__cause__ if isinstance(error, LostConnection) else error
