"""The plugin as a project meets it: loaded by its entry point, in a pytest process of its own."""

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import queueworker
from queueworker.embedded import EmbeddedPostgres
from queueworker.testing import JobQueue


def test_a_project_with_no_setup_gets_a_new_database_for_each_test(pytester: pytest.Pytester) -> None:
    pytester.makepyfile(
        """
        import pytest
        from queueworker import App

        app = App()

        @app.job
        def divide(by: int):
            return 1 / by

        @pytest.mark.parametrize("by", [1, 0])
        def test_divide(job_queue, by):
            assert divide.enqueue(by).id == 1
            job_queue.drain(app)
        """
    )

    result = pytester.runpytest_subprocess("-W", "error")

    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines([">*return 1 / by", "E*ZeroDivisionError*", "E*Raised by job #1, *.divide"])


def test_the_developers_database_is_left_alone_and_a_named_server_is_left_clean(
    pytester: pytest.Pytester, monkeypatch: pytest.MonkeyPatch, server: EmbeddedPostgres, dsn: str
) -> None:
    monkeypatch.setenv("QUEUEWORKER_DSN", dsn)
    monkeypatch.setenv("QUEUEWORKER_TEST_SERVER", make_conninfo(**conninfo_to_dict(dsn)))
    pytester.makepyfile(
        f"""
        import asyncio
        from queueworker import App

        from_environment, explicit = App(), App(dsn={dsn!r})
        control = explicit.control

        def nothing(): ...

        jobs = [app.job(nothing) for app in (from_environment, explicit)]
        jobs[1].enqueue()  # the developer's own job, which also opens a connection

        def test_with_the_fixture(job_queue):
            assert ":{server.port}/queueworker_test_" in job_queue.dsn
            for job in [*jobs, App(dsn={dsn!r}).job(nothing)]:
                job.enqueue()
                asyncio.run(job.enqueue_async())
            assert len(job_queue.drain(explicit)) == 6
            assert len(control.delete(name=jobs[0].name).changed) == 6

        def test_afterwards():
            assert from_environment.control.count() == control.count() == 1
        """
    )
    with psycopg.connect(dsn, autocommit=True) as connection:
        databases = set(connection.execute("SELECT datname FROM pg_database"))

        pytester.runpytest_subprocess().assert_outcomes(passed=2)

        assert connection.execute("SELECT id, state FROM queueworker.jobs").fetchall() == [(1, "ready")]
        assert set(connection.execute("SELECT datname FROM pg_database")) == databases


def test_a_run_that_uses_no_fixture_loads_next_to_nothing(pytester: pytest.Pytester) -> None:
    pytester.makepyfile(
        """
        import sys

        def test_unrelated():
            loaded = {name for name in sys.modules if name.startswith(("queueworker.", "psycopg", "msgspec"))}
            assert loaded == {"queueworker.errors", "queueworker.testing", "queueworker.testing.plugin"}
        """
    )

    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_every_public_name_loads_on_first_use() -> None:
    assert [getattr(queueworker, name).__name__ for name in queueworker.__all__] == queueworker.__all__


def test_an_override_holds_only_inside_its_block_also_within_another(job_queue: JobQueue, dsn: str) -> None:
    app = queueworker.App("postgresql://unused.invalid/shop")
    job = app.job(name="nothing")(lambda: None)

    with queueworker.override_database(dsn):
        job.enqueue()
        job.enqueue()
        assert app.control.count() == 2
    job.enqueue()

    assert app.control.count() == job_queue.control.count() == 1
