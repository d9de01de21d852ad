"""A failover or a restore loses the latest commits while workers go on, and the database hands out ids again."""

from contextlib import closing

import pytest

from queueworker.control import Control
from tests.support.failovers import LaggingFailover, Restore
from tests.support.leases import DOOMED_LEASE, LEASE
from tests.support.waiting import wait_until

SEATS = {"plain": {"concurrency": 3}, "async": {"concurrency": 2, "async_concurrency": 5}}


@pytest.fixture
def loss(request, tmp_path):
    """A restore, which is the quicker of the two, unless the test asks for a standby."""
    fixture = request.getfixturevalue
    if getattr(request, "param", "dump") == "standby":
        loss = LaggingFailover(fixture("private_server"), tmp_path / "standby")
    else:
        loss = Restore(fixture("server"), fixture("dsn"), tmp_path / "dump")
    with closing(loss):
        yield loss


class Scene:
    def __init__(self, loss, workers, ledger):
        self._loss, self._workers, self._ledger = loss, workers, ledger
        self.kind = "plain"

    def start_worker(self, kind="plain", **flags):
        self.kind = kind
        return self._workers.start("gated", dsn=self._loss.address.dsn, **SEATS[kind] | flags).wait_until_ready()

    def start_job(self, key, ending="returns"):
        job_id = self._loss.sql.enqueue(self.kind, {"key": key, "ending": ending})
        self._ledger.wait_for("start", key)
        return job_id

    def run_a_quick_job(self):
        """A worker sends its results in order, so once this one is in, so are those of jobs that ended earlier."""
        job_id = self._loss.sql.enqueue(self.kind, {"key": "quick", "gated": False})
        assert self._loss.sql.wait_for_end(job_id).state == "succeeded"
        return job_id

    def let_end(self, key):
        self._ledger.open_gate(key)
        self._ledger.wait_for("end", key)

    def lose_a_running_job(self, ending="returns", behind=1):
        """Returns the id of the job "old", which is still running and which the next job will get."""
        self._loss.fall_behind()
        for _ in range(behind):
            self.run_a_quick_job()
        old = self.start_job("old", ending)
        self._loss.happen()
        # One claim for each job, before and after, so that a count of claims would repeat along with the id.
        while self.run_a_quick_job() < old - 1:
            pass
        return old


@pytest.fixture
def scene(loss, workers, ledger):
    return Scene(loss, workers, ledger)


def ending_of(sql, job_id):
    job = sql.wait_for_end(job_id)
    return job.state, job.result, job.error and job.error.partition("\n")[0], job.attempts, sql.outcomes(job_id)


OWN_ENDING = {
    "returns": ("succeeded", None, None, 1, []),
    "returns a value": ("succeeded", "new", None, 1, []),
    "raises": ("failed", None, "ValueError: new", 1, ["exception"]),
}


@pytest.mark.parametrize(
    ("loss", "kind", "old", "new"),
    [
        ("standby", "plain", "returns", "raises"),
        ("dump", "plain", "returns a value", "raises"),
        ("dump", "plain", "raises", "returns a value"),
        ("dump", "async", "returns a value", "raises"),
    ],
    indirect=["loss"],
)
def test_the_result_of_a_lost_job_is_not_given_to_the_new_job_with_its_id(loss, scene, kind, old, new):
    worker = scene.start_worker(kind)
    scene.run_a_quick_job()
    # A standby's sequences are up to 32 ahead of its rows, so ids repeat only if it has missed more jobs than that.
    job_id = scene.lose_a_running_job(old, behind=60 if isinstance(loss, LaggingFailover) else 1)
    assert scene.start_job("new", new) == job_id

    scene.let_end("old")
    wait_until(lambda: loss.sql.job(job_id).state != "running" or worker.metric("queueworker_refused_results_total"))
    assert loss.sql.job(job_id).state == "running"
    scene.let_end("new")

    assert ending_of(loss.sql, job_id) == OWN_ENDING[new]
    scene.run_a_quick_job()
    assert worker.stop() == 0


@pytest.mark.parametrize(
    ("order", "old", "new"),
    [
        (("old", "new"), "returns a value", "returns"),
        (("new", "old"), "returns a value", "returns a value"),
        (("old", "new"), "raises", "raises"),
    ],
)
def test_two_results_for_one_id_are_told_apart_within_one_commit(loss, scene, order, old, new):
    worker = scene.start_worker()
    job_id = scene.lose_a_running_job(old)
    assert scene.start_job("new", new) == job_id
    scene.start_job("ahead")

    # The first result is tried again and again, and the other two gather behind it.
    loss.address.cut(refuse_new=True)
    for count, key in enumerate(["ahead", *order], 3):  # two quick jobs have run
        scene.let_end(key)
        wait_until(lambda count=count: worker.metric("queueworker_runs_total") == count, f"the end of {key}")
    loss.address.restore()

    assert ending_of(loss.sql, job_id) == OWN_ENDING[new]
    scene.run_a_quick_job()
    assert worker.stop() == 0


def test_a_new_job_whose_id_is_still_in_use_on_the_only_loop_gets_its_own_result(loss, scene, ledger):
    worker = scene.start_worker("async", concurrency=1)
    job_id = scene.lose_a_running_job("returns a value")
    assert loss.sql.enqueue("async", {"key": "new", "ending": "raises"}) == job_id
    loss.sql.wait_for_state(job_id, "running")

    scene.let_end("old")
    ledger.open_gate("new")

    assert ending_of(loss.sql, job_id) == OWN_ENDING["raises"]
    assert len(ledger.entries("start", "new")) == 1
    scene.run_a_quick_job()
    assert worker.stop() == 0


@pytest.mark.parametrize("kind", SEATS)
def test_progress_and_a_cancellation_concern_the_new_job_and_not_the_lost_one_with_its_id(loss, scene, ledger, kind):
    worker = scene.start_worker(kind)
    job_id = scene.lose_a_running_job("returns a value")
    assert scene.start_job("new") == job_id
    wait_until(lambda: loss.sql.job(job_id).progress_note == "new", "the new job's progress")

    with closing(Control.connect(loss.sql.dsn)) as control:
        assert control.cancel(job_id).changed == [job_id]
    assert loss.sql.wait_for_end(job_id).state == "cancelled"
    ledger.open_gate("new")
    scene.let_end("old")
    scene.run_a_quick_job()

    job = loss.sql.job(job_id)
    assert (job.state, job.result, loss.sql.outcomes(job_id)) == ("cancelled", None, ["cancelled"])
    assert ledger.entries("end", "new") == []
    assert worker.stop() == 0


def test_the_end_of_a_lost_claim_leaves_another_workers_first_claim_open_to_rescue(loss, scene, ledger):
    """No job id repeats here. The two claims are each the first that their database has seen."""
    survivor = scene.start_worker(concurrency=1, lease=LEASE)
    loss.fall_behind()
    for _ in range(5):
        loss.sql.enqueue("plain", queue="unserved")
    old = scene.start_job("old")
    loss.happen()
    doomed = scene.start_worker(concurrency=1, lease=DOOMED_LEASE)
    new = scene.start_job("new")

    scene.let_end("old")
    assert max(new, scene.run_a_quick_job()) < old
    doomed.kill_all()
    ledger.open_gate("new")

    assert (loss.sql.wait_for_end(new).state, loss.sql.outcomes(new)) == ("succeeded", ["worker_lost"])
    assert survivor.stop() == 0


@pytest.mark.parametrize("lost", [["a"], ["a", "b", "c"]], ids=["some", "all"])
def test_jobs_whose_results_were_lost_run_again_although_their_claim_was_kept(loss, scene, ledger, lost):
    ids = {key: loss.sql.enqueue("async", {"key": key}) for key in "abc"}
    worker = scene.start_worker("async", concurrency=1, lease=LEASE)
    ledger.wait_for("start", count=3)
    assert len({job.started_at for job in loss.sql.jobs()}) == 1, "The jobs were meant to share a claim"
    loss.fall_behind()
    for key in lost:
        scene.let_end(key)
        loss.sql.wait_for_end(ids[key])

    loss.happen()
    for key in ids.keys() - lost:
        scene.let_end(key)

    assert loss.sql.wait_for_all_to_end() == {"succeeded": 3}
    assert sorted(ledger.keys("start")) == sorted([*ids, *lost])
    assert [job.attempts for job in loss.sql.jobs()] == [1, 1, 1]
    assert worker.stop() == 0


def test_a_worker_of_which_the_database_has_never_heard_registers_again_and_goes_on(loss, scene):
    loss.fall_behind()
    # It looks for jobs every second, and so does that well before its next renewal.
    worker = scene.start_worker(lease=4 * LEASE)
    loss.happen()

    job_id = loss.sql.enqueue("plain", {"key": "new", "gated": False})
    wait_until(lambda: not worker.running or loss.sql.job(job_id).state == "succeeded", "the job to succeed")
    assert worker.stop() == 0


def test_both_jobs_run_again_when_a_claim_is_lost_with_the_result_that_it_carried(loss, scene, ledger):
    worker = scene.start_worker(concurrency=1, lease=LEASE)
    scene.start_job("first")
    loss.sql.enqueue("plain", {"key": "second"})
    loss.fall_behind()
    scene.let_end("first")
    ledger.wait_for("start", "second")
    loss.sql.wait_for_end(1)

    loss.happen()
    scene.let_end("second")

    assert loss.sql.wait_for_all_to_end() == {"succeeded": 2}
    assert sorted(ledger.keys("start")) == ["first", "first", "second", "second"]
    assert [job.attempts for job in loss.sql.jobs()] == [1, 1]
    assert worker.stop() == 0
