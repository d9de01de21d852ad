"""Checkpoints on Django's connection."""

from contextlib import closing, suppress

import pytest
from django.db import connection, transaction

from queueworker import App, InvalidCheckpoint, current_job
from queueworker.runtime.children.runners import Program
from queueworker.runtime.inline import InlineWorker


@pytest.mark.usefixtures("django_project")
def test_checkpoints_commit_and_roll_back_with_djangos_writes(dsn, sql):
    sql.rows("CREATE TABLE imported (n integer)")

    def write(result):
        connection.cursor().execute("INSERT INTO imported VALUES (1)")
        return result

    with closing(App(dsn)) as app:

        @app.job
        def work() -> None:
            job = current_job()
            with suppress(InvalidCheckpoint):
                job.step("undone", lambda: write(object()), connection=connection)
            job.step("kept", lambda: write(1), connection=connection)
            for value in ("committed", "rolled back"):
                with transaction.atomic():
                    job.save(write(value), connection=connection)
                    transaction.set_rollback(value == "rolled back")

        enqueued, worker = work.enqueue(), InlineWorker(Program(app), app.producer.pool)
        with worker.started():
            assert worker.run_next(["default"]).exception is None
        info = app.control.get(enqueued.id)

    assert (sql.value("SELECT count(*) FROM imported"), info.steps, info.saved) == (2, {"kept": 1}, "committed")
