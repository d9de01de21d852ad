"""What `app.control` does to jobs and queues."""

import math
from collections.abc import Iterator

from tests.chaos.faults import SLACK
from tests.chaos.history import History

# A running job is stopped within about a second, but not on a machine as loaded as this makes it.
SECONDS_TO_STOP = 5


def a_cancelled_job_stops(history: History) -> Iterator[str]:
    for call in history.kept_calls("cancel"):
        for job in (history.jobs[job_id] for job_id in call.ids):
            for run in history.kept_runs(job):
                last_seen = run.end or run.start
                went_on = last_seen > call.ended + SECONDS_TO_STOP
                if went_on and not history.was_out_of_touch(run.worker, call.began, last_seen):
                    yield f"ran on after its cancel: {job}, {run}"


def a_deleted_job_is_gone(history: History) -> Iterator[str]:
    for call in history.kept_calls("delete"):
        for job_id in call.ids:
            runs = [run for run in history.ledger.get((job_id, call.mark), []) if not history.was_frozen(run)]
            if job_id in history.jobs or any(run.start > call.ended for run in runs):
                yield f"outlived its delete: job {job_id}, {runs}"


def run_now_starts_a_job_and_nothing_else_does(history: History) -> Iterator[str]:
    called_at = {call.mark: call.began for call in history.calls("run_now")}
    kept = {call.mark for call in history.kept_calls("run_now")}
    for job in history.named("hurried"):
        if job.state == "scheduled" and job.mark in kept:
            yield f"still waits after run_now: {job}"
        if any(run.start < called_at.get(job.mark, math.inf) for run in history.runs(job)):
            yield f"started before run_now: {job}"


def a_retried_job_runs_again_with_its_checkpoints(history: History) -> Iterator[str]:
    for call in history.kept_calls("retry"):
        for job in (history.jobs[job_id] for job_id in call.ids):
            runs = history.runs(job)
            if job.failure_reason == "exception" and all(run.start < call.began for run in runs):
                yield f"did not run after its retry: {job}"
            may_have_lost_its_save = bool(runs) and history.may_be_lost(runs[0].start, runs[-1].start)
            if history.outcomes.get(job.id, []).count("exception") > 1 and not may_have_lost_its_save:
                yield f"lost its checkpoint in a retry: {job}"


def a_paused_queue_gives_out_no_job(history: History) -> Iterator[str]:
    """A claim that is under way when the pause returns may still take older jobs, but none that is enqueued later."""
    resumed_at = {call.mark: call.began for call in history.calls("resume")}
    pauses = [(call.ended, resumed_at[call.mark]) for call in history.calls("pause")]
    for job in history.jobs.values():
        if job.queue == "io" and job.state == "succeeded" and (runs := history.runs(job)):
            claim_began, last_start = max(job.created_at, job.claimed_at - SLACK), runs[-1].start
            if any(paused < claim_began <= last_start < resumed for paused, resumed in pauses):
                yield f"claimed from a paused queue: {job}"


ALL = (
    a_cancelled_job_stops,
    a_deleted_job_is_gone,
    run_now_starts_a_job_and_nothing_else_does,
    a_retried_job_runs_again_with_its_checkpoints,
    a_paused_queue_gives_out_no_job,
)
