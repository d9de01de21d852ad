"""Compares a history with the guarantees of "The life of a job". The promises of single features are in promises/."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from tests.apps.chaos import FLAKY_RUNS, TIDYING_SECONDS
from tests.chaos.faults import ENDS_THE_WORKER, LEASE, SLACK
from tests.chaos.history import History, Job
from tests.chaos.ledger import Run
from tests.chaos.promises import checkpoints, control, limits, options, pipelines, schedules

PROMISES = [promise for part in (checkpoints, control, limits, options, pipelines, schedules) for promise in part.ALL]

MEANT_TO_FAIL = {
    "raising": "exception",
    "flaky": "exception",
    "mended": "exception",
    "crashing": "crashed",
    "too_slow": "timeout",
    "tidy": "timeout",
    "hog": "oom_killed",
}
NEVER_SUCCEED = ("raising", "crashing", "too_slow", "tidy", "hog")
MAY_BE_CANCELLED = ("perishable", "expiring_call", "unwanted")
RETRIES_ASKED_FOR = {"released": 1, "stepping": 1, "splitting": 1, "flaky": FLAKY_RUNS - 1}
HAVE_A_CONNECTION = ("resuming", "splitting", "echo")
# Async jobs share their process, and `resuming` has tries to spare for a crash.
RUN_AGAIN_IF_THEIR_PROCESS_DIES = ("waiting", "limited_async", "resuming")
# A job writes its end to the ledger and then returns. In between, another thread can crash the process.
SECONDS_TO_RETURN = 0.5


class Checker:
    def __init__(self, history: History) -> None:
        self.history = history
        self._culprits = defaultdict(list)  # by process: the runs that can take it down
        for job in history.named("crashing", "too_slow", "hog"):
            for run in history.runs(job):
                self._culprits[run.life, run.pid].append(run)

    def summary(self) -> str:
        history = self.history
        jobs = history.jobs.values()
        repeated = [job for job in jobs if len(history.runs(job)) > 1]
        after_a_whole_run = sum(any(run.end for run in history.runs(job)[:-1]) for job in repeated)
        undone = sum(run.undone for job in jobs for run in history.runs(job))
        return (
            f"{len(jobs):,} jobs: {dict(Counter(job.state for job in jobs))}\n"
            f"{len(history.faults)} faults: {dict(Counter(fault.kind for fault in history.faults))}\n"
            f"unsuccessful runs: {dict(Counter(each for job in history.outcomes.values() for each in job))}\n"
            f"{len(repeated):,} jobs ran more than once: {dict(Counter(job.name for job in repeated))}\n"
            f"{after_a_whole_run:,} of those had already run to their end\n"
            f"lost in failovers: {len(history.vanished):,} jobs, "
            f"of whose ids {self.repeated_ids():,} were given out again, and {undone:,} runs of other jobs"
        )

    def repeated_ids(self) -> int:
        return sum(job_id in self.history.jobs for job_id, _ in self.history.vanished)

    def problems(self) -> list[str]:
        guarantees = (self._losses(), self._endings(), self._repeats(), self._overlaps(), self._graces())
        return [problem for found in (*guarantees, *(each(self.history) for each in PROMISES)) for problem in found]

    def _losses(self) -> Iterator[str]:
        history, load = self.history, self.history.load
        accounted_for = {(job.id, job.mark) for job in history.jobs.values()} | history.vanished.keys()
        accounted_for |= {(job_id, call.mark) for call in history.calls("delete") for job_id in call.ids}
        yield from (f"lost: job {job}" for job in (load.committed | history.ledger.keys()) - accounted_for)
        yield from (f"lost: job {job_id}" for job_id in load.twins - {job_id for job_id, _ in accounted_for})

    def _endings(self) -> Iterator[str]:
        history = self.history
        yield from (f"two states: job {job_id}" for job_id in history.listed_twice)
        for job_id in history.accepted_after_rescue:
            yield f"a result was accepted after its job had been rescued: job {job_id}"
        for job in history.jobs.values():
            if job.state in ("ready", "running", "scheduled"):
                if job.name not in schedules.NAMES and (job.name, job.state) != ("hurried", "scheduled"):
                    yield f"stuck: {job}"
            elif job.state == "succeeded" and history.first_end(job) == math.inf:
                yield f"succeeded without running to its end: {job}"
            elif job.state == "succeeded" and job.name in NEVER_SUCCEED:
                yield f"was not stopped: {job}"
            elif job.state == "failed" and not self._may_fail(job):
                yield f"failed through no fault of its own: {job}, {history.runs(job)}"
            elif job.state == "cancelled" and job.name not in MAY_BE_CANCELLED and not job.in_pipeline:
                yield f"cancelled for no reason: {job}"

    def _may_fail(self, job: Job) -> bool:
        if job.failure_reason == MEANT_TO_FAIL.get(job.name):
            return True
        runs, faults = self.history.runs(job), self.history.faults
        struck = [fault for fault in faults if fault.worker == job.worker]
        match job.failure_reason:
            case "crashed":  # the kill may have come just before the job's first line
                killed = {fault.pid for fault in struck if fault.kind == "kill process"}
                return bool(killed) and (not runs or runs[-1].pid in killed or runs[-1].worker != job.worker)
            case "interrupted":
                return job.name == "once" and bool(struck or any(fault.worker is None for fault in faults))
            case "worker_lost":
                return self.history.outcomes[job.id].count("worker_lost") >= 2
        return False

    def _repeats(self) -> Iterator[str]:
        for job in self.history.jobs.values():
            runs, outcomes = self.history.runs(job), self.history.outcomes.get(job.id, [])
            if len(runs) < 2:
                continue
            repeated = [pair for pair in pairwise(sorted(runs, key=self._claim_order)) if not pair[0].undone]
            unexplained = [run for run, later in repeated if not self._may_repeat(job.name, run, before=later.start)]
            if len(unexplained) > _retries_allowed(job.name, outcomes) or (job.name == "once" and repeated):
                yield f"repeated: {job.name} job {job.id}, {runs}, {outcomes}"

    def _claim_order(self, run: Run) -> float:
        """Its start, or that of a freeze just before. A frozen run can start later than the run that replaced it."""
        freezes = (f for f in self.history.long_silences(run.worker) if f.kind == "freeze")
        return min((f.began for f in freezes if f.began <= run.start <= f.ended + SLACK), default=run.start)

    def _may_repeat(self, name: str, run: Run, before: float = math.inf) -> bool:
        """Whether a fault or a neighbour may have cut the run short or lost its result, earlier than `before`."""
        until, threaded = (run.end or math.inf) + SLACK, run.worker in self.history.threaded
        for fault in self.history.faults:
            if fault.began > min(until, before) or fault.ended + LEASE < run.start:
                continue
            if fault.worker == run.worker and (fault.kind in ENDS_THE_WORKER or fault.may_outlast_the_lease):
                return True
            if fault.pid == run.pid and (name in RUN_AGAIN_IF_THEIR_PROCESS_DIES or threaded):
                return True
            if fault.worker is None:
                if name in limits.NEED_A_PLACE and run.end is None:  # its worker stops it before the lease ends
                    return True
                until = max(until, fault.ended + SLACK)  # its result could not be delivered before
        returned_by = run.end + SECONDS_TO_RETURN if run.end else before
        culprits = self._culprits[run.life, run.pid] if threaded else []
        return any(other is not run and other.start <= returned_by for other in culprits)

    def _overlaps(self) -> Iterator[str]:
        history = self.history
        for job in history.jobs.values():
            for pair in self._overlapping(history.kept_runs(job)):
                yield f"ran twice at once: job {job.id}, {pair}"
        by_key = defaultdict(list)
        for job in history.named("unique", "continued", "debounced"):
            by_key[job.name, job.unique_key] += history.kept_runs(job)
        for key, runs in by_key.items():
            yield from (f"two jobs with the key {key} ran at once: {pair}" for pair in self._overlapping(runs))

    def _overlapping(self, runs: list[Run]) -> Iterator[tuple[Run, Run]]:
        for pair in pairwise(sorted(runs, key=lambda run: run.start)):
            if (pair[0].end or 0) > pair[1].start and not any(map(self._may_have_lost_its_lease, pair)):
                yield pair

    def _may_have_lost_its_lease(self, run: Run) -> bool:
        silences = self.history.long_silences(run.worker)
        return any(f.began <= (run.end or run.start) and run.start <= f.ended + SLACK for f in silences)

    def _graces(self) -> Iterator[str]:
        """A job that has timed out gets its `timeout_grace`, unless a fault ends it."""
        killed = {fault.pid for fault in self.history.faults if fault.kind == "kill process"}
        for job in self.history.named("tidy"):
            for run in self.history.kept_runs(job):
                if (began := run.noted("tidying")) and not run.noted("tidied") and run.pid not in killed:
                    whole_run = replace(run, end=began[0].time + TIDYING_SECONDS)
                    if not self._may_repeat(job.name, whole_run) and not self.history.was_frozen(whole_run):
                        yield f"killed within its grace: {job}, {run}"


def _retries_allowed(name: str, outcomes: list[str]) -> int:
    if name == "hog":  # it may first be only a suspect
        return 1
    if name == "mended":  # the load retries it whenever it has failed
        return outcomes.count("exception") + outcomes.count("crashed")
    return RETRIES_ASKED_FOR.get(name, 0) + (outcomes.count("lost_connection") if name in HAVE_A_CONNECTION else 0)
