"""Many jobs at once in one process: async ones as tasks on its event loop, and plain ones in threads."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from time import monotonic_ns

from queueworker.jobs.context import Job, running
from queueworker.rules.job import Outcome, Run
from queueworker.runtime.children import offshoots, stack_dumps, stopping, subprocesses
from queueworker.runtime.children.announcer import Announced, Announcer
from queueworker.runtime.children.event_loop import has_unfinished_tasks, process_loop, run_to_its_end
from queueworker.runtime.children.failures import log
from queueworker.runtime.children.lingering import Lingering, kill_subprocesses
from queueworker.runtime.children.reporter import Report, Reporter
from queueworker.runtime.children.runners import Runner
from queueworker.runtime.children.surroundings import Surroundings
from queueworker.runtime.ipc.messages import BeganLate, Ended, Handover, Nudge, StopJob, Stopped, Stopping

# Jobs that end within 2 ms of each other share one wake-up of the supervisor.
_NUDGE_DELAY = 0.002
_LATE_NS = 50_000_000  # the supervisor counts a job's time from its handover, unless it begins over 50 ms later
_NEVER_BEGAN = Run(Outcome.NOT_STARTED, "It was still waiting for a thread or for the event loop.")


@dataclass(slots=True)
class _Seat:
    job: Job
    runner: Runner
    context: contextvars.Context
    handed_over: int
    task: asyncio.Task[None] | None = None  # of an async job
    thread_id: int = 0  # of a plain job, as the kernel knows it
    began: int = 0


class Seats:
    """The loop also serves the threads: it reads the supervisor's messages, and tells it when jobs have ended."""

    def __init__(self, runners: Mapping[str, Runner], reporter: Reporter, surroundings: Surroundings) -> None:
        self._runners = runners
        self._reporter = reporter
        self._channel = reporter.channel
        self._surroundings = surroundings
        self._lock = threading.Lock()  # for what follows, and for the board
        self._seats: dict[int, _Seat] = {}  # by job id
        self._is_running = self._nudge_is_due = self._any_failed = self._restart = False
        self._threads = self._in_threads = 0
        self._for_threads: SimpleQueue[_Seat] = SimpleQueue()
        self._next: Handover | None = None
        self._lingering = Lingering(self._channel)
        self._announcer = Announcer(reporter.board)

    def run(self, first: Handover) -> Handover | None:
        """Run these, and all that are handed over meanwhile. Returns a handover that is not shared, if one came."""
        self._loop, self._next, self._any_failed = process_loop(), None, False
        stack_dumps.show_one_thread()
        offshoots.watch()
        self._announcer.start(self._loop)
        self._loop.add_reader(self._channel.socket, self._receive)
        self._start_threads(self._seat(first))
        self._loop.call_soon(self._receive)  # more may be in the channel's buffer already
        self._is_running = True
        while True:
            with suppress(SystemExit, stopping.JobStopped):  # from a task or a callback that a job started
                self._loop.run_forever()
            if not self._is_busy():
                break
        self._is_running = False
        self._loop.remove_reader(self._channel.socket)
        self._announcer.stop(self._loop)
        self._restart |= not self._surroundings.restore() or (self._any_failed and has_unfinished_tasks())
        self._channel.send(Nudge(handover_done=False, restart=self._restart))
        return self._next

    def task_of(self, job: Job) -> asyncio.Task[None] | None:
        return seat.task if (seat := self._seats.get(job.id)) else None

    def _is_busy(self) -> bool:
        with self._lock:
            return bool(self._seats)

    def _receive(self) -> None:
        plain = []
        for message in self._channel.available():
            match message:
                case Handover(shared=True):
                    if not self._is_busy():
                        self._restart |= not self._surroundings.restore()
                    plain += self._seat(message)
                case Handover():  # the supervisor saw the last job end before this loop had stopped
                    self._next = message
                case StopJob(job_id) if seat := self._seats.get(job_id):
                    self._stop_job(seat)
        self._start_threads(plain)  # last, so that a job never begins if its stop arrived in the same read

    def _stop_job(self, seat: _Seat) -> None:
        job = seat.job
        with self._lock:  # or the job's thread could report its end first
            if not seat.began:
                job._over = True
                self._leave(seat, Ended(job.id, _NEVER_BEGAN))
            elif not (job._over or job._stopped):
                self._channel.send(Stopping(job.id, stopping.stop(job, seat.task)))
                grace = seat.runner.kind.policy.timeout_grace
                self._loop.call_later(grace, _kill_subprocesses, seat)  # it may be waiting for one

    def _seat(self, handover: Handover) -> list[_Seat]:
        """Give each job a seat, and start the async ones. Returns the seats that need a thread."""
        seats, plain = {}, []
        for claimed in handover.jobs:
            job, context = Job(claimed, self._reporter), self._surroundings.new_context()
            context.run(running.set, job)
            seats[claimed.id] = seat = _Seat(job, self._runners[claimed.name], context, handover.sent)
            if seat.runner.kind.is_async:
                steps = Announced(self._run_task(seat), claimed.id, self._announcer)
                seat.task = asyncio.Task(steps, loop=self._loop, context=context)
            else:
                plain.append(seat)
        handover.jobs.clear()  # so that no job's arguments outlive it
        with self._lock:
            self._seats |= seats
            self._in_threads += len(plain)
        return plain

    def _start_threads(self, seats: list[_Seat]) -> None:
        for seat in seats:
            self._for_threads.put(seat)
        try:
            while seats and self._threads < self._in_threads:
                name = f"queueworker-job-{self._threads + 1}"
                threading.Thread(target=self._serve_thread, name=name, daemon=True).start()
                self._threads += 1
        except RuntimeError as error:  # at a limit of processes, for example; the jobs wait for the other threads
            log.warning("a job process cannot have more than %d threads: %s", self._threads, error)
            if not self._threads:
                os._exit(1)

    def _begin(self, seat: _Seat) -> bool:
        """False if the job was stopped while it waited."""
        with self._lock:
            if seat.job._over:
                return False
            seat.began = monotonic_ns()
            if seat.began - seat.handed_over > _LATE_NS:
                self._channel.send(BeganLate(seat.job.id, seat.began))
            return True

    async def _run_task(self, seat: _Seat) -> None:
        if not self._begin(seat):
            return
        job = seat.job
        try:
            try:
                value = await run_to_its_end(seat.runner.run, job)
            finally:
                job._over = True
        except BaseException as error:
            self._end(seat, None, error)
        else:
            self._end(seat, value, None)

    def _serve_thread(self) -> None:
        while True:
            self._run_in_context(self._for_threads.get())

    def _run_in_context(self, seat: _Seat) -> None:
        if not self._begin(seat):
            return
        asyncio.set_event_loop(None)  # the last job here may have closed its own
        job, context, seat.thread_id = seat.job, seat.context, threading.get_native_id()
        try:
            value = context.run(stopping.run_in_thread, job, seat.runner.run, job)
        except BaseException as error:
            context.run(self._end, seat, None, error)
        else:
            context.run(self._end, seat, value, None)

    def _end(self, seat: _Seat, value: object, error: BaseException | None) -> None:
        seat.job._over = True
        _kill_subprocesses(seat)
        report = self._reporter.prepare(seat.job, seat.began, value, error)
        with self._lock:
            self._any_failed |= error is not None
            self._leave(seat, report)

    def _leave(self, seat: _Seat, report: Report) -> None:
        """Needs the lock."""
        self._reporter.send(report)
        if isinstance(report, Stopped):
            self._loop.call_soon_threadsafe(self._lingering.add, seat.job.id, seat.began)
        del self._seats[seat.job._claimed.id]
        self._in_threads -= not seat.task
        seat.task = None  # the traceback of a cancelled one leads back here, which would keep the job's arguments
        self._restart |= seat.job._restart
        if not self._seats:
            self._loop.call_soon_threadsafe(self._stop_if_idle)
        elif not self._nudge_is_due:
            self._nudge_is_due = True
            self._loop.call_soon_threadsafe(self._loop.call_later, _NUDGE_DELAY, self._nudge)

    def _stop_if_idle(self) -> None:
        if self._is_busy():
            self._nudge()
        elif self._is_running:  # else a job has the loop to itself by now
            self._loop.stop()

    def _nudge(self) -> None:
        self._nudge_is_due = False
        restart = self._restart or not self._surroundings.are_usable()
        self._channel.send(Nudge(handover_done=False, restart=restart))


def _kill_subprocesses(seat: _Seat) -> None:
    thread_id, seat.thread_id = seat.thread_id, 0  # only once, since the thread goes on to other jobs
    if seat.job._stopped:
        kill_subprocesses(seat.job.id)
        if thread_id:
            subprocesses.kill_with_descendants(subprocesses.of_thread(thread_id, seat.began))
