"""Delays, expiry, uniqueness, debounce and retries, whether the job declares them or its call does."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from tests.apps.chaos import DEBOUNCE, EXPIRES, FLAKY_RUNS
from tests.chaos.faults import SLACK
from tests.chaos.history import History


def no_job_starts_before_its_delay(history: History) -> Iterator[str]:
    called_at = {call.mark: call.began for call in history.calls("enqueue")}
    for job in history.named("delayed", "debounced"):
        delay = job.key / 1000 if job.name == "delayed" else DEBOUNCE
        if any(run.start < called_at[job.mark] + delay for run in history.runs(job)):
            yield f"started early: {job}"


def an_expired_job_never_starts(history: History) -> Iterator[str]:
    """Of the jobs that have had no run before, since only those expire."""
    committed_at = {call.mark: call.ended for call in history.calls("enqueue")}
    for job in history.named("perishable", "expiring_call"):
        for run in history.runs(job) if job.id not in history.outcomes else []:
            if job.state == "cancelled" and not run.undone:
                yield f"ran and yet expired: {job}"
            if run.start > committed_at[job.mark] + EXPIRES + SLACK and not history.was_frozen(run):
                yield f"started after it had expired: {job}"


def a_duplicate_adds_no_job(history: History) -> Iterator[str]:
    """No job is committed while an earlier one with its key has yet to run to its end."""
    committed_at = {call.mark: call.ended for call in history.calls("enqueue")}
    for twin, job in pairwise(sorted(history.named("unique"), key=lambda job: (job.key, job.id))):
        if twin.key == job.key and twin.state == "succeeded" and committed_at[job.mark] < history.first_end(twin):
            yield f"a duplicate became a job: {job}, beside {twin}"


def debounced_calls_merge_and_the_last_one_runs(history: History) -> Iterator[str]:
    """A round gives the versions 1 and 2 in one call, and version 3 a little later."""
    by_round, lost = defaultdict(list), history.rounds_that_lost("debounced")
    for job in history.named("debounced"):
        by_round[job.mark].append(job)
    for mark, jobs in by_round.items():
        if len(jobs) > 2 or any(note.value == 1 for run in history.kept_runs(*jobs) for note in run.noted("version")):
            yield f"debounced calls were not merged: round {mark}"
    for call in history.kept_calls("debounce"):
        jobs = by_round[call.mark]
        later_runs = [run for job in jobs for run in history.runs(job) if run.start > call.began]
        has_run = any(note.value >= call.key for run in later_runs for note in run.noted("version"))
        if not has_run and call.mark not in lost and all(job.state != "failed" for job in jobs):
            yield f"a debounced call was lost: {call}"


def only_the_named_exceptions_are_retried(history: History) -> Iterator[str]:
    """As often as the call's `tries` allow, and each run sees the call's `meta`."""
    for job in history.named("raising"):
        if job.attempts > 1:
            yield f"retried in spite of retry_on: {job}"
    for job in history.named("flaky"):
        expected = ("failed", job.key) if job.key else ("succeeded", FLAKY_RUNS)
        if job.failure_reason in (None, "exception") and (job.state, job.attempts) != expected:
            yield f"did not get its tries: {job}"
        if any(note.value != job.mark for run in history.runs(job) for note in run.noted("meta")):
            yield f"did not get its meta: {job}"


ALL = (
    no_job_starts_before_its_delay,
    an_expired_job_never_starts,
    a_duplicate_adds_no_job,
    debounced_calls_merge_and_the_last_one_runs,
    only_the_named_exceptions_are_retried,
)
