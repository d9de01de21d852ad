"""What the database should hold, restated from docs/guide/life-of-a-job.md, limits.md, workflows.md and control.md.

It imports nothing of the product. Where the docs leave a choice, such as which id a job gets or which of the ready
jobs a claim takes, the model is told what the database chose and checks that it was allowed.
"""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tests.model.cases import Case
from tests.model.job import UNFINISHED, WAITING, Claim, Job, Place, hours_to_start
from tests.model.kinds import HOUR, KINDS, WITH_A_HOOK, Call, Shape
from tests.model.pipelines import Pipelines


class Model:
    def __init__(self, reached: Counter[Case]) -> None:
        self.jobs: dict[int, Job] = {}
        self.pipelines = Pipelines(self)
        self.batches = self.pipelines.batches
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
        if twin := self.meet_twin(call, by, tick):
            assert (job_id, duplicate) == (twin.id, True)
            self.note(Case.DUPLICATE_OF_RUNNING if twin.claim else Case.DUPLICATE_OF_WAITING)
            return
        assert not duplicate
        self.note(
            Case.KEY_FREED_BY_START,
            "unique" in KINDS[call.name]
            and any((job.call.name, job.call.key) == (call.name, call.key) for job in self.where("running")),
        )
        self.add(call, job_id).continues = by is not None

    def enqueue_pipeline(self, shape: Shape, ids: Mapping[int, int]) -> list[int]:
        steps = self.pipelines.add(shape, Place(), ids)
        self.pipelines.settle()
        return [step.id for step in steps]

    def add_members(self, by: Job, members: Sequence[Shape], ids: Mapping[int, int]) -> None:
        new = [member for member in members if member not in by.added]
        self.note(Case.MEMBER_ADDED, new)
        self.note(Case.MEMBER_ADDED_ONLY_ONCE, len(new) < len(members))
        by.added += new
        self.pipelines.add_members(by.member_of, new, None, ids)
        self.pipelines.settle()

    def add(self, call: Call, job_id: int) -> Job:
        assert job_id not in self.jobs
        job = Job(job_id, call, unique_key=call.key if "unique" in KINDS[call.name] else None)
        if self.twin(call.name, job.unique_key):
            job.is_successor, job.held_for = True, "predecessor"
        job.set_time(later=call.delayed or "debounce" in job.options)
        self.jobs[job_id] = job
        return job

    def twin(self, name: str, key: int | None) -> Job | None:
        """The successor, if the key has one."""
        twins = (job for job in self.where(*UNFINISHED) if (job.call.name, job.unique_key) == (name, key))
        return None if key is None else max(twins, key=lambda job: job.is_successor, default=None)

    def meet_twin(self, call: Call, by: Job | None = None, tick: bool = False) -> Job | None:
        """Returns the job that the call is a duplicate of, if any, and changes that as the call asks."""
        if not (twin := self.twin(call.name, call.key)):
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
        """Those of one commit. The order matters only for parts of one pipeline."""

        def order(run: tuple[Job, str]) -> tuple[bool, bool, int]:
            job, outcome = run
            only_goes_back = outcome == "not_started" and not job.cancel_requested
            return outcome != "succeeded", not only_goes_back, job.id

        for job, outcome in sorted(outcomes, key=order):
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
                self.pipelines.settle()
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
        for job in self.where(*UNFINISHED, "cancelled"):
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
        if not job.is_successor and (successor := self.twin(job.call.name, job.unique_key)):
            successor.is_successor, successor.held_for = False, None
            successor.set_time(later=not successor.time_has_come)
            self.note(Case.KEY_PASSED_ON)
        if job.state == "failed" and job.call.name in WITH_A_HOOK:
            self.hooks.append(job.id)

    def _cancel_waiting(self, jobs: Sequence[Job], by: str | None = None) -> None:
        for job in jobs:
            job.cancel(by)
        for job in jobs:
            self._after_end(job)
        self.pipelines.settle()

    def _is_in_a_cancelled_batch(self, job: Job) -> bool:
        return bool(job.place.batch and job.place.batch.cancelled and not job.place.batch.finished)

    def sweep_batches(self) -> None:
        """A batch that this sweep stops is left to the next."""
        for batch in [batch for _, batch in sorted(self.batches.items()) if batch.cancelled]:
            if members := self.pipelines.to_sweep(batch):
                self.note(Case.MEMBER_SWEPT)
                self._cancel_waiting(members, batch.cancelled_by)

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
            if job.state != "succeeded" and isinstance(job.place.next, Job):
                job.place.next.seen = None
        self.pipelines.settle()
        return sorted(job.id for job in jobs)

    def retry(self, ids: Sequence[int]) -> list[int]:
        unsuccessful, asked = self.where("failed", "cancelled"), []
        for job in sorted((job for job in unsuccessful if job.id in ids), key=lambda job: job.id):
            if self.twin(job.call.name, job.unique_key):
                self.note(Case.RETRY_MET_A_TWIN)
            else:
                self.note(Case.RETRIED)
                job.start_over(by_hand=True)
                asked.append(job)
        self.pipelines.retry(asked)
        return sorted(job.id for job in unsuccessful if job.state in UNFINISHED)

    def run_now(self, ids: Sequence[int]) -> list[int]:
        jobs = [job for job in self.where("scheduled") if job.id in ids]
        jobs = [job for job in jobs if not (job.is_successor and job.time_has_come)]
        for job in jobs:
            self.note(Case.RUN_NOW_OUT_OF_TURN if job.held_for else Case.RUN_NOW)
            job.held_for = job.held_for if job.is_successor else None
            job.set_time(later=False)
        return sorted(job.id for job in jobs)

    def cancel_batch(self, batch_id: int) -> None:
        self.pipelines.cancel_batch(self.batches[batch_id])
        self.sweep_batches()
