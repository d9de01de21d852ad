"""The checker can fail. Each case is a sound history, and one change to it that the checker has to notice."""

import math

import pytest

from tests.apps.chaos import PAGES
from tests.chaos.checker import Checker
from tests.chaos.faults import Fault
from tests.chaos.history import Batch, History, Job, Pipeline
from tests.chaos.ledger import Note, Run, read_runs
from tests.chaos.load import Call, Load
from tests.chaos.losses import Loss

MARK = 1
INPUTS = [[[[MARK, 1]]], [[MARK, 2], [MARK, 3]], "split", [MARK, 4], [MARK, 5], [MARK, 6]]


class Story:
    """Builds a history of one round, whose first call took from 0 to 1."""

    def __init__(self):
        self.jobs, self.ledger, self.load, self.facts = {}, {}, Load(seed=0), {"outcomes": {}}
        self.call("enqueue", 0, 1)

    def job(self, name, *runs, mark=MARK, outcomes=(), **row):
        job = Job(len(self.jobs) + 1, mark, name, **row)
        self.jobs[job.id], self.ledger[job.id, mark] = job, list(runs)
        if outcomes:
            self.facts["outcomes"][job.id] = list(outcomes)
        return job.id

    def failed_job(self, name, reason, *runs, **row):
        job_id = self.job(name, *runs, state="failed", failure_reason=reason, **row)
        self.hook(job_id)
        return job_id

    def hook(self, job_id):
        self.job(":on_failure", run(90, 91), mark=-job_id)

    def call(self, kind, began, ended, **more):
        self.load.calls.append(Call(kind, MARK, began, ended, **more))

    def fault(self, kind, began, ended, worker="worker", **more):
        self.facts.setdefault("faults", []).append(Fault(kind, worker, began, ended, **more))

    def problems(self):
        return Checker(History(self.jobs, self.ledger, self.load, **self.facts)).problems()


def run(start, end=None, worker="worker", **notes):
    return Run(worker, "life", 7, start, end, tuple(Note(word, value, start) for word, value in notes.items()))


CASES = []


def noticed_as(problem):
    """The function tells its story as it should be, or with `wrong` as it must not be."""
    return lambda tell: CASES.append(pytest.param(tell, problem, id=tell.__name__))


@noticed_as("lost")
def a_job_is_gone_that_no_failover_took(story, wrong):
    story.load.committed.add((5, MARK))
    loss = Loss(behind_since=0, changed=set(), vanished={(6 if wrong else 5, MARK): "plain"}, held=set())
    story.fault("promote lagging", 2, 3, worker=None, loss=loss)


@noticed_as("lost")
def a_job_is_gone_and_another_has_its_id(story, wrong):
    story.load.committed.add((story.job("plain", run(1, 2), mark=MARK + 1 if wrong else MARK), MARK))


@noticed_as("succeeded without running to its end")
def a_run_that_was_cut_short_counts_as_a_success(story, wrong):
    story.job("plain", run(1, None if wrong else 2))


@noticed_as("failed through no fault of its own")
def a_job_is_blamed_for_the_death_of_another_process(story, wrong):
    story.failed_job("plain", "crashed", run(1), worker="worker")
    story.fault("kill process", 2, 2, pid=8 if wrong else 7)


@noticed_as("repeated")
def a_job_runs_again_although_its_worker_had_time_to_record_it(story, wrong):
    story.job("plain", run(1, 2), run(20, 21))
    story.fault("kill", *[9 if wrong else 2.01] * 2)


@noticed_as("repeated")
def a_job_runs_again_before_its_worker_is_killed(story, wrong):
    story.job("plain", run(1), run(10, 11))
    story.fault("kill", *[20 if wrong else 2] * 2)


@noticed_as("repeated")
def a_short_silence_repeats_a_job(story, wrong):
    story.job("plain", run(1, 2), run(10, 11))
    story.fault("hang", 1.5, 2.5 if wrong else 9)


@noticed_as("repeated")
def an_outage_of_the_database_repeats_a_job(story, wrong):
    story.job("plain" if wrong else "limited", run(1), run(10, 11))
    story.fault("crash", 2, 9, worker=None)


@noticed_as("repeated")
def a_job_starts_again_long_after_its_worker_has_thawed(story, wrong):
    story.job("plain", run(7, 8, worker="another"), run(20 if wrong else 9.1, 21))
    story.fault("freeze", 1, 9)


@noticed_as("repeated")
def a_job_dies_with_a_process_that_it_did_not_share(story, wrong):
    story.job("plain", run(1), run(10, 11))
    story.failed_job("crashing", "crashed", run(2))
    story.facts["threaded"] = set() if wrong else {"worker"}


@noticed_as("repeated")
def a_crash_repeats_a_neighbour_that_had_finished(story, wrong):
    story.job("plain", run(1, 2), run(10, 11))
    story.failed_job("crashing", "crashed", run(3 if wrong else 2.001))
    story.facts["threaded"] = {"worker"}


@noticed_as("repeated")
def an_at_most_once_job_is_rescued(story, wrong):
    story.job("once" if wrong else "plain", run(1), run(10, 11))
    story.fault("kill", 2, 2)


@noticed_as("ran twice at once")
def a_job_outlives_its_worker(story, wrong):
    story.job("plain", run(1, 12), run(10, 11, worker="another"))
    story.fault("kill supervisor" if wrong else "hang", 2, 9)


@noticed_as("ran at once")
def two_jobs_of_one_key_overlap_long_after_a_freeze(story, wrong):
    story.job("continued", run(20, 30), unique_key="one")
    story.job("continued", run(28, 29, worker="another"), unique_key="one")
    story.fault("freeze", *((1, 9) if wrong else (21, 29)))


@noticed_as("a duplicate became a job")
def a_key_is_free_while_its_job_waits(story, wrong):
    story.job("unique", run(2, 3), key=1)
    story.job("unique", run(4, 5), key=1 if wrong else 2)


@noticed_as("outlived its delete")
def a_deleted_job_starts(story, wrong):
    story.ledger[5, MARK] = [run(4 if wrong else 1, 5)]
    story.call("delete", 2, 3, ids=[5])


@noticed_as("concurrency limit broken")
def a_key_has_too_many_runs(story, wrong):
    story.job("one_per_key", run(1, 3), key=1)
    story.job("one_per_key", run(2, 4), key=1 if wrong else 2)


@noticed_as("concurrency limit broken")
def a_group_has_too_many_runs(story, wrong):
    story.job("limited", run(1, 3))
    story.job("limited", run(1, 3))
    story.job("limited_async", run(2 if wrong else 3.1, 4))


@noticed_as("rate limit broken")
def each_name_of_a_group_has_the_rate_to_itself(story, wrong):
    for n in range(50):
        story.job("rated", run(1 + n / 5, 30))
        story.job("rated_too", run((1 if wrong else 11) + n / 5, 30))


@noticed_as("unfair")
def a_newcomer_waits_for_the_crowd(story, wrong):
    for n in range(12):
        story.job("fair", run(1 + n, 20))
    story.job("fair", run(13 if wrong else 1.5, 20), key=MARK)


@noticed_as("started early")
def a_delay_is_ignored(story, wrong):
    story.job("delayed", run(0.4 if wrong else 0.6, 1), key=500)


@noticed_as("started after it had expired")
def the_expiry_of_a_call_is_ignored(story, wrong):
    story.job("expiring_call", run(9 if wrong else 1, 10))


@noticed_as("cancelled for no reason")
def a_call_does_not_lengthen_the_expiry(story, wrong):
    story.job("lasting_call" if wrong else "perishable", state="cancelled")


@noticed_as("debounced calls were not merged")
def a_debounced_job_runs_with_old_arguments(story, wrong):
    story.job("debounced", run(1, 2, version=1 if wrong else 2))


@noticed_as("a debounced call was lost")
def a_call_during_a_debounced_run_gives_no_other(story, wrong):
    story.job("debounced", run(1, 3, version=2))
    story.call("debounce", 2, 2.1, key=3)
    if not wrong:
        story.job("debounced", run(4, 5, version=3))


@noticed_as("retried in spite of retry_on")
def an_exception_outside_retry_on_is_retried(story, wrong):
    story.failed_job("raising", "exception", run(1), attempts=2 if wrong else 1)


@noticed_as("did not get its tries")
def an_exception_in_retry_on_is_not_retried(story, wrong):
    story.failed_job("flaky", "exception", run(1), key=2, attempts=1 if wrong else 2)


@noticed_as("did not get its tries")
def the_tries_of_a_call_are_ignored(story, wrong):
    story.job("flaky", run(1), run(2), run(3, 4), key=2 if wrong else 0, attempts=3)


@noticed_as("did not get its meta")
def a_retry_lacks_the_meta(story, wrong):
    story.job("flaky", run(1, meta=MARK), run(2, 3, meta=-1 if wrong else MARK), attempts=3)


@noticed_as("was not stopped")
def the_timeout_of_a_call_is_ignored(story, wrong):
    if wrong:
        story.job("tidy", run(1, 31))


@noticed_as("killed within its grace")
def the_grace_is_cut_short(story, wrong):
    story.failed_job("tidy", "timeout", run(1, tidying=0) if wrong else run(1, tidying=0, tidied=0))


@noticed_as("killed within its grace")
def the_grace_is_cut_short_by_a_fault_on_another_worker(story, wrong):
    story.failed_job("tidy", "timeout", run(1, tidying=0))
    story.fault("kill", 1.2, 1.2, worker="another" if wrong else "worker")


@noticed_as("its writes and its checkpoints disagree")
def a_write_commits_without_its_checkpoint(story, wrong):
    job_id = story.job("resuming", run(1, 2))
    story.facts["checkpoints"] = {(job_id, "draw"): 10, (job_id, ""): PAGES, (job_id, "last page"): 99}
    for key in [*range(10, 11 + PAGES), *([10 + PAGES] if wrong else [])]:
        story.job("page", run(3, 4), key=key)


@noticed_as("a finished step ran again")
def a_step_is_forgotten(story, wrong):
    story.job("stepping", run(1, drew=5), run(2, 3, drew=6 if wrong else 5))


@noticed_as("resumed before its last save")
def a_save_is_forgotten(story, wrong):
    story.job("stepping", run(1, saved=2), run(2, 3, resumed=1 if wrong else 2))


@noticed_as("resumed before its last save")
def a_save_is_forgotten_long_before_a_failover(story, wrong):
    story.job("stepping", run(1, saved=2), run(20, 21, resumed=1))
    loss = Loss(behind_since=10 if wrong else 0.5, changed=set(), vanished={}, held=set())
    story.fault("promote lagging", 11, 12, worker=None, loss=loss)


@noticed_as("ran on after its cancel")
def a_cancel_does_not_stop_a_run(story, wrong):
    job_id = story.job("unwanted", run(1, 9 if wrong else None), state="cancelled")
    story.call("cancel", 1.5, 2, ids=[job_id])


@noticed_as("ran on after its cancel")
def a_cancelled_job_starts(story, wrong):
    job_id = story.job("unwanted", run(10), state="cancelled")
    story.call("cancel", 1.5, 2 if wrong else math.inf, ids=[job_id])


@noticed_as("still waits after run_now")
def run_now_does_nothing(story, wrong):
    story.job("hurried", state="scheduled")
    story.call("run_now", 2, 3 if wrong else math.inf)


@noticed_as("started before run_now")
def a_job_starts_unasked(story, wrong):
    story.job("hurried", run(1 if wrong else 2.5, 4))
    story.call("run_now", 2, 3)


@noticed_as("did not run after its retry")
def a_retry_does_nothing(story, wrong):
    job_id = story.failed_job("mended", "exception", run(1), outcomes=["exception"])
    story.call("retry", 2, 3, ids=[job_id] if wrong else [])


@noticed_as("lost its checkpoint in a retry")
def a_retry_starts_from_the_beginning(story, wrong):
    outcomes = ["exception", "exception" if wrong else "crashed"]
    job_id = story.job("mended", run(1), run(4), run(6, 7), outcomes=outcomes)
    story.call("retry", 2, 3, ids=[job_id])
    for _ in outcomes:
        story.hook(job_id)


@noticed_as("not one hook")
def a_retried_job_has_two_hooks_for_one_failure(story, wrong):
    job_id = story.job("mended", run(1), run(4, 5), outcomes=["exception"])
    for _ in range(2 if wrong else 1):
        story.hook(job_id)


@noticed_as("claimed from a paused queue")
def a_pause_is_ignored(story, wrong):
    story.call("pause", 1, 2)
    story.call("resume", 5, 6)
    story.job("waiting", run(3, 4), queue="io", created_at=2.1 if wrong else 1.9, claimed_at=2.9)


@noticed_as("too many ticks")
def two_workers_both_tick(story, wrong):
    for time in [2, 4, 6, 8, 10] * (2 if wrong else 1):
        story.job("beat", state="ready", created_at=time)


@noticed_as("has stopped")
def a_schedule_stops(story, wrong):
    story.call("set schedule", 10, 11)
    for key in range(4):
        story.job("tick", state="ready", key=key, created_at=12)
    story.job("beat", state="ready", created_at=8 if wrong else 12)


@noticed_as("ticked after its removal")
def a_removed_schedule_stays(story, wrong):
    story.call("remove schedule", 2, 3, key=101)
    story.job("tick", state="ready", key=101, created_at=4 if wrong else 2.5)


@noticed_as("a result that is not its own")
def two_results_are_swapped(story, wrong):
    story.job("value", run(1, 2), key=1, result=[MARK, 2 if wrong else 1])
    story.job("value", run(1, 2), key=2, result=[MARK, 1 if wrong else 2])


@noticed_as("ran out of turn")
def a_step_starts_early(story, wrong):
    story.job("plain", run(1, 3), next_id=2)
    story.job("waiting", run(2 if wrong else 4, 5))


@noticed_as("cancelled although the one before had succeeded")
def a_step_is_dropped(story, wrong):
    story.job("plain", run(1, 3), next_id=2)
    story.job("waiting", run(4, 5), state="cancelled" if wrong else "succeeded", in_pipeline=True)


@noticed_as("completed early")
def a_completion_job_starts_early(story, wrong):
    member, completion = story.job("plain", run(1, 3)), story.job("completion", run(2 if wrong else 4, 5))
    story.facts["batches"] = [Batch(9, total=1, succeeded=1, completion=completion, members=[member])]
    story.load.batches.append((9, MARK))


@noticed_as("ran out of turn")
def the_step_after_a_nested_batch_does_not_wait_for_its_completion(story, wrong):
    ids = [story.job("plain", run(start, start + 1)) for start in (1, 3, 5, 5.5 if wrong else 7)]
    story.facts["pipelines"] = [Pipeline(9, ids, succeeded=True)]


@noticed_as("got the wrong inputs")
def a_member_is_added_twice(story, wrong):
    story.job("echo", run(1, 2), key=1, result=[*INPUTS, INPUTS[-1]] if wrong else INPUTS)


@noticed_as("got the wrong inputs")
def inputs_come_in_another_order(story, wrong):
    story.job("echo", run(1, 2), key=1, result=INPUTS[::-1] if wrong else INPUTS)


@pytest.mark.parametrize(("tell", "problem"), CASES)
def test_the_checker_notices_when(tell, problem):
    sound, doctored = Story(), Story()
    tell(sound, wrong=False)
    tell(doctored, wrong=True)

    assert sound.problems() == []
    assert doctored.problems()
    assert all(problem in found for found in doctored.problems())


def test_two_runs_of_a_job_in_one_process_are_told_apart():
    lines = ["start 5 1 w life 7 0 0 1.0", "start 5 1 w life 7 1 0 2.0", "saved 5 1 w life 7 0 3 2.5"]
    first, second = read_runs([*lines, "end 5 1 w life 7 0 0 3.0"])[5, 1]

    assert (first.end, first.notes) == (3.0, (Note("saved", 3, 2.5),))
    assert (second.end, second.notes) == (None, ())
