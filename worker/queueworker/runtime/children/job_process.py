"""A job process: runs what the supervisor hands it, and exits when the supervisor hangs up."""

import asyncio
import signal
from time import monotonic_ns
from typing import Any

from queueworker.jobs.context import Job, running
from queueworker.rules import flight_record
from queueworker.runtime.children import stack_dumps, stopping
from queueworker.runtime.children.errands import Errands
from queueworker.runtime.children.event_loop import has_unfinished_tasks, process_loop, run_to_its_end
from queueworker.runtime.children.reporter import Reporter
from queueworker.runtime.children.runners import Program, Runner
from queueworker.runtime.children.seats import Seats
from queueworker.runtime.children.surroundings import Surroundings
from queueworker.runtime.ipc.board import JOB, START_BY, STARTED, STOP, Board
from queueworker.runtime.ipc.channel import Channel
from queueworker.runtime.ipc.flight_recorder import FlightRecorder
from queueworker.runtime.ipc.messages import STOP_SIGNAL, Handover, Nudge, Ready


class JobProcess:
    def __init__(
        self, program: Program, channel: Channel, answers: Channel, board: Board, flight_recorder: FlightRecorder
    ) -> None:
        self._program = program
        self._channel = channel
        self._board = board
        self._flight_recorder = flight_recorder
        self._reporter = Reporter(channel, board, program, Errands(channel, answers))
        self._task: asyncio.Task[Any] | None = None  # of an async job that has the process to itself

    def serve(self, stack_pipe: int) -> None:
        stack_dumps.install(stack_pipe, all_threads=True)
        try:
            self._program.start()
        except ConnectionError as error:  # `exits.fork` would take it for the supervisor's hanging up, and hide it
            raise RuntimeError("an on_process_start hook raised") from error
        signal.signal(STOP_SIGNAL, self._on_stop_signal)
        stack_dumps.dump_on_stop(all_threads=True)
        self._surroundings = Surroundings()
        self._seats = seats = Seats(self._program.runners, self._reporter, self._surroundings)
        self._channel.send(Ready())
        while message := self._channel.receive():
            # A message that is no handover is a stop for a job that has ended meanwhile, and is ignored.
            handover = seats.run(message) if isinstance(message, Handover) and message.shared else message
            if isinstance(handover, Handover) and not self._run_in_turn(handover):
                break
            del message, handover  # their arguments may be megabytes
        self._program.stop()

    def _run_in_turn(self, handover: Handover) -> bool:
        """Returns False if a job was stopped. The process must then exit, and only that ends the job's run."""
        words, entry, first = self._board.words, self._flight_recorder.entry(handover.entry), handover.jobs[0]
        runners, surroundings = self._program.runners, self._surroundings
        restart = False
        now = monotonic_ns()
        for claimed in handover.jobs:
            # Announce the job first, and check the deadline second. After the deadline, only the job on the board
            # can then still start, so the supervisor may give all later ones to another process.
            words[STARTED] = now
            words[JOB] = claimed.id
            if monotonic_ns() > words[START_BY] and claimed is not first:
                break
            entry[:] = flight_record.JOB % claimed.id
            job, runner = Job(claimed, self._reporter), runners[claimed.name]
            now = surroundings.new_context().run(self._run, job, runner, now)
            if job._stopped:
                return False
            if restart := not surroundings.restore() or job._restart or runner.kind.restart_after:
                break
        words[JOB] = 0
        entry[:] = flight_record.JOB % 0
        self._channel.send(Nudge(handover_done=True, restart=restart))
        return True

    def _run(self, job: Job, runner: Runner, started: int) -> int:
        """Returns the time of the end."""
        try:
            try:
                running.set(job)
                value = self._run_async(job, runner) if runner.kind.is_async else runner.run(job)
            finally:
                job._over = True
        except BaseException as error:
            self._reporter.failure(job, error, started)
            job._restart |= has_unfinished_tasks()
            return monotonic_ns()
        return self._reporter.success(job, started, value)

    def _run_async(self, job: Job, runner: Runner) -> Any:
        loop = process_loop()
        self._task = loop.create_task(run_to_its_end(runner.run, job))
        try:
            return loop.run_until_complete(self._task)
        finally:
            self._task = None

    def _on_stop_signal(self, *_: object) -> None:
        """Raise in the job that the board names, unless the signal has interrupted other code."""
        job = running.get(None)  # a signal handler runs in the context of the code that it interrupts
        if not job or job.id != self._board.words[STOP] or job._stopped or job._over:
            return
        job._stopped = True
        if task := self._task or self._seats.task_of(job):
            loop = task.get_loop()
            if (interrupted := asyncio.current_task(loop)) is None:  # the loop is waiting
                loop.call_soon_threadsafe(lambda: stack_dumps.write(stopping.stop(job, task)))
                return
            if interrupted is not task:  # it is a task that the job has started, and the job may ignore its exception
                loop.call_soon_threadsafe(stopping.stop, job, task)
        raise stopping.JobStopped
