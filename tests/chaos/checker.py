"""Compares a history with the guarantees of "The life of a job". The promises of single features are in promises/."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from tests.apps.chaos import FLAKY_RUNS, TIDYING_SECONDS
from tests.chaos.faults import LEASE, LEAVES_JOBS_RUNNING, LOSES_JOBS, SLACK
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
OUTLIVE_THEIR_PROCESS = ("waiting", "limited_async", "resuming")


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
            f"jobs: {dict(Counter(job.state for job in jobs))}\n"
            f"faults: {dict(Counter(fault.kind for fault in history.faults))}\n"
            f"unsuccessful runs: {dict(Counter(each for job in history.outcomes.values() for each in job))}\n"
            f"ran more than once: {dict(Counter(job.name for job in repeated))}\n"
            f"of those, after a whole run: {after_a_whole_run}\n"
            f"lost in failovers: {len(history.vanished)} jobs, "
            f"of whose ids {self.repeated_ids()} were given out again, and {undone} runs of other jobs"
        )

    def repeated_ids(self) -> int:
        return sum(job_id in self.history.jobs for job_id, _ in self.history.vanished)

    def problems(self) -> list[str]:
        guarantees = (self._losses(), self._endings(), self._repeats(), self._overlaps(), self._graces())
        return [problem for found in (*guarantees, *(each(self.history) for each in PROMISES)) for problem in found]

    def _losses(self) -> Iterator[str]:
        history, load = self.history, self.history.load
        accounted_for = {(job.id, job.mark) for job in history.jobs.values()} | history.vanished.keys()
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
            repeated = [run for run in runs[:-1] if not run.undone]
            unexplained = [run for run in repeated if not self._may_repeat(job.name, run)]
            if len(unexplained) > _retries_allowed(job.name, outcomes) or (job.name == "once" and repeated):
                yield f"repeated: {job.name} job {job.id}, {runs}, {outcomes}"

    def _may_repeat(self, name: str, run: Run) -> bool:
        until, threaded = (run.end or math.inf) + SLACK, run.worker in self.history.threaded
        for fault in self.history.faults:
            if fault.began > until or fault.ended + LEASE < run.start:
                continue
            if fault.worker == run.worker and fault.kind in LOSES_JOBS:
                return True
            if fault.pid == run.pid and (name in OUTLIVE_THEIR_PROCESS or threaded):
                return True
            if fault.worker is None:
                if name in limits.SHARE_PLACES and run.end is None:
                    return True
                until = max(until, fault.ended + SLACK)  # its result could not be delivered before
        return threaded and self._died_beside_a_culprit(run)

    def _died_beside_a_culprit(self, run: Run) -> bool:
        return any(
            other is not run and not (run.end and run.end < other.start) for other in self._culprits[run.life, run.pid]
        )

    def _overlaps(self) -> Iterator[str]:
        history = self.history
        excused = {fault.worker for fault in history.faults if fault.kind in LEAVES_JOBS_RUNNING}

        def overlapping(runs: list[Run]) -> list[tuple[Run, Run]]:
            pairs = pairwise(sorted(runs, key=lambda run: run.start))
            return [(run, later) for run, later in pairs if (run.end or 0) > later.start and run.worker not in excused]

        for job in history.jobs.values():
            yield from (f"ran twice at once: job {job.id}, {pair}" for pair in overlapping(history.kept_runs(job)))
        by_key = defaultdict(list)
        for job in history.named("unique", "continued", "debounced"):
            by_key[job.name, job.unique_key] += history.kept_runs(job)
        for key, runs in by_key.items():
            yield from (f"two jobs with the key {key} ran at once: {pair}" for pair in overlapping(runs))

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
