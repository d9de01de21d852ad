"""Chains and batches nest, pass results on, and resume after one retry. The model test has the orders of events."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import reduce
from types import SimpleNamespace

import psycopg
import pytest

from queueworker import InvalidArguments, InvalidInput, InvalidSetting, QueueWorkerError, RunSuperseded, batch, chain
from queueworker.jobs.context import Job
from queueworker.storage.connections.database import Database
from queueworker.storage.workers import inputs, upkeep
from queueworker.storage.workers.results import Results, record
from tests.features.puppet import Puppet
from tests.support.waiting import wait_until

NAMES = dict.fromkeys(["read", "gather", "report", "split"])


@pytest.fixture
def jobs(load_app):
    return load_app("flowing")


@pytest.fixture
def worker(database):
    return Puppet(database, NAMES)


def counts(info):
    return info.total, info.succeeded, info.failed, info.cancelled


def running(jobs, claimed):
    return Job(claimed, SimpleNamespace(producer=jobs.app.producer))


def succeed(database, claimed, keep=3600):
    """Each job returns its id."""
    results = Results()
    for job in claimed:
        results.add_successes([job], [0], [0], [0])
        results.add_return_value((str(job.id), None))
    assert record(database, results, "puppet", keep) == 0


def prune_after(days, sql, database):
    sql.rows(
        f"""
        UPDATE queueworker.finished_job SET finished_at = finished_at - interval '{days * 24} h';
        UPDATE queueworker.batch
        SET finished_at = finished_at - interval '{days * 24} h', needed_at = needed_at - interval '{days * 24} h';
        UPDATE queueworker.expiry
        SET expires_at = expires_at - interval '{days * 24} h', cancelled_at = cancelled_at - interval '{days * 24} h'
        """
    )
    upkeep.prune(database)
    upkeep.prune(database)  # the steps after a job that has just gone
    return sql.states()


def test_results_flow_through_any_nesting_and_one_retry_finishes_it(jobs, control, sql, workers, ledger):
    read, double, gather = jobs.read.prepare, jobs.double.prepare(), jobs.gather.prepare()
    pages = batch([chain(read(-3), double), read(4), batch([]), batch([read(5)], on_success=gather)])
    steps = chain(
        read(1),
        batch([double, chain(batch([double]), gather), pages], on_failure=chain(read(9), double)),
        batch([gather], on_success=batch([chain(gather, gather)], on_finish=jobs.report.prepare())),
        chain(gather, gather),
    ).enqueue()
    split = batch([jobs.split.prepare(), read(7)], on_success=jobs.report.prepare()).enqueue()
    workers.start("flowing", concurrency=2, threads=2, keep_succeeded=0)
    sql.wait_for_all_to_end()
    [failed] = control.list(state="failed")

    ledger.write("mended", "")
    control.retry(failed.id)

    assert sql.wait_for_all_to_end().keys() <= {"succeeded"}
    page = {number: {"number": number} for number in range(8)}
    gathered = [page[2], [page[2]], [page[6], page[4], [], [page[5]]]]
    assert ledger.keys("report") == [
        f"8 {[None, page[7], page[1], page[1], page[1], page[4], [page[3]], []]}",
        f"2 {[[[gathered]]]}",
    ]
    assert counts(control.batch(split.id)) == (8, 8, 0, 0)
    assert counts(control.batch(steps[1].id)) == (3, 3, 0, 0)
    assert len(steps) == 5


def test_a_batch_that_was_cancelled_and_retried_runs_its_members_first(jobs, control, sql, worker):
    roles = {
        role: jobs.report.options(meta={"role": role}).prepare() for role in ("on_success", "on_failure", "on_finish")
    }
    batch_id = batch(map(jobs.read.prepare, range(4)), **roles).enqueue().id
    control.cancel(queue="default")
    control.retry(queue="default")

    first, *others = worker.claim()
    assert {job.name for job in others} == {"read"}
    worker.record(others, failed=[first])
    control.retry(batch_id=batch_id)  # before any worker has got to on_failure and on_finish

    [again] = worker.claim()
    worker.record([again])
    assert [job.meta["role"] for job in worker.claim()] == ["on_success", "on_finish"]
    info = control.batch(batch_id)
    assert (counts(info), info.cancelled_at, sql.job(first.id).batch_id) == ((4, 4, 0, 0), None, batch_id)


def test_a_step_that_is_retried_alone_waits_for_the_one_that_failed(jobs, control, sql, worker):
    charge, ship, thank = (step.id for step in chain(*map(jobs.read.prepare, range(3))).enqueue())
    sql.rows("UPDATE queueworker.job SET created_at = now() - interval '1 day'")
    worker.record(failed=worker.claim())

    assert control.retry(state="cancelled").changed == [ship, thank]
    assert (worker.claim(), sql.job(ship).held_for) == ([], "predecessor")
    control.cancel(thank)
    control.retry(charge)
    worker.record(worker.claim())
    worker.record(worker.claim())

    assert [sql.job(step).state for step in (charge, ship, thank)] == ["succeeded", "succeeded", "cancelled"]


def test_what_a_retry_or_a_reader_needs_is_kept_and_then_pruned(jobs, control, database, sql, worker):
    gather = jobs.gather.prepare()
    *_, last = chain(jobs.read.prepare(0), batch(map(jobs.read.prepare, range(3)), on_success=gather), gather).enqueue()
    succeed(database, worker.claim(), keep=0)
    good, bad = worker.claim(2)
    succeed(database, [good], keep=0)
    worker.record(failed=[bad])
    upkeep.sweep_batches(database)

    assert prune_after(30, sql, database) == {"succeeded": 2, "failed": 1, "cancelled": 3}
    control.retry(bad.id)
    for _ in range(2):
        succeed(database, worker.claim(), keep=0)
    worker.record(failed=worker.claim())
    assert prune_after(30, sql, database) == {"succeeded": 3, "failed": 1}
    control.retry(last.id)
    [reader] = worker.claim()
    assert len(list(running(jobs, reader).inputs(int))) == 3
    succeed(database, [reader], keep=0)
    assert (prune_after(30, sql, database), control.batches()) == ({}, [])

    chain(jobs.read.prepare(0), gather, batch([gather], on_finish=gather), gather).enqueue()
    worker.record(failed=(first := worker.claim()))
    assert prune_after(30, sql, database) == {"failed": 1, "cancelled": 4}
    control.delete(first[0].id)
    prune_after(30, sql, database)
    assert (prune_after(30, sql, database), control.batches()) == ({}, [])
    assert sql.rows("SELECT FROM queueworker.member_list UNION ALL SELECT FROM queueworker.expiry") == []


def test_a_large_change_goes_in_parts_and_results_come_in_pages(jobs, control, database, sql, worker, monkeypatch):
    size = 10_100  # more than one statement brings back or releases
    pages = batch([jobs.read.prepare(0)] * size, on_success=jobs.gather.prepare())
    first, members = chain(jobs.read.prepare(0), pages).enqueue()
    worker.record(failed=worker.claim())
    assert 1 < sql.states()["scheduled"] < size
    control.retry(first.id)
    worker.record(worker.claim())
    while upkeep.sweep_batches(database):
        pass
    while (claimed := worker.claim(5000, prefetch=True))[0].name == "read":
        succeed(database, claimed)
    assert counts(control.batch(members.id)) == (size, size, 0, 0)

    monkeypatch.setattr(inputs, "PAGE", 1500)
    results, ids = running(jobs, claimed[0]).inputs(int), range(first.id + 1, first.id + 1 + size)
    assert (len(results), results[-1], results[2999:3002], results) == (size, ids[-1], [*ids[2999:3002]], [*ids])
    with pytest.raises(InvalidInput, match=f"the result of job {ids[0]} does not fit"):
        running(jobs, claimed[0]).inputs(str)[0]
    control.delete(ids[5])
    with pytest.raises(InvalidInput, match="1 of the 10,100 members that succeeded have been deleted"):
        list(running(jobs, claimed[0]).inputs())


def test_a_result_that_could_not_be_stored_does_not_pass_as_none(jobs, job_queue):
    for before in jobs.unstorable.prepare(), batch([batch([jobs.unstorable.prepare()])]):
        chain(before, jobs.gather.prepare()).enqueue()
        with pytest.raises(InvalidInput, match="The return value cannot be stored"):
            job_queue.drain(jobs.app)


def test_only_the_run_that_has_a_member_can_add_to_its_batch(jobs, control, dsn, sql, worker):
    batch_id = batch([jobs.split.prepare()]).enqueue().id
    jobs.split.enqueue()
    member, loner = worker.claim()
    with pytest.raises(QueueWorkerError, match="is no member of a batch"):
        running(jobs, loner).add_members([jobs.read.prepare(1)])

    with psycopg.connect(dsn) as gate, ThreadPoolExecutor() as threads:
        gate.execute("LOCK queueworker.member_list IN SHARE MODE")  # after it has found its batch, before it commits
        adding = threads.submit(running(jobs, member).add_members, [jobs.read.prepare(1)])
        wait_until(lambda: "Lock" in [backend.wait_event_type for backend in sql.backends()])
        worker.record([member])
        gate.commit()
        with pytest.raises(RunSuperseded, match="cannot add members"):
            adding.result()

    assert (counts(control.batch(batch_id)), sql.states()) == ((1, 1, 0, 0), {"succeeded": 1, "running": 1})


def test_workers_and_people_at_once_neither_deadlock_nor_strand_a_job(jobs, control, dsn, sql):
    read = jobs.read.prepare(0)
    for _ in range(6):
        inner = batch([chain(read, read), read], on_finish=read)
        chain(read, batch([inner, chain(read, inner)], on_success=chain(read, read)), read).enqueue()
        chain(read, read, read).enqueue()
    total, failed_once = len(sql.jobs()), set()

    def work(_):
        with closing(Database(dsn, deadline=60)) as database:
            worker = Puppet(database, NAMES)
            while has_work(database):
                claimed = worker.claim(4)
                failing = [job for job in claimed if job.id % 3 == 0 and job.id not in failed_once]
                failed_once.update(job.id for job in failing)
                worker.record([job for job in claimed if job not in failing], failing)
                upkeep.sweep_batches(database)
                control.apply("retry", [job.id for job in failing])

    def has_work(database):
        return database.query("SELECT FROM queueworker.jobs WHERE state IN ('ready', 'running', 'failed') LIMIT 1")

    with ThreadPoolExecutor() as threads:
        list(threads.map(work, range(3)))

    assert sql.states() == {"succeeded": total}


def test_mistakes_in_nesting_are_refused_before_anything_is_enqueued(jobs, control, worker):
    read, only = jobs.read.prepare(0), jobs.app.job(name="only", unique=True)(lambda: None).prepare()
    deepest = reduce(lambda inner, _: batch([inner]), range(50), read)
    with pytest.raises(InvalidArguments, match="nest up to 50 deep"):
        batch([], on_finish=chain(deepest))
    with pytest.raises(InvalidSetting, match="only is unique or debounced, so it cannot be in a later step"):
        chain(read, batch([batch([only])]))
    with pytest.raises(InvalidArguments, match="nothing to enqueue"):
        chain(batch([]), batch([])).enqueue()

    chain(deepest, jobs.gather.prepare()).enqueue()
    [innermost] = worker.claim()
    with pytest.raises(InvalidArguments, match="with these members it is 51"):
        running(jobs, innermost).add_members([batch([read])])
    worker.record([innermost])
    assert str(running(jobs, worker.claim()[0]).inputs()[0]) == "[" * 49 + "None" + "]" * 49


@pytest.mark.parametrize("ended_by", ["a cancel", "a failure"])
def test_a_batch_that_is_a_completion_job_waits_for_the_new_ending_too(jobs, control, sql, worker, ended_by):
    report = jobs.report.prepare()
    tidy_up = batch([report, batch([chain(report, report)])], on_finish=report)
    batch([jobs.read.prepare(0)], on_failure=tidy_up, on_finish=tidy_up).enqueue()
    if ended_by == "a cancel":
        control.cancel(queue="default")
    else:
        worker.record(failed=worker.claim())
    control.retry(queue="default")

    [member] = worker.claim()
    worker.record([member])
    while claimed := worker.claim():
        worker.record(claimed)

    assert sql.states() == {"succeeded": 5}
    assert all(info.finished_at and info.succeeded == info.total for info in control.batches())


def test_a_large_cancel_reaches_the_completion_job_without_any_worker(jobs, control, sql):
    """A pool that has scaled to zero starts only for a job that is due."""
    read = jobs.read.prepare(0)
    batch([chain(read, batch([read] * 10_100))], on_failure=jobs.report.prepare()).enqueue()

    control.cancel(state="ready")

    assert sql.states() == {"cancelled": 10_101, "ready": 1}
