"""Stopped jobs whose own code has ended, while something that they have started may still be running."""

import asyncio

from queueworker.runtime.children import offshoots, subprocesses
from queueworker.runtime.children.announcer import jobs_with_tasks
from queueworker.runtime.ipc.channel import Channel
from queueworker.runtime.ipc.messages import Gone

_LOOK_EVERY = 0.1


class Lingering:
    """It runs on the event loop. When the process has no other job, the supervisor ends these runs by dismissing it."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._began: dict[int, int] = {}  # by job id

    def add(self, job_id: int, began: int) -> None:
        if not self._began:
            asyncio.get_running_loop().call_soon(self._look)
        self._began[job_id] = began

    def _look(self) -> None:
        kill_subprocesses(*self._began)
        # Subprocesses come last, since all the others can start one before they end.
        if quiet := self._began.keys() - jobs_with_tasks() - offshoots.jobs_with_work():
            pids, known = list(subprocesses.living()), offshoots.jobs_by_pid()
            for job_id in quiet:
                # One that no job is known to have started may be this job's, unless it is older.
                suspects = (pid for pid in pids if known.get(pid, job_id) == job_id)
                if not any(subprocesses.began_after(pid, self._began[job_id]) for pid in suspects):
                    del self._began[job_id]
                    self._channel.send(Gone(job_id))
        if self._began:
            asyncio.get_running_loop().call_later(_LOOK_EVERY, self._look)


def kill_subprocesses(*job_ids: int) -> None:
    subprocesses.kill_with_descendants([pid for pid, job_id in offshoots.jobs_by_pid().items() if job_id in job_ids])
