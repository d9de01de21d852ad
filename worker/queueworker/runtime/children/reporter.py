"""How a job process tells the supervisor that a run has ended."""

import asyncio
import os
import traceback
from time import monotonic_ns

from msgspec.structs import replace

from queueworker.jobs.checkpoints import Store
from queueworker.jobs.context import Job
from queueworker.jobs.encoding import encode_result
from queueworker.rules.job import Outcome
from queueworker.runtime.children.failures import explain
from queueworker.runtime.children.runners import Program
from queueworker.runtime.ipc.board import STOPPING, Board
from queueworker.runtime.ipc.channel import Channel
from queueworker.runtime.ipc.messages import Ended, Progress, Returned, Stopped
from queueworker.runtime.stacks import describe_place
from queueworker.storage.workers.results import ReturnValue

Report = tuple[int, int, int, ReturnValue] | Ended | Stopped  # a tuple is a success: id, started, ended and result


class Reporter:
    def __init__(self, channel: Channel, board: Board, program: Program, store: Store) -> None:
        self.store = store
        self.channel = channel
        self.board = board
        self.producer = program.producer
        self._runners = program.runners
        self._last_progress: Progress | None = None
        # If a job calls os.fork(), the child may return or raise into our code. It must not report or take jobs.
        self._is_copy = False
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_copy", True))

    @property
    def stopping(self) -> bool:
        return bool(self.board.words[STOPPING])

    def progress(self, job_id: int, fraction: float, note: str | None) -> None:
        message = Progress(job_id, fraction, note)
        if message != self._last_progress and not self._is_copy:
            self._last_progress = message
            self.channel.send(message)

    def success(self, job: Job, started: int, value: object) -> int:
        """`prepare` and `send`, made quick for the usual cases. Returns the time when it is done."""
        ended = monotonic_ns()
        if job._stopped or self._is_copy:
            self.send(self.prepare(job, started, value, None))
        elif value is None:
            self.board.add_success(job._claimed.id, started, ended)
            return ended
        else:
            self._send_result(job._claimed.id, started, ended, encode_result(value))
        return monotonic_ns()

    def failure(self, job: Job, error: BaseException, started: int) -> None:
        self.send(self.prepare(job, started, None, error))

    def prepare(self, job: Job, started: int, value: object, error: BaseException | None) -> Report:
        """Log the error or encode the value, which may be slow. Unlike `send`, threads may call it without a lock."""
        if self._is_copy:
            code = error.code if isinstance(error, SystemExit) else int(error is not None)
            os._exit(code if isinstance(code, int) else int(code is not None))
        # Even if the job caught our exception, that may have left a lock or a client in any state.
        if job._stopped:
            job._restart = True
            frames = traceback.extract_tb(error.__traceback__) if isinstance(error, asyncio.CancelledError) else None
            return Stopped(job.id, describe_place(frames) if frames else None)
        ended = monotonic_ns()
        if error is None:
            return job._claimed.id, started, ended, ("", None) if value is None else encode_result(value)
        run = explain(error, started, ended, self._runners[job.name].retry_on)
        if run.outcome is Outcome.RELEASED and not run.delay and self.stopping:
            run = replace(
                run, outcome=Outcome.INTERRUPTED, error="The job stopped because its worker was shutting down."
            )
        self._last_progress = None
        job._restart |= run.outcome is Outcome.OOM_KILLED  # it leaves a heap that the next job should not meet
        return Ended(job.id, run)

    def send(self, report: Report) -> None:
        if isinstance(report, tuple):
            self._send_result(*report)
        else:
            self.channel.send(report)

    def _send_result(self, job_id: int, started: int, ended: int, result: ReturnValue) -> None:
        """On the board, unless the value does not fit there or could not be encoded."""
        json = result[0]
        if json is None or not self.board.add_success(job_id, started, ended, json.encode()):
            self.channel.send(Returned(job_id, started, ended, result))
