"""Stopping jobs whose time is up, or that are no longer wanted. rules/stopping.py says when to kill."""

import math
from collections.abc import Callable, Mapping
from time import monotonic_ns

from queueworker.rules import stopping
from queueworker.rules.call_options import timeout_of
from queueworker.rules.job import ClaimedJob, JobKind, Outcome, Run
from queueworker.rules.stopping import Stop
from queueworker.runtime.supervisor.processes import Processes
from queueworker.runtime.supervisor.slot import Slot, State

_UNRESPONSIVE_NS = 5e9


class Timeouts:
    def __init__(self, kinds: Mapping[str, JobKind], processes: Processes) -> None:
        self._kinds = kinds
        self._processes = processes
        self._shortest = min((kind.policy.timeout or math.inf for kind in kinds.values()), default=0)
        self._last_progress: dict[int, tuple[tuple[int, int], int]] = {}

    def stop_jobs(self, is_meant: Callable[[ClaimedJob], bool], run: Run, *, within: float = math.inf) -> None:
        """With `within`, their processes are killed after so many seconds at the latest, neighbours and all."""
        for slot in self._processes.slots:
            for job, _ in slot.running():
                if is_meant(job):
                    self._stop(slot, job, run, within)

    def enforce(self, slot: Slot, now: int) -> None:
        if slot.state is State.KILLED or self._kill_if_unresponsive(slot, now):
            return
        oldest_start = min(slot.shared_since.values(), default=0)
        shortest_timeout = min(self._shortest, slot.shortest_timeout)
        if now - oldest_start >= shortest_timeout * 1e9:  # else skip the look at what may be hundreds of jobs
            for job, started in slot.running():
                allowed = timeout_of(job, self._kinds[job.name].policy)
                if allowed and now - started > allowed * 1e9:
                    self._stop(slot, job, Run(Outcome.TIMEOUT, f"Timed out after {allowed:g} s."))
        if slot.stops and not slot.is_dismissed:  # else the job has stopped, and its process is exiting
            self._escalate(slot, now)

    def _stop(self, slot: Slot, job: ClaimedJob, run: Run, within: float = math.inf) -> None:
        deadline = (now := monotonic_ns()) + within * 1e9
        if stop := slot.stops.get(job.id):
            stop.deadline = min(stop.deadline, deadline)
        elif slot.state is not State.KILLED:
            slot.stop(job, Stop(run, now, int(self._kinds[job.name].policy.timeout_grace * 1e9), deadline))
            if slot.in_turn:
                self._processes.retire(slot)

    def _escalate(self, slot: Slot, now: int) -> None:
        """For jobs that were told to stop and have not: signal them, then retire their process, then kill it."""
        lingering = stopping.left_in_peace(slot.stops, now)
        if lingering == slot.jobs.keys():  # only lingering jobs are left, and the exit ends what they started
            self._processes.retire(slot, "requested")
            slot.dismiss()
            return
        stops = {job_id: stop for job_id, stop in slot.stops.items() if job_id not in lingering}
        job = slot.executing
        if job and (stop := stops.get(job.id)) and stopping.needs_signal(stop, now):
            slot.signal_stop(job)
        executing = job.id if job and job.id not in lingering else None
        stopping.wait_for_the_loop(stops, executing, now)
        if not stopping.stuck_jobs(stops, now):
            return
        self._processes.retire(slot)
        running = [job.id for job, _ in slot.running() if job.id not in lingering]
        in_threads = [job_id for job_id in running if job_id in slot.seated["thread"]]
        if stopping.must_kill(stops, running, in_threads, executing, now):
            slot.kill(lambda job: stopping.after_kill(stops, running, job.id))

    def _kill_if_unresponsive(self, slot: Slot, now: int) -> bool:
        """No timeout covers a process that is stuck between jobs, behind a leftover thread for example."""
        if not slot.in_turn or slot.executing:
            return False
        progress = slot.handed_at, slot.jobs_run
        seen, since = self._last_progress.get(slot.index, (None, now))
        if seen != progress:
            self._last_progress[slot.index] = progress, now
        elif now - since > _UNRESPONSIVE_NS:
            slot.kill(lambda _: Run(Outcome.INTERRUPTED, "Its process had stopped responding."))
        return slot.state is State.KILLED
