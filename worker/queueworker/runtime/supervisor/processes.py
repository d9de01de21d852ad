"""The worker's job processes: keeping enough of them, replacing worn ones, and accounting for those that die."""

import logging
import signal
from itertools import count
from selectors import EVENT_READ, EVENT_WRITE, BaseSelector
from time import monotonic_ns

from queueworker.errors import QueueWorkerError
from queueworker.rules import flight_record, wear
from queueworker.rules.handout import Shape
from queueworker.rules.job import ClaimedJob, Outcome, Run
from queueworker.rules.wear import Life
from queueworker.runtime.ipc.template_messages import Exited
from queueworker.runtime.settings import Settings
from queueworker.runtime.stacks import crashed_job
from queueworker.runtime.supervisor.forker import describe_exit
from queueworker.runtime.supervisor.line import Line
from queueworker.runtime.supervisor.memory_watch import MemoryWatch
from queueworker.runtime.supervisor.metrics import Metrics
from queueworker.runtime.supervisor.recorder import Recorder
from queueworker.runtime.supervisor.resources import Resources
from queueworker.runtime.supervisor.slot import Slot, State, Unstarted, Verdict
from queueworker.storage.workers.running import Report
from queueworker.units import MIB, format_size

TEMPLATE = -1  # what the selector gives for the template, in place of a slot's index

# A process may grow by 16 MiB however low recycle-memory is. Otherwise every job could cost a fork.
_LEAST_GROWTH = 16 * MIB
# systemd sends SIGTERM to every process of a worker, and ours may come last. So when a job process dies of SIGTERM,
# wait 100 ms before calling that a crash.
_SIGTERM_LAG_NS = 100_000_000

log = logging.getLogger("queueworker")


class Processes:
    def __init__(
        self,
        settings: Settings,
        shape: Shape,
        resources: Resources,
        selector: BaseSelector,
        recorder: Recorder,
        metrics: Metrics,
    ) -> None:
        self.slots: list[Slot] = []  # one for each process that exists, oldest first
        self.unstarted: Unstarted = []
        self.stopping = False
        self.problem: str | None = None
        self.memory = MemoryWatch(
            self.slots,
            resources.flight_recorder,
            resources.cgroup,
            limit=resources.memory_limit,
            guard=settings.memory_guard,
            template_pid=resources.forker.pid,
            worker=f"{'pod' if settings.pod_name else 'worker'} {resources.worker_name}",
            pod_uid=settings.pod_uid,
        )
        self._settings = settings
        self._shape = shape
        self._resources = resources
        self._selector = selector
        self._recorder = recorder
        self._metrics = metrics
        self._by_index: dict[int, Slot] = {}
        self._life = Life(settings.max_jobs, settings.max_time)
        self._start_seconds = 0.0  # how long the last process took to be ready
        self._ending: set[Slot] = set()  # open processes whose successors are to start now
        self._may_overlap = True  # whether a successor may start while its predecessor lives
        self._terminated: list[tuple[int, Exited]] = []  # deaths by SIGTERM, each with when to judge it
        self._warned_of_recycle_memory = False
        self._failed_starts = self._spawn_after = 0
        selector.register(resources.forker.channel.socket, EVENT_READ, TEMPLATE)

    @property
    def can_add(self) -> bool:
        return len(self.slots) < len(self._resources.boards) and not self.memory.near_limit

    def hear(self, index: int, events: int) -> None:
        """Read from and write to the process that the selector has named."""
        if index == TEMPLATE:
            self._hear_template()
        elif slot := self._by_index.get(index):
            if events & EVENT_WRITE:
                slot.line.write()
            was_starting = slot.state is State.STARTING
            slot.read()
            if was_starting and slot.state is State.SPARE:
                self._start_seconds, self.problem = (monotonic_ns() - slot.since) / 1e9, None
            self.review(slot)

    def make_round(self, now: int) -> None:
        while self._terminated and now >= self._terminated[0][0]:
            self._handle_exit(self._terminated.pop(0)[1])
        for slot in self.slots:
            if now > slot.exit_by:
                slot.kill_group()
            self.review(slot)
        if self._ending or self._shortfall(self._shape.processes) or any(slot.busy for slot in self.slots):
            return
        for slot in self.slots:
            if slot.state is State.SPARE:  # it was started during a burst of jobs, which is over
                self.retire(slot)

    def replenish(self, wanted: int, *, with_successors: bool) -> None:
        """Open and start processes, until `wanted` are open for jobs or about to be."""
        if (shortfall := self._shortfall(wanted)) <= 0 and not self._ending:
            return
        coming = [slot for slot in self.slots if slot.is_coming]
        # A process that is finishing a job of its own still counts, or more jobs would run at once than were asked for.
        vacant = wanted - sum(slot.is_open or slot.in_turn for slot in self.slots)
        for slot in [slot for slot in coming if slot.state is State.SPARE][: max(0, vacant)]:
            self._open(slot)
        overlap = self._may_overlap and not self.memory.near_limit
        missing = shortfall + len(self._ending) * (with_successors and overlap) - len(coming)
        # Processes that share jobs always overlap, since one may take long to finish what it has.
        most = len(self._resources.boards) if overlap or self._shape.seats else wanted
        if (missing := min(missing, most - len(self.slots))) > 0 and monotonic_ns() >= self._spawn_after:
            for _ in range(self.memory.may_start(missing)):
                self._spawn()

    def review(self, slot: Slot) -> None:
        """Retire the process if it is worn, and dismiss it once it has finished what it has."""
        if slot.state is State.OPEN and (reason := self._wear(slot)) and self._can_spare(slot):
            self.retire(slot, reason)
        elif slot.state is State.RETIRING and not slot.busy:
            slot.dismiss()
        self.plan_successor(slot)
        if self._shape.seats and slot.handed_at and slot.entry >= 0 and not slot.in_turn:
            # Jobs that share a process cannot be told apart by its memory, so the flight record names one or none.
            self._list_in_flight_record(slot, next(iter(slot.jobs)) if len(slot.jobs) == 1 else 0)

    def plan_successor(self, slot: Slot) -> None:
        """Note for `replenish` whether the process will soon be worn."""
        if slot.is_open and wear.needs_successor(_lived(slot, len(slot.jobs)), self._life, self._start_seconds):
            self._ending.add(slot)
        else:
            self._ending.discard(slot)

    def retire(self, slot: Slot, reason: str | None = None) -> None:
        if not (slot.is_coming or slot.is_open):
            return
        if reason:
            self._metrics.recycles.labels(reason).inc()
            log.debug("replacing a job process after %d jobs (%s)", slot.jobs_run, reason)
        slot.state = State.RETIRING
        slot.cut_short()
        self.review(slot)

    def announce_shutdown(self) -> None:
        self.stopping = True
        for slot in self.slots:
            slot.announce_shutdown()

    def kill_all(self, run: Run) -> None:
        """Kill the running jobs, and record them so."""
        for slot in list(self.slots):
            if slot.busy and slot.state is not State.KILLED:
                slot.kill(lambda _: run)
            if self._resources.forker.channel.hung_up:  # nobody is left to report its exit
                self._remove(slot, lambda _: run)

    def reports(self) -> list[Report]:
        """The running jobs, with their progress."""
        return [
            Report(job.id, job.claim, latest.fraction, latest.note)
            if (latest := slot.progress.get(job.id))
            else Report(job.id, job.claim)
            for slot in self.slots
            for job, _ in slot.running()
        ]

    def _spawn(self) -> None:
        index = next(index for index in count() if index not in self._by_index)
        board = self._resources.boards[index]
        board.reset()
        line = Line(index, self._resources.forker, self._selector)
        slot = Slot(index, board, line, self._recorder, self.unstarted, self.memory.explain_memory_error)
        self._by_index[index] = slot
        self.slots.append(slot)

    def _open(self, slot: Slot) -> None:
        """Let the process take jobs. It gets the lowest free place in the flight record, which has only a few."""
        taken = {other.entry for other in self.slots if other.is_open or other.busy}
        for other in self.slots:
            other.entry = other.entry if other.is_open or other.busy else -1
        slot.state, slot.since = State.OPEN, monotonic_ns()
        slot.entry = next(entry for entry in count() if entry not in taken)
        if self.stopping:
            slot.announce_shutdown()

    def _hear_template(self) -> None:
        channel = self._resources.forker.channel
        for message in channel.available():
            assert isinstance(message, Exited)
            if message.code == -signal.SIGTERM and not self.stopping:
                self._by_index[message.slot].state = State.KILLED
                self._terminated.append((monotonic_ns() + _SIGTERM_LAG_NS, message))
            else:
                self._handle_exit(message)
        if channel.hung_up:
            self._selector.unregister(channel.socket)
            raise QueueWorkerError("the template process has died, and its job processes with it")

    def _handle_exit(self, exited: Exited) -> None:
        if not (slot := self._by_index.get(exited.slot)):
            return
        was_dismissed = slot.is_dismissed
        self._remove(slot, self._cause_of_death(slot, exited.code))
        if slot.meter or was_dismissed:
            self._failed_starts = 0
        elif self._may_overlap and not self._shape.seats and any(other.jobs_run or other.busy for other in self.slots):
            # Its start hook may need what its predecessor still has, such as a port or a lock.
            self._may_overlap = False
            log.warning(
                "a job process %s as it started; from now on each waits for its predecessor to leave",
                describe_exit(exited.code),
            )
        else:
            # Not fatal once the worker runs: an app that connects at import fails so whenever its database is away.
            self._failed_starts += 1
            self.problem = f"a job process {describe_exit(exited.code)} before it could take a job"
            self._spawn_after = monotonic_ns() + int(min(self._failed_starts / self._shape.processes, 10) * 1e9)
            log.warning("%s; will try again", self.problem)

    def _remove(self, slot: Slot, verdict: Verdict) -> None:
        was_busy = slot.busy
        slot.handle_exit(verdict)
        if was_busy:
            self._list_in_flight_record(slot, 0)
        self._ending.discard(slot)
        self.slots.remove(self._by_index.pop(slot.index))

    def _list_in_flight_record(self, slot: Slot, job_id: int) -> None:
        entry, listed = self._resources.flight_recorder.entry(slot.entry), flight_record.JOB % job_id
        if entry[: flight_record.JOB_MEMORY_AT] != listed[: flight_record.JOB_MEMORY_AT]:
            entry[:] = listed

    def _cause_of_death(self, slot: Slot, code: int) -> Verdict:
        if code == -signal.SIGKILL and self.memory.kernel_killed_lately():
            return self.memory.verdict("The kernel killed the process.")
        error = f"The job's process {describe_exit(code)}."
        if code == -signal.SIGTERM and self.stopping:  # systemd signals every process of a service
            return lambda _: Run(Outcome.INTERRUPTED, error)

        def verdict(job: ClaimedJob) -> Run:
            culprit = slot.jobs.get(crashed_job(slot.line.stacks()) or 0) or slot.executing
            if len(slot.shared_since) <= 1 or job is culprit:
                return Run(Outcome.CRASHED, error)
            if culprit:
                return Run(Outcome.INTERRUPTED, f"{error} It was running job {culprit.id}.")
            return Run(Outcome.WORKER_LOST, f"{error} It was running several jobs.")

        return verdict

    def _wear(self, slot: Slot) -> str | None:
        if slot.restart_requested:
            return "requested"
        reason = wear.worn_by(_lived(slot, len(slot.shared_since)), self._life)
        return reason or ("memory" if self._is_bloated(slot) else None)

    def _is_bloated(self, slot: Slot) -> bool:
        """Only what a process keeps between jobs counts, not what a running job is using."""
        assert slot.meter
        if not (self._settings.recycle_memory or self.memory.limit):
            return False
        shared = slot.meter.inherited
        share = (0.75 * self.memory.limit - shared) / self._shape.processes
        recycle_at = self._settings.recycle_memory or int(shared + share)
        if self._settings.recycle_memory and recycle_at < slot.meter.fresh and not self._warned_of_recycle_memory:
            self._warned_of_recycle_memory = True
            log.warning(
                "recycle-memory is %s, but a fresh job process already takes %s; using %s instead",
                *map(format_size, (recycle_at, slot.meter.fresh, slot.meter.fresh + _LEAST_GROWTH)),
            )
        if not slot.busy:
            slot.meter.measure()
        return self.memory.size_between_jobs(slot) >= max(recycle_at, slot.meter.fresh + _LEAST_GROWTH)

    def _can_spare(self, slot: Slot) -> bool:
        """A worn process with shared jobs stays open until there is room for its successor, as they may take long."""
        coming = sum(other.is_coming for other in self.slots)
        has_successor = coming > self._shortfall(self._shape.processes)
        return not slot.shared_since or has_successor or len(self.slots) < len(self._resources.boards)

    def _shortfall(self, wanted: int) -> int:
        return wanted - sum(slot.is_open for slot in self.slots)


def _lived(slot: Slot, unfinished: int) -> Life:
    return Life(slot.jobs_run + unfinished, (monotonic_ns() - slot.since) / 1e9)
