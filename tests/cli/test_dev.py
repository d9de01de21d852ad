import re
import signal
from contextlib import closing

import psutil
import pytest

from tests.support.processes import is_alive
from tests.support.sql import Sql
from tests.support.waiting import wait_until


@pytest.fixture
def start_dev(commands, tmp_path):
    def start(app="tests.apps.basic:app", **options):
        dev = commands.start("dev", app, cwd=tmp_path, **options)
        dev.wait_for_output("is taking jobs")
        return dev, re.search(r"QUEUEWORKER_DSN=(\S+)", dev.output)[1]

    return start


def descendants(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


def test_it_runs_the_app_in_this_folder_and_keeps_its_data(start_dev, tmp_path):
    (tmp_path / "mine.py").write_text("import queueworker\napp = queueworker.App()\n@app.job\ndef hello(): pass\n")
    dev, dsn = start_dev("mine:app")
    with closing(Sql(dsn)) as sql:
        job_id = sql.enqueue("mine.hello")
        assert sql.wait_for_end(job_id).state == "succeeded"
    assert dev.stop() == 0

    start_dev("mine:app")

    with closing(Sql(dsn)) as sql:
        assert sql.job(job_id).state == "succeeded"
    assert (tmp_path / ".queueworker" / ".gitignore").read_text() == "*\n"


def test_ctrl_c_lets_the_running_job_finish_and_leaves_nothing_running(start_dev, ledger):
    dev, dsn = start_dev()
    with closing(Sql(dsn)) as sql:
        job_id = sql.enqueue("tests.apps.basic.wait_at_gate", {"key": "a"})
    ledger.wait_for("start", "a")
    started = descendants(dev)

    dev.signal_group(signal.SIGINT)
    dev.wait_for_output("stopping")
    ledger.open_gate("a")

    assert dev.wait() == 0
    wait_until(lambda: not any(map(is_alive, started)), "everything to end")
    _, dsn = start_dev()
    with closing(Sql(dsn)) as sql:
        assert sql.job(job_id).state == "succeeded"
    assert ledger.keys("start") == ["a"]


def test_killing_it_leaves_nothing_running(start_dev):
    dev, _ = start_dev()
    started = descendants(dev)

    dev.signal(signal.SIGKILL)

    wait_until(lambda: not any(map(is_alive, started)), "everything to end")


def test_jobs_enqueue_into_the_embedded_database_whatever_the_shell_names(start_dev, sql, ledger):
    _, dsn = start_dev(env={"QUEUEWORKER_DSN": sql.dsn})

    with closing(Sql(dsn)) as embedded:
        embedded.enqueue("tests.apps.basic.follow_up", {"key": "a"})

    ledger.wait_for("end", "a")
    assert sql.jobs() == []


def test_a_second_one_in_the_same_folder_is_told_why_it_cannot_start(start_dev, commands, tmp_path):
    first, _ = start_dev()

    second = commands.start("dev", "tests.apps.basic:app", cwd=tmp_path)

    assert second.wait() == 1
    assert re.fullmatch(r"Error: an embedded database is already running in .*\n", second.output)
    assert first.running


def test_a_restart_on_broken_code_keeps_the_database_and_goes_on_after_the_fix(start_dev, commands, tmp_path):
    source, good = tmp_path / "mine.py", "import queueworker\napp = queueworker.App()\n"
    source.write_text(good)
    dev, dsn = start_dev("mine:app")
    source.write_text(good + "def typo(\n")

    assert commands.start("workers", "restart", dsn=dsn, yes=True).wait() == 0
    dev.wait_for_output("Waiting for a fix")
    with closing(Sql(dsn)) as sql:
        job_id = sql.enqueue("mine.hello")
    source.write_text(good + "@app.job\ndef hello(): pass\n")

    wait_until(lambda: dev.output.count("is taking jobs") == 2, "the worker to be back")
    assert "SyntaxError" in dev.output
    with closing(Sql(dsn)) as sql:
        assert sql.wait_for_end(job_id).state == "succeeded"
