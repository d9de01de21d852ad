"""What a person does to a pipeline that is stuck, and what comes of it."""

from types import SimpleNamespace

import pytest

from queueworker import App, InvalidInput, batch, chain
from queueworker.jobs.context import Job
from queueworker.storage.workers import upkeep
from queueworker.storage.workers.results import Results, record
from tests.features.puppet import Puppet


@pytest.fixture
def jobs(dsn):
    app = App(dsn)

    def nothing() -> None: ...

    yield SimpleNamespace(
        app=app,
        step=app.job(name="step")(nothing).prepare(),
        last=app.job(name="last")(nothing).prepare(),
        unique=app.job(name="unique", unique=True)(nothing),
    )
    app.close()


@pytest.fixture
def worker(database):
    return Puppet(database, dict.fromkeys(["step", "last", "unique"]))


def inputs_of(claimed, jobs):
    return list(Job(claimed, SimpleNamespace(producer=jobs.app.producer)).inputs())


def fail_one(worker):
    """Its batch, which allows no failure, cancels the other members."""
    [job] = worker.claim(1)
    worker.record(failed=[job])
    while upkeep.sweep_batches(worker.database):
        pass
    return job.id


def finish(worker, job, value=None, flaw=None):
    results = Results()
    results.add_successes([job], [0], [0], [0])
    results.add_return_value((value, flaw))
    assert record(worker.database, results, "puppet", 3600) == 0


def test_the_filter_for_a_batch_reaches_the_batches_nested_in_it(jobs, control, sql, worker):
    members = [batch([jobs.step, batch([jobs.step])]), batch([chain(jobs.step, jobs.step)])]
    outer = batch(members, on_success=batch([jobs.last])).enqueue().id
    other = batch([batch([jobs.step])]).enqueue().id
    assert len(control.cancel(batch_id=other).changed) == 1
    assert (
        len(control.list(batch_id=outer)) == control.count(batch_id=outer) == control.tally(batch_id=outer).count == 5
    )

    for stop in lambda: control.cancel(batch_id=outer), lambda: control.cancel_batch(outer), lambda: fail_one(worker):
        stop()
        assert worker.claim() == []
        assert len(control.retry(batch_id=outer).changed) == 5
    while claimed := worker.claim():
        worker.record(claimed)
    assert sql.states() == {"succeeded": 5, "cancelled": 1}


def test_a_step_that_is_run_out_of_turn_does_not_take_a_missing_result_for_no_inputs(jobs, control, worker):
    for between, complaint in ([], "has not succeeded"), ([batch([jobs.step])], "has not had its turn"):
        *_, last = chain(jobs.step, *between, jobs.last).enqueue()
        fail_one(worker)
        control.retry(last.id)
        control.run_now(last.id)
        [claimed] = worker.claim()
        with pytest.raises(InvalidInput, match=complaint):
            inputs_of(claimed, jobs)
        worker.record([claimed])


def test_a_batch_does_not_succeed_without_a_member_whose_unique_key_was_taken(jobs, control, worker):
    batch_id = batch([jobs.step, batch([jobs.unique.prepare()])], on_success=jobs.last).enqueue().id
    failed = fail_one(worker)
    [member] = control.list(batch_id=batch_id, name="unique")
    jobs.unique.enqueue()

    skipped = control.retry(failed).skipped
    assert list(skipped) == [member.id]
    assert "unique key" in skipped[member.id]
    worker.record(worker.claim())
    assert worker.claim() == []
    assert (control.batch(batch_id).total, control.batch(batch_id).cancelled) == (2, 1)

    assert control.retry(member.id).skipped == {}
    worker.record(worker.claim())
    assert [job.name for job in worker.claim()] == ["last"]


def test_a_job_whose_result_could_not_be_stored_runs_again_when_asked_for(jobs, control, worker):
    for before, expected in (jobs.step, [7]), (batch([batch([jobs.step])]), [[7]]):
        chain(before, jobs.last).enqueue()
        [first] = worker.claim()
        finish(worker, first, flaw="The return value cannot be stored: it is too long")
        [reader] = worker.claim()
        with pytest.raises(InvalidInput, match=f"`queueworker jobs retry {first.id} --state succeeded`"):
            inputs_of(reader, jobs)
        worker.record(failed=[reader])

        assert control.retry(first.id).changed == []
        assert control.retry(first.id, state="succeeded").changed == [first.id]
        control.retry(reader.id)
        [again] = worker.claim()
        finish(worker, again, "7")
        [reader] = worker.claim()
        assert inputs_of(reader, jobs) == expected
        worker.record([reader])
        assert control.retry(first.id, state="succeeded").skipped == {first.id: "its state is succeeded"}


def test_run_now_goes_on_without_a_failed_member_that_was_deleted(jobs, control, worker):
    _, last = chain(batch([jobs.step, jobs.step]), jobs.last).enqueue()
    control.delete(fail_one(worker))
    control.retry(state="cancelled")
    [member] = worker.claim()
    finish(worker, member, "7")

    control.retry(last.id)
    assert worker.claim() == []
    assert "run this one now" in control.explain(last.id).summary
    control.run_now(last.id)
    assert [inputs_of(job, jobs) for job in worker.claim()] == [[7]]
