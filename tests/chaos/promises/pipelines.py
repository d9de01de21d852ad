"""What follows a job: its result, its hook, the next step, a completion job, and the jobs that read its result."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from tests.chaos.history import Batch, History


def each_job_has_its_own_result(history: History) -> Iterator[str]:
    for job in history.jobs.values():
        own = {"value": [job.mark, job.key], "splitting": "split"}.get(job.name, job.mark if job.sleeps else None)
        if job.name != "echo" and job.result != (own if job.state == "succeeded" else None):
            yield f"has a result that is not its own: {job}"


def each_failure_has_one_hook(history: History) -> Iterator[str]:
    hooks = Counter(-job.mark for job in history.jobs.values() if job.name.endswith(":on_failure"))
    failures = Counter(
        job.id for job in history.jobs.values() if job.state == "failed" and not job.name.endswith(":on_failure")
    )
    for job in history.named("mended"):  # the load retries it, so it can have failed without being failed now
        outcomes = Counter(history.outcomes.get(job.id, []))
        certain = outcomes["exception"] + outcomes["crashed"]
        failures[job.id] = min(max(hooks[job.id], certain), certain + outcomes["worker_lost"] // 3)
    yield from (f"not one hook: job {job_id}" for job_id in (hooks - failures) | (failures - hooks))


def steps_run_in_turn(history: History) -> Iterator[str]:
    for job in history.jobs.values():
        if step := history.jobs.get(job.next_id):
            is_in_no_batch = "waiting" in (job.name, step.name)
            if is_in_no_batch and (job.state, step.state) == ("succeeded", "cancelled"):
                yield f"step {step.id} was cancelled although the one before had succeeded"
            # Before a failover it may have succeeded, and afterwards not.
            ran_unasked = job.state != "succeeded" and history.kept_runs(step)
            if ran_unasked or any(run.start < history.first_end(job) for run in history.runs(step)):
                yield f"step {step.id} ran out of turn"


def batches_complete_once_and_in_turn(history: History) -> Iterator[str]:
    sound = {(batch.id, history.jobs[batch.members[0]].mark) for batch in history.batches if _is_sound(batch, history)}
    # A round of the load has one such batch, which is committed together with its completion job.
    lost_rounds = history.rounds_that_lost("completion")
    for batch_id, mark in set(history.load.batches) - sound:
        if mark not in lost_rounds:
            yield f"batch {batch_id} is miscounted or was completed early"
    if len(history.named("completion")) != len(history.batches):
        yield "not one completion job for each batch"


def _is_sound(batch: Batch, history: History) -> bool:
    succeeded = [job for job_id in batch.members if (job := history.jobs[job_id]).state == "succeeded"]
    last_end = max(map(history.first_end, succeeded), default=0)
    in_turn = all(run.start > last_end for run in history.kept_runs(history.jobs[batch.completion]))
    return in_turn and (batch.total, batch.succeeded) == (len(batch.members), len(succeeded))


def a_retry_brings_back_a_nested_pipeline(history: History) -> Iterator[str]:
    for pipeline in history.pipelines:
        if not pipeline.has_a_cause and not (pipeline.succeeded and pipeline.is_counted):
            yield f"pipeline {pipeline.id} did not finish after its retry"
        first, *members, completion, last = (history.jobs[job_id] for job_id in pipeline.jobs)
        for earlier, later in pairwise([[first], members, [completion], [last]] if pipeline.succeeded else []):
            ended = max(map(history.first_end, earlier))
            if any(run.start < ended for run in history.kept_runs(*later)):
                yield f"pipeline {pipeline.id} ran out of turn"


def inputs_are_the_results_and_members_are_added_once(history: History) -> Iterator[str]:
    """The last step of each round's pipeline returns its inputs, which hold the results of all the other steps."""
    parts = history.named("value", "echo", "splitting")
    failed_rounds = {job.mark for job in parts if job.state == "failed" and job.in_pipeline}
    lost_rounds = history.rounds_that_lost("value")
    for job in history.named("echo"):
        if job.key and job.mark not in failed_rounds:
            one, two, three, *added = ([job.mark, key] for key in range(1, 7))
            if job.mark in lost_rounds:  # a failover may have lost an addition, and not the save after it
                added = [member for member in added if member in (job.result or [])]
            if job.result != [[[one]], [two, three], "split", *added]:
                yield f"got the wrong inputs: {job}"


ALL = (
    each_job_has_its_own_result,
    each_failure_has_one_hook,
    steps_run_in_turn,
    batches_complete_once_and_in_turn,
    a_retry_brings_back_a_nested_pipeline,
    inputs_are_the_results_and_members_are_added_once,
)
