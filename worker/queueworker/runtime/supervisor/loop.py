"""The supervisor: one loop that gathers what has happened and takes each step in turn. It waits in one place only."""

import logging
import math
import selectors
import signal
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from time import monotonic, monotonic_ns
from typing import TypeVar

from queueworker.errors import AccessDenied, DatabaseError, DatabaseUnavailable, QueueWorkerError
from queueworker.rules import handout
from queueworker.rules.job import Outcome, Run
from queueworker.runtime.settings import Settings
from queueworker.runtime.supervisor.bell import Bell
from queueworker.runtime.supervisor.checkpointer import Checkpointer
from queueworker.runtime.supervisor.claimer import Claimer
from queueworker.runtime.supervisor.delivery import Delivery
from queueworker.runtime.supervisor.dispatcher import Dispatcher
from queueworker.runtime.supervisor.duties import Duties
from queueworker.runtime.supervisor.lease import TRUSTED_SHARE, Lease
from queueworker.runtime.supervisor.link import DATABASE_ERRORS, RETRY_DELAY, Link
from queueworker.runtime.supervisor.metrics import Metrics
from queueworker.runtime.supervisor.processes import Processes
from queueworker.runtime.supervisor.recorder import Recorder
from queueworker.runtime.supervisor.resources import Resources
from queueworker.runtime.supervisor.scout import Scout
from queueworker.runtime.supervisor.statistics import Statistics
from queueworker.runtime.supervisor.survey import Survey
from queueworker.runtime.supervisor.timeouts import Timeouts
from queueworker.runtime.supervisor.trial import Trial
from queueworker.storage.connections.database import LOCK_TIMEOUT, STATEMENT_TIMEOUT, Database
from queueworker.storage.connections.sources import Dsn
from queueworker.storage.schema import migrate
from queueworker.storage.workers.registry import Registration

T = TypeVar("T")

# Seconds between rounds. A job can fill a megabyte in a millisecond, so near the limit they come faster.
_IDLE_ROUND = 1.0
_BUSY_ROUND = 0.01
_TENSE_ROUND = 0.002
_STALLED_AFTER = 30.0
_LAST_WORDS = 10.0  # seconds to record interruptions after the shutdown timeout

log = logging.getLogger("queueworker")


class Supervisor:
    def __init__(self, settings: Settings, resources: Resources, worker: Registration, dsn: Dsn) -> None:
        self._settings, self._resources, self._worker, self._dsn = settings, resources, worker, dsn
        kinds = resources.catalog.kinds
        self._shape = shape = handout.shape_of(
            settings.concurrency, settings.threads, settings.async_concurrency, settings.max_jobs, kinds.values()
        )
        self._bell, self._selector = Bell(), selectors.DefaultSelector()
        self._selector.register(self._bell, selectors.EVENT_READ)

        connect = partial(Database, dsn, deadline=min(max(settings.lease / 3, 3), 10), lease=settings.lease)
        # Results, checkpoints and the lease have their own connection, so that no slow claim or duty can delay them.
        self._outbound, self._inbound = Link(connect(), self._bell), Link(connect(), self._bell, worker.queues)
        self.metrics = metrics = Metrics(worker.queues, worker.pool)
        self._trial = Trial(self._inbound, worker, halt_on_failures=settings.halt_on_failures)
        statistics = Statistics(metrics, self._trial)
        self._recorder = recorder = Recorder(worker.policies, statistics)
        self._processes = processes = Processes(settings, shape, resources, self._selector, recorder, metrics)
        self._timeouts = Timeouts(kinds, processes)
        self._dispatcher = Dispatcher(shape, kinds, processes, recorder, statistics)
        self._delivery = Delivery(self._outbound, recorder, metrics, worker.name, settings.keep_succeeded)
        self._scout = scout = Scout(worker, self._inbound, lambda: Link(connect(), self._bell), Survey(worker, metrics))
        self._claimer = Claimer(settings, worker, self._inbound, self._dispatcher, self._delivery, self._trial, scout)
        self._checkpointer = Checkpointer(self._outbound, processes.slots)
        self._lease = Lease(self._outbound, worker, statistics)
        self._duties = Duties(self._inbound, worker, processes, statistics)

        metrics.connections.set_function(lambda: self._inbound.database.connected + self._outbound.database.connected)
        metrics.running.set_function(lambda: sum(len(s.shared_since) or s.in_turn for s in list(processes.slots)))
        metrics.memory.set_function(lambda: processes.memory.used)
        self._signals: deque[int] = deque()
        self._now = self._last_round = self._last_kernel_check = monotonic()
        self._registered = self._taking_jobs = self._restart = False
        self._stop_requested: float | None = None
        self._give_up_at = math.inf

    def run(self) -> bool:
        """Work until told to stop. Returns whether the worker is to start again."""
        signal.set_wakeup_fd(self._bell.rope, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: self._signals.append(number))
        with closing(self._inbound), closing(self._outbound):
            if not self._start():
                return False
            cleanliness = self._processes.memory.cleanliness
            try:
                self._turn_until(lambda: self._stop_requested or self._claimer.finished or cleanliness.problem)
                self._request_stop()
                self._turn_until(lambda: self._is_idle() or self._now > self._give_up_at)
            except Exception as fault:
                # A job may have caused the fault. Counting a loss against it keeps it from stopping every worker.
                self._request_stop(at_once=True)
                self._stop(Run(Outcome.WORKER_LOST, f"Worker {self._worker.name} failed: {fault}"))
                raise
            self._stop(Run(Outcome.INTERRUPTED, "The worker was shut down while the job was running."))
        if cleanliness.problem:
            raise QueueWorkerError(cleanliness.problem)
        return self._restart

    def _turn(self) -> None:
        for key, events in self._selector.select(self._time_to_wait()):
            if key.data is None:
                self._bell.silence()
            else:
                self._processes.hear(key.data, events)
        self._now = now = monotonic()
        self._heed_requests()
        self._claimer.take_reply(now)
        self._claimer.take_hints(now, self._duties.peers)
        self._delivery.take_reply(now)
        if now >= self._next_round():
            self._make_round()
        self._dispatcher.hand_out(self._delivery.empty)
        self._claimer.tell_peers()
        if self._taking_jobs and self._lease.live and not self._delivery.congested:
            self._claimer.ask(now, self._duties.peers)
        self._checkpointer.carry_on(now)
        self._delivery.send(now)
        if self._registered:
            self._lease.keep(now, self._recorder.claims, self._claimer.awaited, self._processes.memory)
            self._duties.carry_on(now)
            self._scout.carry_on(now)
        if self._taking_jobs:  # no sooner, or a slow start would use up the trial before the first job
            self._trial.keep(now)

    def _turn_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._turn()

    def _time_to_wait(self) -> float:
        """A step that was already due in the last turn is left out. It awaits a reply or a message, which wakes us."""
        steps = self._claimer, self._checkpointer, self._delivery, self._lease, self._trial, self._duties, self._scout
        times = (step.due for step in steps)
        wake_at = min([self._next_round(), *(time for time in times if time > self._now)])
        return max(0.0, wake_at - monotonic())

    def _next_round(self) -> float:
        if not self._recorder.not_ended and self._taking_jobs:
            return self._last_round + _IDLE_ROUND
        return self._last_round + (_TENSE_ROUND if self._processes.memory.near_limit else _BUSY_ROUND)

    def _make_round(self) -> None:
        """Look at everything that sends no message: boards, clocks and memory."""
        self._last_round, now, memory = self._now, monotonic_ns(), self._processes.memory
        for slot in self._processes.slots:
            if slot.busy:
                slot.collect()
                slot.take_back_overdue(now)
                self._timeouts.enforce(slot, now)
                slot.drop_arguments()
        memory.sample()
        if self._now - self._last_kernel_check > _IDLE_ROUND:
            self._last_kernel_check = self._now
            memory.kernel_killed_lately()  # so that an old kill is not taken for a new one
        if self._registered and not self._lease.live:
            self._stop_limited_jobs()
        self._processes.make_round(now)

    def _stop_limited_jobs(self) -> None:
        """Once the lease has run out, another worker may get these jobs' places under their concurrency limits."""
        limited = {name for name, policy in self._worker.policies.items() if policy.limit and policy.limit.concurrency}
        run = Run(Outcome.INTERRUPTED, "Its worker could not renew its lease, and the job has a concurrency limit.")
        time_left = self._worker.lease * (1 - TRUSTED_SHARE)
        self._timeouts.stop_jobs(lambda job: job.name in limited, run, within=time_left / 3)

    def _heed_requests(self) -> None:
        grace = self._settings.shutdown_timeout
        while self._signals:
            number, self._restart = self._signals.popleft(), False
            if not self._stop_requested:
                hint = "; press Ctrl-C again to interrupt them" if number == signal.SIGINT else ""
                log.info("stopping; running jobs have %g s to finish%s", grace, hint)
                self._request_stop()
            elif number == signal.SIGINT and self._now - self._stop_requested > 0.2:  # sooner is the same Ctrl-C
                self._request_stop(at_once=True)
        if self._duties.restart_requested and not self._stop_requested:
            log.info("restarting on request; running jobs have %g s to finish", grace)
            self._restart = True
            self._request_stop()
        if queue := self._duties.cancelled:
            cancelled = {queue.popleft() for _ in range(len(queue))}
            run = Run(Outcome.CANCELLED, "It was cancelled.")
            self._timeouts.stop_jobs(lambda job: (job.id, job.claim) in cancelled, run)

    def _request_stop(self, *, at_once: bool = False) -> None:
        self._stop_requested = self._stop_requested or self._now
        self._give_up_at = 0 if at_once else min(self._give_up_at, self._now + self._settings.shutdown_timeout)
        self._taking_jobs = False
        self._lease.announce_shutdown()
        self._processes.announce_shutdown()

    def _is_idle(self) -> bool:
        return not self._recorder.not_ended and self._claimer.awaited is None

    def _start(self) -> bool:
        processes, wanted = self._processes, self._settings.concurrency
        self._register()
        self._turn_until(
            lambda: self._stop_requested or processes.problem or sum(s.is_open for s in processes.slots) == wanted
        )
        if self._stop_requested and not self._registered:
            return False
        if self._stop_requested:
            return True
        if processes.problem:
            raise QueueWorkerError(f"{processes.problem}; see its output above, and the memory limit")
        processes.memory.begin()
        self._resources.flight_recorder.begin()
        self._taking_jobs = True
        self._bell.ring()
        seats = wanted * (sum(self._shape.seats.values()) or 1)
        log.info(
            "worker %s is taking jobs from %s, %d at a time", self._worker.name, ", ".join(self._worker.queues), seats
        )
        return True

    def _register(self) -> None:
        """Keeps trying while the database is away."""

        def enter(database: Database) -> None:
            migrate.check_routines(database)
            self._lease.renew(database)
            self._duties.declare(database)  # before the first claim
            self._duties.tick(database)

        while not self._stop_requested and not self._registered:
            try:
                if self._settings.migrate:
                    # A migration takes as long as it takes, so it has a connection without a deadline.
                    with closing(Link(Database(self._dsn, deadline=None), self._bell)) as link:
                        self._await(link.start_quietly(partial(migrate.migrate, report=log.info)))
                self._registered = not self._stop_requested and self._await(self._outbound.start_quietly(enter))
            except DatabaseError as error:
                may_pass = isinstance(error, DatabaseUnavailable) or error.sqlstate in (LOCK_TIMEOUT, STATEMENT_TIMEOUT)
                if not may_pass or isinstance(error, AccessDenied) or self._settings.stop_when_empty:
                    raise
                self._outbound.note(error)
                self._turn_until(partial(self._has_come, self._now + RETRY_DELAY))

    def _has_come(self, time: float) -> bool:
        return bool(self._stop_requested) or self._now >= time

    def _await(self, call: Future[T]) -> bool:
        """False if the worker was told to stop first."""
        self._turn_until(lambda: call.done() or self._stop_requested)
        if call.done():
            call.result()
        return call.done()

    def _stop(self, run: Run) -> None:
        """End the jobs that are still running with this run, deliver all results, and leave."""
        self._processes.kill_all(run)
        last_moment = monotonic() + _LAST_WORDS
        while not self._is_idle() and self._now < last_moment:
            self._dispatcher.abandon()
            self._turn()
            self._processes.kill_all(run)  # a claim that was under way may have brought more
        for slot in self._processes.slots:
            self._processes.retire(slot)
        # Results that are not delivered mean jobs that run again, so wait for the database as long as allowed.
        self._turn_until(
            lambda: (
                (not self._processes.slots and self._has_delivered()) or self._now > max(self._give_up_at, last_moment)
            )
        )
        if self._recorder.claims:
            raise QueueWorkerError("stopped with results undelivered; their jobs will run again when the lease ends")
        self._registered = False
        if not self._outbound.problem:
            calls = self._duties.report_activity(), self._outbound.start(self._lease.leave)
            self._turn_until(lambda: all(call.done() for call in calls))
            with suppress(*DATABASE_ERRORS):  # then the lease simply runs out
                calls[1].result()
        log.info("worker %s has stopped", self._worker.name)

    def _has_delivered(self) -> bool:
        """A worker that stops because it is finished does not wait for a result that the database keeps rejecting."""
        return self._delivery.empty if self._claimer.finished else not self._recorder.claims

    def why_not_live(self) -> str | None:
        """The database plays no part: a restart would not bring it back, and would lose the results in hand."""
        return "the supervisor has stalled" if monotonic() - self._last_round > _STALLED_AFTER else None

    def why_not_ready(self) -> str | None:
        if self._stop_requested:
            return "stopping"
        problem = self._outbound.problem or self._inbound.problem or self._processes.problem or self._delivery.problem
        return problem or (self._trial.doubt if self._taking_jobs and self._lease.live else "starting")
