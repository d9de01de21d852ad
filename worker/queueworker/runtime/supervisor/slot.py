"""The supervisor's end of one job process."""

import math
import os
import signal
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from itertools import repeat
from time import monotonic_ns

from msgspec.structs import replace

from queueworker.rules.call_options import own_timeout
from queueworker.rules.handout import Mode
from queueworker.rules.job import ClaimedJob, Outcome, Run
from queueworker.rules.stopping import Stop
from queueworker.runtime.ipc.board import JOB, START_BY, STARTED, STOP, STOPPING, Board
from queueworker.runtime.ipc.messages import (
    STOP_SIGNAL,
    BeganLate,
    Born,
    Ended,
    Errand,
    Gone,
    Handover,
    Nudge,
    Progress,
    Ready,
    Returned,
    StopJob,
    Stopped,
    Stopping,
)
from queueworker.runtime.stacks import format_dump
from queueworker.runtime.supervisor.line import Line
from queueworker.runtime.supervisor.memory import ProcessMeter, find_subprocesses
from queueworker.runtime.supervisor.recorder import Recorder

# Jobs are taken back only 2 ms after their deadline, so that we see any start that the process announced before it.
_SETTLING_NS = 2_000_000
_EXIT_PATIENCE_NS = 5 * 10**9

Verdict = Callable[[ClaimedJob], Run]
Unstarted = list[tuple[list[ClaimedJob], int | None]]  # jobs that come back from a process, with their `start_by`


class State(Enum):
    STARTING = auto()
    SPARE = auto()  # ready, for when another process leaves
    OPEN = auto()
    RETIRING = auto()  # finishing what it has
    LEAVING = auto()  # has hung up, or was told to exit
    KILLED = auto()


class Slot:
    def __init__(
        self,
        index: int,
        board: Board,
        line: Line,
        recorder: Recorder,
        unstarted: Unstarted,
        explain_memory_error: Callable[[Run], Run],
    ) -> None:
        self.index = index  # of its board
        self.entry = -1  # its place in the flight record, once it is open
        self.line = line
        self.state = State.STARTING
        self.meter: ProcessMeter | None = None  # once it is ready
        self.since = monotonic_ns()  # when it was asked for, and later when it was opened
        self.exit_by = math.inf  # once it is dismissed: when it will be killed
        self.jobs: dict[int, ClaimedJob] = {}  # handed over and not ended, by id
        self.jobs_run = 0
        self.handed_at = 0  # the time of the last handover
        self.in_turn = False  # it is running a handover of jobs one after another
        self.shared_since: dict[int, int] = {}  # when each job that shares the process started
        self.seated: dict[Mode, set[int]] = {"thread": set(), "task": set()}  # the ids of those jobs
        self.shortest_timeout = math.inf  # the least `timeout` that was ever passed in a call of such a job
        self.stops: dict[int, Stop] = {}
        self.peaks: dict[int, int] = {}  # the most memory that was measured during each job
        self.progress: dict[int, Progress] = {}
        self.errands: deque[Errand] = deque()
        self.restart_requested = False
        self._board = board
        self._recorder = recorder
        self._unstarted = unstarted
        self._explain_memory_error = explain_memory_error
        self._pid = 0
        self._first = 0  # the job of the handover that may start however late it is
        self._start_by: int | None = None
        self._verdict: Verdict | None = None
        self._doomed: set[int] = set()  # subprocesses, which may have left the process group

    @property
    def is_open(self) -> bool:
        return self.state is State.OPEN

    @property
    def is_coming(self) -> bool:
        """It has yet to be opened."""
        return self.state in (State.STARTING, State.SPARE)

    @property
    def is_dismissed(self) -> bool:
        return self.exit_by < math.inf

    @property
    def busy(self) -> bool:
        return self.in_turn or bool(self.jobs)

    @property
    def prefetching(self) -> bool:
        return self.in_turn and self._start_by is not None

    @property
    def seats_taken(self) -> dict[Mode, int]:
        return {mode: len(ids) for mode, ids in self.seated.items()}

    @property
    def executing(self) -> ClaimedJob | None:
        """The job whose code the process's main thread is in right now."""
        return self.jobs.get(self._board.words[JOB])

    def running(self) -> list[tuple[ClaimedJob, int]]:
        """The jobs that have started and not ended, each with the time of its start."""
        if self.shared_since:
            return [(self.jobs[job_id], since) for job_id, since in self.shared_since.items()]
        job = self.executing
        return [(job, self._board.words[STARTED])] if job else []

    def hand_in_turn(self, jobs: list[ClaimedJob], start_by: int | None) -> None:
        self.in_turn, self._first, self._start_by = True, jobs[0].id, start_by
        self._board.words[START_BY] = start_by or 0
        self._hand(jobs, shared=False)

    def hand_shared(self, jobs: list[ClaimedJob], mode: Mode) -> None:
        self._hand(jobs, shared=True)
        self.seated[mode].update([job.id for job in jobs])
        for job in jobs:
            self.shared_since[job.id] = self.handed_at
            if job.meta and (timeout := own_timeout(job)):
                self.shortest_timeout = min(self.shortest_timeout, timeout)
            job.args = b""  # they may be megabytes, and a shared job is never handed to another process

    def read(self) -> None:
        """Take in what the process has said, and what it has put on its board."""
        handover_done = False
        for message in self.line.receive():
            match message:
                case Born(pid):
                    self._pid = pid
                case Ready():
                    self.meter = ProcessMeter(self._pid)
                    self.state = State.SPARE if self.state is State.STARTING else self.state
                case BeganLate(job_id, at) if job_id in self.jobs:  # else its success was read from the board first
                    self.shared_since[job_id] = at
                case Ended(job_id, run):
                    self._end(job_id, self._explain_memory_error(run) if run.outcome is Outcome.OOM_KILLED else run)
                case Returned(job_id):
                    self._recorder.returned(self._release([job_id])[0], message, self.peaks.pop(job_id, 0))
                case Progress(job_id) if job_id in self.jobs:
                    self.progress[job_id] = message
                case Errand():
                    self.errands.append(message)
                case Stopping(job_id, where) if job_id in self.stops:
                    self.stops[job_id].where = where
                case Stopped(job_id, where):
                    self.stops[job_id].where = where or self.stops[job_id].where
                    self._on_stopped(job_id)
                case Gone(job_id) if stopped := self._stopped_run(job_id):
                    self._end(job_id, replace(stopped, started=self.shared_since[job_id], ended=monotonic_ns()))
                case Nudge():
                    handover_done |= message.handover_done
                    self.restart_requested |= message.restart
        self.collect()
        if handover_done:
            self.in_turn = False
            self._give_back()
        if self.line.hung_up and self.state is not State.KILLED:
            self.state = State.LEAVING  # the template will tell us how it ended; after an exec that can take long

    def collect(self) -> None:
        """Pass on the successes that the process has put on its board."""
        if successes := self._board.take_successes():
            ids, started, ended, values = successes
            peaks = list(map(self.peaks.pop, ids, repeat(0)))
            self._recorder.succeeded(self._release(ids), started, ended, peaks, values)

    def drop_arguments(self) -> None:
        """Free the running job's arguments, which may be megabytes.

        Only for the first job of a handover. A later one may be announced and then miss its deadline, and go to
        another process.
        """
        if (job := self.executing) and job.id == self._first:
            job.args = b""

    def cut_short(self) -> None:
        """Let the running job end, and no other start."""
        self._board.words[START_BY] = min(self._board.words[START_BY], monotonic_ns())

    def announce_shutdown(self) -> None:
        self._board.words[STOPPING] = 1
        self.cut_short()

    def take_back_overdue(self, now: int) -> None:
        """Take back the jobs that are stuck behind a slow one."""
        if self.in_turn and len(self.jobs) > 1 and now > self._board.words[START_BY] + _SETTLING_NS:
            # Look at the announcement first. The read then brings the end of every job before the announced one.
            announced = self._board.words[JOB]
            self.read()
            self._give_back(keep=(announced, self._first))

    def stop(self, job: ClaimedJob, stop: Stop) -> None:
        """Have an exception raised in the job. Its run ends when the process says so, or is gone."""
        self.stops[job.id] = stop
        if self.in_turn:
            self.cut_short()
            self._doom_subprocesses()
            self.signal_stop(job)
        else:
            self.line.send(StopJob(job.id))

    def signal_stop(self, job: ClaimedJob) -> None:
        """Stop a job that occupies the main thread, which would not read a message."""
        self._board.words[STOP], self.stops[job.id].signalled = job.id, True
        with suppress(ProcessLookupError):
            os.kill(self._pid, STOP_SIGNAL)

    def dismiss(self) -> None:
        """Tell the process to exit."""
        self.state, self.exit_by = State.LEAVING, monotonic_ns() + _EXIT_PATIENCE_NS
        if self.shared_since:  # stopped jobs are still lingering
            self._doom_subprocesses()
        self.line.hang_up()

    def kill(self, verdict: Verdict) -> None:
        """The verdict is asked for each job that turns out to have been running."""
        self.state, self._verdict = State.KILLED, verdict
        self.cut_short()
        self._doom_subprocesses()
        self.kill_group()

    def kill_group(self) -> None:
        if self._pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)

    def handle_exit(self, verdict: Verdict) -> None:
        """Account for every job of a process that has exited. The verdict applies unless we stopped or killed it."""
        self.state = State.KILLED
        self.read()
        self._kill_doomed()  # any sooner, and the job could fail of their death before it is stopped
        verdict, now = self._verdict or verdict, monotonic_ns()
        runs = [(job, started, self._stopped_run(job.id) or verdict(job)) for job, started in self.running()]
        for job, started, run in runs:
            if run.outcome is Outcome.CRASHED:
                run = _with_stack(run, format_dump(self.line.stacks()))
            self._end(job.id, replace(run, started=started, ended=now))
        self._give_back()
        self.line.close()
        if self.meter:
            self.meter.close()

    def _hand(self, jobs: list[ClaimedJob], *, shared: bool) -> None:
        self.jobs.update(zip([job.id for job in jobs], jobs, strict=True))
        self.handed_at = monotonic_ns()
        self.line.send(Handover(jobs, shared, self.entry, self.handed_at))

    def _on_stopped(self, job_id: int) -> None:
        if self.in_turn:
            # It is exiting. The run ends with it, since the job may have left threads behind.
            self._kill_doomed()
            if self.state is not State.KILLED:
                self.dismiss()
        else:
            self.stops[job_id].lingers = True

    def _stopped_run(self, job_id: int) -> Run | None:
        if not (stop := self.stops.get(job_id)) or not stop.reached:
            return None
        if stop.run.outcome is not Outcome.TIMEOUT:
            return stop.run
        return _with_stack(stop.run, stop.where or format_dump(self.line.stacks()))

    def _end(self, job_id: int, run: Run) -> None:
        [job] = self._release([job_id])
        self._recorder.ended(job, replace(run, peak_memory=self.peaks.pop(job_id, None)))

    def _release(self, ids: list[int]) -> list[ClaimedJob]:
        self.jobs_run += len(ids)
        jobs = list(map(self.jobs.pop, ids))
        if self.progress:
            self.progress = {job_id: latest for job_id, latest in self.progress.items() if job_id in self.jobs}
        if self.stops:
            self.stops = {job_id: stop for job_id, stop in self.stops.items() if job_id in self.jobs}
        if self.shared_since:
            for job_id in ids:
                del self.shared_since[job_id]
            for seated in self.seated.values():
                seated.difference_update(ids)
        return jobs

    def _give_back(self, keep: tuple[int, ...] = ()) -> None:
        if unstarted := [self.jobs.pop(job_id) for job_id in list(self.jobs) if job_id not in keep]:
            self._unstarted.append((unstarted, self._start_by))

    def _doom_subprocesses(self) -> None:
        """Note the subprocesses for `_kill_doomed`. They can be found only while their parent lives."""
        if self.meter:
            find_subprocesses([self.meter])
            self._doomed.update(self.meter.subprocesses)

    def _kill_doomed(self) -> None:
        while self._doomed:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self._doomed.pop(), signal.SIGKILL)


def _with_stack(run: Run, stack: str | None) -> Run:
    return replace(run, error=f"{run.error}\n\n{stack}") if stack else run
