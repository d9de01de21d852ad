"""Follows the worker's memory: keeps the flight record's figures current, and stops a runaway job."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from time import monotonic

from msgspec.structs import replace

from queueworker.errors import InvalidSetting
from queueworker.rules import blame, room
from queueworker.rules.blame import CLEAN_BELOW, MemoryState, RunningJob
from queueworker.rules.job import ClaimedJob, Run
from queueworker.runtime import heap, procfs
from queueworker.runtime.ipc.flight_recorder import FlightRecorder
from queueworker.runtime.supervisor.cleanliness import Cleanliness
from queueworker.runtime.supervisor.memory import Cgroup, ProcessMeter, find_subprocesses
from queueworker.runtime.supervisor.memory_gauge import MemoryGauge
from queueworker.runtime.supervisor.slot import Slot, State, Verdict
from queueworker.units import MIB, format_size

# In seconds.
_SURVEY_INTERVAL = 0.1
_WEIGHING_BEFORE_A_KILL = 0.01  # meanwhile the runaway job goes on growing
_DYING_TAKES = 1.0  # at most, from a kill until its memory is free
_OOM_KILL_MEMORY = 1.0  # for how long a kill by the kernel explains a SIGKILL

_REST = 50  # after slow work that took 2 ms, do no more of it for 100 ms
_WORTH_WEIGHING = MIB

log = logging.getLogger("queueworker")


class MemoryWatch:
    def __init__(
        self,
        slots: Sequence[Slot],
        flight_recorder: FlightRecorder,
        cgroup: Cgroup,
        *,
        limit: int,
        guard: bool,
        template_pid: int,
        worker: str,
        pod_uid: str | None,
    ) -> None:
        heap.keep_no_large_blocks()
        self.used = self._peak = 0
        self._slots = slots
        self._flight_recorder = flight_recorder
        self._cgroup = cgroup
        self._gauge = MemoryGauge(cgroup, limit, template_pid)
        self.cleanliness = Cleanliness(cgroup, self._gauge, flight_recorder, template_pid, pod_uid)
        self._leftovers = self.cleanliness.leftovers
        self._guard = guard and self._gauge.works
        self._worker = worker
        self._fresh = self._fresh_processes = self._process_cost = 0  # known once the worker has started
        self._survey_at = self._scan_at = self._weigh_at = 0.0
        self._were_busy: list[Slot] = []
        self._dying: list[int] = []
        self._dead_by = 0.0
        self._oom_kills, self._oom_killed_at = cgroup.oom_kills(), -_OOM_KILL_MEMORY
        if guard and limit and not self._guard:
            log.warning(
                "the memory guard is off, because this system has neither memory.stat nor smaps_rollup, as under "
                "gVisor; nothing stops a job before the limit of %s",
                format_size(limit),
            )

    @property
    def limit(self) -> int:
        return self._gauge.limit

    @property
    def near_limit(self) -> bool:
        """Whether to sample more often. That holds without the guard too, so that the flight record shows who grew."""
        return 0 < self.limit * 0.7 < self.used

    def may_start(self, wanted: int) -> int:
        """How many more processes may be started now. Raises during the worker's start if they cannot all fit.

        Once it has started, it may always have as many as it began with. Only successors beyond those need room.
        """
        if wanted <= 0 or not (self._guard and self.limit):
            return max(wanted, 0)
        meters = self._meters()
        starting = sum(slot.state is State.STARTING for slot in self._slots)
        if self._fresh:
            fitting = room.processes_that_fit(self.limit, self.used, self._process_cost, starting)
            return min(wanted, max(fitting, self._fresh_processes - len(meters) - starting))
        if not meters:
            return 0 if starting else 1  # the first shows what a process costs
        self._weigh_new_processes()
        if not starting and room.can_never_fit(self.limit, self.used, self._process_cost, wanted):
            raise self._too_small(f"would use {format_size(self.used + wanted * self._process_cost)}")
        return min(wanted, room.processes_that_fit(self.limit, self.used, self._process_cost, starting))

    def begin(self) -> None:
        """Call it when all processes are up and none has had a job."""
        self._gauge.weigh_base()
        self._weigh_new_processes()
        self.cleanliness.begin()
        self._fresh, self._fresh_processes = max(self.used - self._leftovers.visitors, 1), len(self._meters())
        if self._guard and self._gauge.is_full(self._fresh):
            raise self._too_small(f"uses {format_size(self._fresh)}")

    def sample(self) -> None:
        busy = [slot for slot in self._slots if slot.busy and slot.meter]
        self._flight_recorder.note_unlisted_jobs(any(map(self.is_unlisted, busy)))
        if not self._fresh:
            return
        now = monotonic()
        if now >= self._survey_at:
            self._survey(now)
        _measure_idle(self._were_busy)  # what their jobs held is free now
        self._were_busy = busy
        if not busy:
            self.cleanliness.review_while_idle(now)
        lasting = [slot.meter for slot in busy if slot.meter and _is_in_a_long_job(slot)]
        if lasting:
            self._look_closer(lasting, now)
        if not self._measure(busy):
            return  # a process is dying, and the figures from before are the ones that explain it
        if self._guard and busy and self._may_be_full() and not self._is_memory_coming_back(now):
            self._make_room(busy)
        self._peak = max(self._peak, self.used)

    def take_peak(self) -> int:
        """The highest use since the last call."""
        peak, self._peak = max(self._peak, self.used), 0
        return peak

    def size_between_jobs(self, slot: Slot) -> int:
        """The size of the slot's process without what its running job has added, as far as that can be told."""
        assert slot.meter
        if not slot.in_turn:
            return slot.meter.size
        return slot.meter.size_at_start if slot.meter.job_id in slot.peaks else 0

    def is_unlisted(self, slot: Slot) -> bool:
        """Whether the flight record lacks jobs of this slot. It lists one job for each of the first few processes."""
        return not self._flight_recorder.lists(slot.entry) or len(slot.shared_since) > 1

    def note_handover(self, slot: Slot) -> None:
        self.cleanliness.note_handover()
        if self.is_unlisted(slot):
            self._flight_recorder.note_unlisted_jobs(True)

    def kernel_killed_lately(self) -> bool:
        """Where the kernel kills one process and not the container, its counter is the only trace."""
        if (kills := self._cgroup.oom_kills()) > self._oom_kills:
            self._oom_kills, self._oom_killed_at = kills, monotonic()
        return monotonic() - self._oom_killed_at < _OOM_KILL_MEMORY

    def verdict(self, how: str) -> Verdict:
        """A function that judges each job of a killed process by the memory as it is now. `how` ends its error."""
        # A visitor may have come since the last look, or have left since the memory was measured.
        visitors = self._leftovers.visitors
        self._leftovers.measure_programs()
        visitors = max(visitors, self._leftovers.visitors)
        # Not complete: a job can begin between now and the kill.
        state = dataclasses.replace(self._state(self._slots), complete=False, visitors=visitors)

        def judge(job: ClaimedJob) -> Run:
            run = blame.judge(state, job.id, self._worker)
            return replace(run, error=f"{run.error} {how}")

        return judge

    def explain_memory_error(self, run: Run) -> Run:
        return replace(run, error=f"{blame.describe(self._state(self._slots), self._worker)} {run.error}")

    def _meters(self) -> list[ProcessMeter]:
        return [slot.meter for slot in self._slots if slot.meter]

    def _weigh_new_processes(self) -> None:
        meters = self._meters()
        for meter in meters:
            if not meter.weighed:
                meter.weigh()
        self._process_cost = sum(meter.own for meter in meters) // max(len(meters), 1)
        self.used = self._gauge.of_cgroup() or self._gauge.of_processes(meters)

    def _too_small(self, uses: str) -> InvalidSetting:
        return InvalidSetting(
            f"the memory limit of {format_size(self.limit)} is too small: the worker {uses} before its first job, "
            f"{format_size(self._process_cost)} of it for each job process; raise memory or lower concurrency"
        )

    def _survey(self, now: float) -> None:
        """Look at what seldom changes."""
        self._survey_at = now + _SURVEY_INTERVAL
        self._follow_limit()
        self._gauge.measure_supervisor()
        _measure_idle(self._slots)

    def _follow_limit(self) -> None:
        before = self.limit
        self._gauge.read_limit()
        if self.limit != before:
            self._flight_recorder.note_limit(self.limit)
            log.info("the memory limit is now %s", format_size(self.limit) if self.limit else "not set")

    def _look_closer(self, lasting: list[ProcessMeter], now: float) -> None:
        """Take the slow readings. They are only worth it for jobs that have lasted since an earlier sample."""
        if now >= self._scan_at:
            find_subprocesses(self._meters())
            self._leftovers.measure_programs()
            self._scan_at = now + max(_SURVEY_INTERVAL, (monotonic() - now) * _REST)
        meter = max(lasting, key=lambda meter: meter.doubt)
        if now >= self._weigh_at and meter.doubt >= _WORTH_WEIGHING:
            began = monotonic()
            meter.weigh()
            self._weigh_at = began + (monotonic() - began) * _REST

    def _measure(self, busy: list[Slot]) -> bool:
        """Update `used` and the flight record. False if a busy process has died, which leaves both as they were."""
        used = self._gauge.of_cgroup()  # before the jobs, or what they take in between would count as leftover
        if not all([_measure_slot(slot) for slot in busy]):  # noqa: C419
            return False
        self.used = used or self._gauge.of_processes(self._meters())
        self.cleanliness.measure_files()
        listed = [slot for slot in busy if not self.is_unlisted(slot)]
        for slot in listed:
            for job in self._running(slot):
                self._flight_recorder.note_memory(slot.entry, job.id, job.memory_at_start, job.memory)
        state = self._state(listed)
        self._flight_recorder.note_usage(state.used, state.leftover)
        self.cleanliness.note_use(state.used, state.leftover)
        return True

    def _running(self, slot: Slot) -> list[RunningJob]:
        jobs, meter = slot.running(), slot.meter
        if not (meter and len(jobs) == 1 and jobs[0][0].id == meter.job_id):
            return [RunningJob(job.id, 0, 0) for job, _ in jobs]
        # Add the files that it has written, but not those that it has mapped, which are in its size already.
        unexplained = max(0, self.used - self._fresh - meter.size + meter.size_at_start)
        files = min(self.cleanliness.files_of(meter.job_id), unexplained)
        return [RunningJob(meter.job_id, meter.size_at_start, meter.size + files)]

    def _state(self, slots: Iterable[Slot]) -> MemoryState:
        running = tuple(job for slot in slots for job in self._running(slot))
        leftover = max(0, self.used - self._fresh - sum(job.growth for job in running)) + self._leftovers.inherited
        return MemoryState(self.limit, self.used, leftover, running, visitors=self._leftovers.visitors)

    def _may_be_full(self) -> bool:
        doubt = 0 if self._gauge.contained else sum(meter.doubt for meter in self._meters())
        return self._gauge.is_full(self.used + doubt - self._leftovers.tolerated)

    def _is_memory_coming_back(self, now: float) -> bool:
        """A killed process needs some milliseconds to free its pages, and its subprocesses die after it."""
        self._dying = [pid for pid in self._dying if now < self._dead_by and not procfs.has_exited(pid)]
        return bool(self._dying)

    def _make_room(self, busy: list[Slot]) -> None:
        """Make the figures exact. If the worker is really full, kill one process."""
        self._weigh_the_doubtful()
        _measure_idle(self._slots)
        if not self._measure(busy) or not self._is_full():
            return
        self._follow_limit()
        if blame.culprit(self._state(busy)) is None:  # the memory may be in a subprocess that is not known yet
            find_subprocesses(self._meters())
            self._measure(busy)
            self._weigh_the_doubtful()
            if not self._measure(busy):
                return
        if self._is_full() and (victim := self._victim(busy)) and victim.meter:
            victim.kill(self.verdict("The memory guard stopped the process."))
            self._dying, self._dead_by = [victim.meter.pid, *victim.meter.subprocesses], monotonic() + _DYING_TAKES

    def _is_full(self) -> bool:
        self._gauge.measure_supervisor()
        return self._gauge.is_full(self.used - self._gauge.swelling - self._leftovers.tolerated)

    def _weigh_the_doubtful(self) -> None:
        until = monotonic() + _WEIGHING_BEFORE_A_KILL
        for meter in sorted(self._meters(), key=lambda meter: -meter.doubt):
            if meter.doubt < _WORTH_WEIGHING or monotonic() > until:
                return
            meter.weigh()

    def _victim(self, busy: list[Slot]) -> Slot | None:
        """The process to kill: the culprit's, else an idle one that is spare or bloated, else the biggest busy one."""
        culprit = blame.culprit(self._state(busy))
        bloat = self._process_cost + self.limit * CLEAN_BELOW
        idle = [slot for slot in self._slots if slot.state is State.OPEN and not slot.busy and _own(slot) > bloat]
        idle += [slot for slot in self._slots if slot.state is State.SPARE]
        guilty = [slot for slot in busy if culprit in slot.jobs]
        victim = max(guilty or idle or busy, key=_own)
        return None if victim.state is State.KILLED else victim


def _measure_slot(slot: Slot) -> bool:
    meter = slot.meter
    assert meter
    before, doubt = meter.size, meter.doubt
    if not meter.measure():
        return False
    if len(slot.shared_since) > 1:
        meter.job_id = 0
    elif running := slot.running():
        job_id = running[0][0].id
        if meter.job_id != job_id or job_id not in slot.peaks:
            meter.begin_job(job_id, min(before, meter.size), doubt)
        slot.peaks[job_id] = max(slot.peaks.get(job_id, 0), meter.size)
    return True


def _measure_idle(slots: Iterable[Slot]) -> None:
    for slot in slots:
        if slot.meter and not slot.busy:
            slot.meter.measure()


def _own(slot: Slot) -> int:
    return slot.meter.own if slot.meter else 0


def _is_in_a_long_job(slot: Slot) -> bool:
    return bool(slot.peaks or slot.shared_since or (slot.meter and slot.meter.subprocesses))
