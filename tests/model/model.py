"""What the database should hold, restated from docs/life-of-a-job.md, limits.md, workflows.md and control.md.

It imports nothing of the product. Where the docs leave a choice, such as which id a job gets or which of the ready
jobs a claim takes, the model is told what the database chose and checks that it was allowed.
"""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile

from tests.model.cases import Case
from tests.model.job import UNFINISHED, WAITING, Claim, Job, hours_to_start
from tests.model.kinds import HOUR, KINDS, WITH_A_HOOK, Call


@dataclass
class Batch:
    allowed_failures: int | None
    completions: dict[str, int]  # job ids by role
    total: int = 0
    ended: Counter[str] = field(default_factory=Counter)  # members by final state
    cancelled: bool = False
    finished: bool = False


class Model:
    def __init__(self, reached: Counter[Case]) -> None:
        self.jobs: dict[int, Job] = {}
        self.batches: dict[int, Batch] = {}
        self.hooks: list[int] = []  # the id of the job, for each final failure
        self.leases: dict[str, bool] = {}  # by worker: whether it is still in force
        self.starts: Counter[tuple[str, int | None]] = Counter()  # within the last hour, by limit key
        self.has_isolated = False
        self.reached = reached

    def copy(self) -> "Model":
        return copy.deepcopy(self, {id(self.reached): self.reached})

    def note(self, case: Case, happened: object = True) -> None:
        self.reached[case] += bool(happened)

    def where(self, *states: str) -> list[Job]:
        return [job for job in self.jobs.values() if job.state in states]

    def jobs_of(self, worker: str) -> list[Job]:
        return [job for job in self.where("running") if job.claim.worker == worker]

    def is_under(self, job_id: int, claim: Claim) -> bool:
        return job_id in self.jobs and self.jobs[job_id].claim == claim

    # Enqueueing

    def enqueue(self, call: Call, job_id: int, duplicate: bool, by: Job | None = None, tick: bool = False) -> None:
        """`by` is the running job that makes the call."""
        if twin := self._meet_twin(call, by, tick):
            assert (job_id, duplicate) == (twin.id, True)
            self.note(Case.DUPLICATE_OF_RUNNING if twin.claim else Case.DUPLICATE_OF_WAITING)
            return
        assert not duplicate
        self.note(
            Case.KEY_FREED_BY_START,
            "unique" in KINDS[call.name]
            and any((job.call.name, job.call.key) == (call.name, call.key) for job in self.where("running")),
        )
        self._add(call, job_id).continues = by is not None

    def enqueue_chain(self, calls: Sequence[Call], ids: Sequence[int]) -> None:
        steps = [self._add(call, job_id) for call, job_id in zip(calls, ids, strict=True)]
        for before, step in pairwise(steps):
            before.next_id = step.id
            step.hold_for("predecessor")

    def enqueue_batch(
        self,
        batch_id: int,
        members: Sequence[Call],
        completions: Mapping[str, Call],
        allowed_failures: int | None,
        ids: Mapping[int, int],
    ) -> None:
        """`ids` is by serial. It lacks duplicates, and a completion job that an empty batch has dropped at once."""
        assert batch_id not in self.batches
        batch = self.batches[batch_id] = Batch(allowed_failures, {})
        for call in members:
            if self._meet_twin(call):
                self.note(Case.DUPLICATE_IS_NO_MEMBER)
            else:
                alike = [other for other in members if (other.name, other.key) == (call.name, call.key)]
                stored = alike[-1] if "debounce" in KINDS[call.name] else call
                self._add(call, ids[stored.serial]).batch_id = batch_id
                batch.total += 1
        for role, call in completions.items():
            if batch.total or role != "on_failure":
                batch.completions[role] = ids[call.serial]
                self._add(call, ids[call.serial]).hold_for("batch")
        self._finish_if_complete(batch)

    def _add(self, call: Call, job_id: int) -> Job:
        assert job_id not in self.jobs
        job = Job(job_id, call, unique_key=call.key if "unique" in KINDS[call.name] else None)
        if self._twin(call.name, job.unique_key):
            job.is_successor, job.held_for = True, "predecessor"
        job.set_time(later=call.delayed or "debounce" in job.options)
        self.jobs[job_id] = job
        return job

    def _twin(self, name: str, key: int | None) -> Job | None:
        """The successor, if the key has one."""
        twins = (job for job in self.where(*UNFINISHED) if (job.call.name, job.unique_key) == (name, key))
        return None if key is None else max(twins, key=lambda job: job.is_successor, default=None)

    def _meet_twin(self, call: Call, by: Job | None = None, tick: bool = False) -> Job | None:
        """Returns the job that the call is a duplicate of, if any, and changes that as the call asks."""
        if not (twin := self._twin(call.name, call.key)):
            return None
        debounce = twin.options.get("debounce")
        if twin is by or (twin.claim and debounce):
            self.note(Case.CONTINUATION if twin is by else Case.CALL_DURING_A_DEBOUNCED_RUN)
            return None
        self.note(Case.DUPLICATE_OF_SUCCESSOR, twin.is_successor)
        if debounce:
            twin.checkpoints = {}
        if debounce and (twin.continues or not by):
            twin.call, twin.continues = replace(twin.call, serial=call.serial), by is not None
        deadline = max(twin.due_in + twin.hours_to_start, call.delayed + hours_to_start(call))
        twin.hours_to_start = deadline - twin.due_in
        if twin.claim or twin.has_run:
            return twin
        if debounce and twin.hours * HOUR < twin.options.get("debounce_max", 10 * debounce):
            self.note(Case.POSTPONED, twin.state == "ready")
            twin.set_time(later=True)
        elif debounce:
            self.note(Case.POSTPONED_NO_MORE)
        elif twin.state == "scheduled" and not call.delayed and not tick:
            self.note(Case.TWIN_BROUGHT_FORWARD)
            twin.set_time(later=False)
            twin.hours_to_start = deadline
        return twin

    # Running

    def claim(self, claim: Claim, ids: Sequence[int], *, room: int, empty: bool) -> None:
        live = self.leases.get(claim.worker)
        assert len(ids) <= (room if live else 0)
        # A busy worker may be emptying itself for an isolation run, or leaving that job to one that is.
        if live and not ids and (empty or not self.has_isolated):
            assert [job.id for job in self.where("ready") if self._must_be_offered(job)] == []
        for job in (self.jobs[job_id] for job_id in ids):
            assert job.state == "ready" and not self._is_in_a_cancelled_batch(job) and not self._limit_reached(job)
            assert not job.isolate or (empty and len(ids) == 1)
            job.state, job.claim = "running", claim
            self.starts[job.limit_key] += 1
            job.start_counts = True
            if job.options.get("unique_until") == "started":
                job.unique_key = None
            self.note(Case.RESUMED, job.checkpoints)
            self.note(Case.ISOLATION_RUN, job.isolate)
            self.note(Case.STARTED_AFTER_BEING_HELD, job.was_held_by_a_limit)
        for job in self.where("ready") if live and len(ids) < room else ():
            if limit := self._limit_reached(job):
                job.was_held_by_a_limit = True
                self.note(limit)

    def _must_be_offered(self, job: Job) -> bool:
        # Until the sweep, the job that a limit offers may be a member of a cancelled batch.
        is_limited = job.options.keys() & {"concurrency_limit", "rate_limit"}
        rivals = [other for other in self.where("ready") if other.limit_key == job.limit_key] if is_limited else [job]
        return not self._limit_reached(job) and not any(map(self._is_in_a_cancelled_batch, rivals))

    def _limit_reached(self, job: Job) -> Case | None:
        running = sum(other.limit_key == job.limit_key for other in self.where("running"))
        if "concurrency_limit" in job.options and running >= job.options["concurrency_limit"]:
            return Case.HELD_BY_CONCURRENCY
        if "rate_limit" in job.options and self.starts[job.limit_key] >= int(job.options["rate_limit"].split("/")[0]):
            return Case.HELD_BY_RATE
        return None

    def end_runs(self, outcomes: Iterable[tuple[Job, str]]) -> None:
        """Those of one commit. The order matters only for two steps of one chain, after one was retried alone."""
        for job, outcome in sorted(outcomes, key=lambda o: (o[1] != "succeeded", o[1] != "not_started", o[0].id)):
            queue = job.queue
            if outcome == "not_started" and job.start_counts:
                self.starts[job.limit_key] -= 1
            self.note(Case.LOSS_FORGIVEN, outcome == "worker_lost" and job.saved_under == job.claim)
            job.end_run(outcome)
            self.has_isolated |= job.isolate
            self.note(Case.BACKOFF, job.state == "scheduled")
            self.note(Case.TRIES_EXHAUSTED, job.reason == "tries_exhausted")
            self.note(Case.AT_MOST_ONCE_INTERRUPTED, job.reason == "interrupted")
            self.note(Case.LOST_IN_ISOLATION, job.reason == "worker_lost")
            self.note(Case.MOVED_TO_OOM_QUEUE, job.queue != queue)
            if job.cancel_requested:
                self.note(Case.CANCELLED_RUNNING if job.state == "cancelled" else Case.ENDED_BEFORE_ITS_CANCELLATION)
            if job.state not in UNFINISHED:
                self._after_end(job)
        self._expire(Case.EXPIRED_WHILE_CLAIMED)

    def run_out_of_memory(self, worker: str, running: Sequence[int], first_grew: bool) -> None:
        verdicts = dict.fromkeys(running, "oom_suspect")
        if running and (first_grew or len(running) == 1):
            verdicts = dict.fromkeys(running, "interrupted") | {running[0]: "oom_killed"}
        self.leases[worker] = False
        self.end_runs((job, verdicts.get(job.id, "not_started")) for job in self.jobs_of(worker))
        # Where a rescue came first, only the cause changes.
        lost_here = worker, "worker_lost"
        for job in (self.jobs[job_id] for job_id in verdicts if job_id in self.jobs):
            if job.reason == "worker_lost" and job.runs[-1] == lost_here and verdicts[job.id] == "oom_killed":
                job.reason = "oom_killed"
            self.note(Case.CAUSE_CORRECTED, lost_here in job.runs)
            job.runs = [(worker, verdicts[job.id]) if run == lost_here else run for run in job.runs]

    def let_an_hour_pass(self) -> None:
        self.starts.clear()
        for job in self.where(*UNFINISHED):
            job.hours, job.time_has_come = job.hours + 1, True
        for job in self.where("ready", "running"):
            job.hours_due += 1
        for job in self.where("running"):
            job.start_counts = False
        for job in self.where("scheduled"):
            job.state = "scheduled" if job.held_for else "ready"
        self._expire(Case.EXPIRED)

    def _expire(self, case: Case) -> None:
        late = [job for job in self.where("ready") if job.outlived_its_expires]
        expired = [job for job in late if not job.has_run and not job.retried_by_hand]
        self.note(case, expired)
        self.note(Case.SPARED_BY_A_RUN_OR_RETRY, len(late) > len(expired))
        self._cancel_waiting(expired)

    # What the end of a job means for others

    def _after_end(self, job: Job) -> None:
        if not job.is_successor and (successor := self._twin(job.call.name, job.unique_key)):
            successor.is_successor, successor.held_for = False, None
            successor.set_time(later=not successor.time_has_come)
            self.note(Case.KEY_PASSED_ON)
        if job.state == "failed" and job.call.name in WITH_A_HOOK:
            self.hooks.append(job.id)
        if job.state != "succeeded":
            later = list(takewhile(lambda step: step.held_for, self._later_steps(job, WAITING)))
            self.note(Case.STEP_CANCELLED, later)
            self._cancel_waiting(later)
        elif (step := self.jobs.get(job.next_id)) and step.held_for:
            step.take_its_turn()
            self.note(Case.STEP_DELAYED_FROM_ITS_TURN if step.call.delayed else Case.STEP_RELEASED)
        if batch := self.batches.get(job.batch_id):
            batch.ended[job.state] += 1
            if job.state == "failed" and not batch.cancelled:
                batch.cancelled = batch.allowed_failures is not None and batch.ended["failed"] > batch.allowed_failures
                self.note(Case.TOO_MANY_FAILURES if batch.cancelled else Case.FAILURE_ALLOWED)
            self._finish_if_complete(batch)

    def _later_steps(self, job: Job, states: Sequence[str]) -> Iterator[Job]:
        """Up to the first that is in another state, or has been deleted."""
        while (job := self.jobs.get(job.next_id)) and job.state in states:
            yield job

    def _cancel_waiting(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            job.state, job.held_for = "cancelled", None
        for job in jobs:
            self._after_end(job)

    def _finish_if_complete(self, batch: Batch) -> None:
        if batch.finished or batch.ended.total() < batch.total:
            return
        batch.finished = True
        unwanted = "on_success" if batch.cancelled or batch.ended["cancelled"] else "on_failure"
        for role, job_id in batch.completions.items():
            if not (job := self.jobs.get(job_id)) or not job.held_for:
                continue  # someone has cancelled or deleted it
            if role == unwanted:
                del self.jobs[job_id]
            else:
                job.take_its_turn()
                self.note(Case.ON_SUCCESS, role == "on_success")
                self.note(Case.ON_FAILURE, role == "on_failure")

    def _is_in_a_cancelled_batch(self, job: Job) -> bool:
        return job.batch_id is not None and self.batches[job.batch_id].cancelled

    def sweep_batches(self) -> None:
        members = [job for job in self.where(*WAITING) if self._is_in_a_cancelled_batch(job)]
        self.note(Case.MEMBER_SWEPT, members)
        self._cancel_waiting(members)

    # What people do. Each returns the ids that it has changed.

    def cancel(self, ids: Sequence[int]) -> list[int]:
        jobs = [job for job in self.where(*UNFINISHED) if job.id in ids]
        for job in jobs:
            job.cancel_requested = True
            self.note(Case.CANCELLED_WAITING, job.state in WAITING)
        self._cancel_waiting([job for job in jobs if job.state in WAITING])
        return sorted(job.id for job in jobs)

    def delete(self, ids: Sequence[int]) -> list[int]:
        jobs = [job for job in self.jobs.values() if job.id in ids and job.state != "running"]
        waiting = [job for job in jobs if job.state in WAITING]
        self.note(Case.DELETED_WAITING, waiting)
        self._cancel_waiting(waiting)
        for job in jobs:
            self.note(Case.DELETED_WITH_HISTORY, job.runs)
            del self.jobs[job.id]
        return sorted(job.id for job in jobs)

    def retry(self, ids: Sequence[int]) -> list[int]:
        changed = []
        for job in (self.jobs[job_id] for job_id in sorted(ids) if job_id in self.jobs):
            if job.state not in ("failed", "cancelled"):
                continue
            if self._twin(job.call.name, job.unique_key):
                self.note(Case.RETRY_MET_A_TWIN)
                continue
            later = list(self._later_steps(job, ("failed", "cancelled")))
            for restored in job, *later:
                self._count_again(restored)
                restored.start_over()
                restored.retried_by_hand = restored is job
                changed.append(restored.id)
            for step in later:
                step.hold_for("predecessor")
            self.note(Case.RETRIED)
            self.note(Case.STEP_BROUGHT_BACK, later)
            self.note(Case.STEP_RETRIED_ALONE, any(j.next_id == job.id for j in self.where("failed", "cancelled")))
        return sorted(changed)

    def run_now(self, ids: Sequence[int]) -> list[int]:
        jobs = [job for job in self.where("scheduled") if job.id in ids]
        jobs = [job for job in jobs if not (job.is_successor and job.time_has_come)]
        for job in jobs:
            self.note(Case.RUN_NOW_OUT_OF_TURN if job.held_for else Case.RUN_NOW)
            job.held_for = job.held_for if job.is_successor else None
            job.set_time(later=False)
        return sorted(job.id for job in jobs)

    def _count_again(self, job: Job) -> None:
        if not (batch := self.batches.get(job.batch_id)):
            return
        if batch.finished or batch.cancelled:
            job.batch_id = None
            self.note(Case.MEMBER_RETRIED_TOO_LATE)
        else:
            batch.ended[job.state] -= 1
            self.note(Case.MEMBER_COUNTS_AGAIN)

    def cancel_batch(self, batch_id: int) -> None:
        batch = self.batches[batch_id]
        self.note(Case.BATCH_CANCELLED_BY_HAND, not batch.finished)
        batch.cancelled |= not batch.finished
        self.sweep_batches()
