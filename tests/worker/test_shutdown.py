import signal

import pytest

from tests.support.waiting import wait_until


def test_an_idle_worker_stops_and_leaves_no_process(workers):
    worker = workers.start("basic", concurrency=3).wait_until_ready()

    assert worker.stop() == 0

    wait_until(lambda: not worker.family(), "its processes to end")
    assert "Traceback" not in worker.output


@pytest.mark.parametrize(
    ("send", "number"),
    [
        pytest.param("signal", signal.SIGTERM, id="kubelet"),
        pytest.param("signal_group", signal.SIGINT, id="Ctrl-C"),
        pytest.param("signal_group", signal.SIGTERM, id="process group"),
    ],
)
def test_a_stopping_worker_finishes_its_job_and_takes_no_other(basic, sql, workers, ledger, send, number):
    running = basic.wait_at_gate.enqueue("running").id
    worker = workers.start("basic", concurrency=2).wait_until_ready()
    ledger.wait_for("start", "running")

    getattr(worker, send)(number)
    wait_until(lambda: worker.status("/readyz") == 503, "the worker to begin stopping")
    late = basic.note.enqueue("late").id
    assert worker.status("/healthz") == worker.status("/metrics") == 200
    ledger.open_gate("running")

    assert worker.wait() == 0
    assert (sql.job(running).state, sql.job(late).state) == ("succeeded", "ready")
    assert ledger.keys("start") == ["running"]


def test_a_job_that_is_signalled_along_with_its_worker_goes_back_free(basic, sql, workers, ledger):
    job_id = basic.wait_at_gate.enqueue("long").id
    worker = workers.start("basic")
    ledger.wait_for("start", "long")

    worker.signal_all(signal.SIGTERM)

    assert worker.wait() == 0
    assert (sql.job(job_id).state, sql.job(job_id).attempts) == ("ready", 0)


def test_a_job_that_outlasts_the_shutdown_timeout_goes_back_free(basic, sql, workers, ledger):
    job_id = basic.wait_at_gate.enqueue("long").id
    worker = workers.start("basic", shutdown_timeout="1s")
    ledger.wait_for("start", "long")

    assert worker.stop() == 0

    assert (sql.job(job_id).state, sql.job(job_id).attempts) == ("ready", 0)
    ledger.open_gate("long")
    workers.drain("basic")
    assert (sql.job(job_id).state, sql.job(job_id).attempts) == ("succeeded", 1)
    assert len(ledger.entries("end", "long")) == 1


def test_stopping_in_a_flood_loses_and_repeats_nothing(basic, sql, workers, ledger):
    jobs = [basic.note.prepare(key) for key in range(2000)]
    jobs.insert(1000, basic.wait_at_gate.prepare("middle"))
    basic.app.enqueue_many(jobs)
    worker = workers.start("basic")
    ledger.wait_for("start", "middle")

    worker.signal(signal.SIGTERM)
    wait_until(lambda: worker.status("/readyz") == 503, "the worker to begin stopping")
    ledger.open_gate("middle")

    assert worker.wait() == 0
    assert sql.states().keys() == {"succeeded", "ready"}
    assert sql.states()["succeeded"] == len(ledger.keys("end"))
    workers.drain("basic")
    assert sorted(ledger.keys("start")) == sorted([*map(str, range(2000)), "middle"])


HANGS = "import os, time; os.mkdir(f'{os.environ[\"HERE\"]}/hangs-{os.getpid()}'); time.sleep(120)"


@pytest.mark.parametrize("where", ["in the app", "in a trial of its libraries"])
def test_an_import_that_hangs_ends_when_the_supervisor_is_killed(project, workers, where):
    # The library hangs when it is imported without the app, which is tried because the app is unsafe to fork.
    project.write("site-packages/slow.py", f"import sys\nif 'mine' not in sys.modules: {HANGS}")
    project.write_app(HANGS if where == "in the app" else "import slow, socket; kept = socket.socketpair()", "pass")
    worker = workers.start("mine:app", env=project.environment)
    wait_until(lambda: list(project.directory.glob("hangs-*")), "the import to hang")

    worker.signal(signal.SIGKILL)

    wait_until(lambda: not worker.family(), "its processes to end")
