"""Keeps claimed jobs until a process has them. rules/handout.py decides how many, and which process."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import monotonic_ns

from queueworker.rules import handout
from queueworker.rules.handout import Mode, Room, Shape, Speed
from queueworker.rules.job import ClaimedJob, JobKind, Outcome, Run
from queueworker.rules.pace import HORIZON, MAX_WAIT
from queueworker.runtime.supervisor.processes import Processes
from queueworker.runtime.supervisor.recorder import Recorder
from queueworker.runtime.supervisor.slot import Slot
from queueworker.runtime.supervisor.statistics import Statistics
from queueworker.storage.workers.claims import MAX_CLAIM_BYTES

_LAG_MEMORY_NS = 5 * 10**9  # for how long one late handover makes the worker count as lagging
# A job that needs a whole process waits 100 ms for one to fall free. Then a new one is started for it.
_PATIENCE_NS = 100_000_000
_NOT_STARTED = Run(Outcome.NOT_STARTED, "It was claimed, but not started.")


@dataclass(eq=False)
class Unassigned:
    """Claimed jobs that no process has yet. Without `start_by` it is one job that was claimed for a free process."""

    jobs: list[ClaimedJob]
    mode: Mode
    start_by: int | None = None  # after this they go back to the queue
    size: int = 0  # the bytes of arguments in their claim
    claimed_at: int | None = None  # None for jobs that a process has given back
    since: int = field(default_factory=monotonic_ns)


class Dispatcher:
    def __init__(
        self,
        shape: Shape,
        kinds: Mapping[str, JobKind],
        processes: Processes,
        recorder: Recorder,
        statistics: Statistics,
    ) -> None:
        self._shape = shape
        self._kinds = kinds
        self._processes = processes
        self._recorder = recorder
        self._statistics = statistics
        self._backlog: deque[Unassigned] = deque()
        self._lagging_until = 0
        self._exclusive = False  # from the claim of a job that runs alone until its result is committed

    @property
    def _speed(self) -> Speed:
        pace = self._statistics.pace
        return Speed(pace.ahead, pace.largest_claim, monotonic_ns() < self._lagging_until)

    def modes(self) -> dict[str, Mode]:
        is_quick = self._statistics.pace.is_quick
        return {name: handout.mode_of(kind, self._shape, is_quick(name)) for name, kind in self._kinds.items()}

    def demand(self) -> Room:
        if self._exclusive or sum(unassigned.size for unassigned in self._backlog) >= MAX_CLAIM_BYTES:
            return Room()
        counts = Counter[Mode]()
        for unassigned in self._backlog:
            counts[unassigned.mode] += len(unassigned.jobs)
        slots, can_add = self._processes.slots, self._processes.can_add
        return handout.demand(self._shape, slots, counts, self._speed, monotonic_ns(), can_add_process=can_add)

    def accept(self, jobs: list[ClaimedJob], size: int, modes: Mapping[str, Mode], free: int) -> None:
        """Put a claim's jobs into the backlog. Only its first `free` jobs can be ones that need a free process."""
        self._recorder.claimed(jobs)
        self._exclusive = jobs[0].isolate or modes[jobs[0].name] == "alone"
        # Without seats, all later jobs are quick ones, and there can be 2,000, so they are not looked at singly.
        sorted_out = len(jobs) if self._shape.seats else max(free, 1)
        by_mode: dict[Mode, list[ClaimedJob]] = {"prefetch": [], "thread": [], "task": []}
        for job in jobs[:sorted_out]:
            mode = modes[job.name]
            if self._exclusive or mode == "single" or (mode == "prefetch" and job.losses):
                self._backlog.append(Unassigned([job], "single"))
            else:
                by_mode[mode].append(job)
        by_mode["prefetch"] += jobs[sorted_out:]
        now = monotonic_ns()
        for mode, alike in by_mode.items():
            if alike:
                self._backlog.append(Unassigned(alike, mode, now + int(MAX_WAIT * 1e9), size, now))

    def hand_out(self, empty: bool) -> None:
        """Give the backlog to the processes that have room. `empty` says that every job's result is committed."""
        processes = self._processes
        while processes.unstarted:
            jobs, start_by = processes.unstarted.pop()
            self._backlog.appendleft(Unassigned(jobs, "prefetch" if start_by else "single", start_by))
        self._return_overdue()
        if self._exclusive and empty and not processes.slots:
            self._exclusive = False
        if self._exclusive:
            self._hand_out_exclusive()
            return
        if self._backlog or not processes.stopping:
            self._replenish()
        for unassigned in list(self._backlog):
            while unassigned.jobs and self._hand_out_some(unassigned):
                pass
            if not unassigned.jobs:
                self._remove(unassigned)
            elif not self._shape.seats:
                break  # the rest need a free process too
            elif unassigned.mode == "single" and monotonic_ns() - unassigned.since > _PATIENCE_NS:
                self._make_way()

    def abandon(self) -> None:
        """Return even the jobs that were claimed for a free process."""
        for jobs, _ in self._processes.unstarted:
            self._backlog.append(Unassigned(jobs, "single"))
        self._processes.unstarted.clear()
        while self._backlog:
            self._return(self._backlog[0])

    def _make_way(self) -> None:
        if self._processes.can_add and (slot := handout.to_make_way(self._shape, self._processes.slots)):
            self._processes.retire(slot, "alone")

    def _return_overdue(self) -> None:
        now = monotonic_ns()
        for unassigned in list(self._backlog):
            overdue = unassigned.start_by and unassigned.start_by < now
            # An at_most_once job would fail by going back, so it runs even in a worker that is stopping.
            if overdue or (self._processes.stopping and not self._kinds[unassigned.jobs[0].name].policy.at_most_once):
                self._return(unassigned)

    def _remove(self, unassigned: Unassigned) -> None:
        self._backlog.remove(unassigned)
        if unassigned.claimed_at and (now := monotonic_ns()) - unassigned.claimed_at > 1.5 * HORIZON * 1e9:
            self._lagging_until = now + _LAG_MEMORY_NS

    def _return(self, unassigned: Unassigned) -> None:
        self._remove(unassigned)
        for job in unassigned.jobs:
            self._recorder.ended(job, _NOT_STARTED)

    def _hand_out_exclusive(self) -> None:
        """Clear the worker, run the job in a process that has run nothing else, and clear the worker again."""
        slots = self._processes.slots
        unused = (s for s in slots if (s.is_coming or s.is_open) and not s.jobs_run)
        chosen = next(unused, None) if self._backlog else next((slot for slot in slots if slot.busy), None)
        for slot in slots:
            if slot is not chosen:
                self._processes.retire(slot, "alone" if slot.jobs_run else None)
        if self._backlog and all(slot is chosen for slot in slots):
            self._processes.replenish(1, with_successors=False)
            [job], cleanliness = self._backlog[0].jobs, self._processes.memory.cleanliness
            if chosen and handout.is_free(chosen) and (not job.isolate or cleanliness.admits(job)):
                self._hand(chosen, [job], self._backlog.popleft())
                cleanliness.begin_run_alone(job)

    def _hand_out_some(self, unassigned: Unassigned) -> bool:
        """Make one handover. Returns False if no process has room."""
        slots, jobs = self._processes.slots, unassigned.jobs
        if unassigned.mode in self._shape.seats:
            if not (shared := handout.hand_out_shared(self._shape, slots, unassigned.mode, [job.id for job in jobs])):
                return False
            slot, ids = shared[0], set(shared[1])
            unassigned.jobs = [job for job in jobs if job.id not in ids]
            self._hand(slot, [job for job in jobs if job.id in ids], unassigned)
            self._processes.review(slot)  # it is worn as soon as it has its last job
        else:
            if not (in_turn := handout.hand_out_in_turn(self._shape, slots, len(jobs), self._speed)):
                return False
            slot, count = in_turn
            unassigned.jobs = jobs[count:]
            self._hand(slot, jobs[:count], unassigned)
            self._processes.plan_successor(slot)
        self._replenish()
        return True

    def _replenish(self) -> None:
        self._processes.replenish(self._shape.processes, with_successors=not self._processes.stopping)

    def _hand(self, slot: Slot, jobs: list[ClaimedJob], source: Unassigned) -> None:
        if source.mode in self._shape.seats:
            slot.hand_shared(jobs, source.mode)
        else:
            slot.hand_in_turn(jobs, source.start_by)
        self._processes.memory.note_handover(slot)
        self._statistics.handed_over(jobs)
