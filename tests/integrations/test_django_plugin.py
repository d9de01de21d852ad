"""A Django project's jobs under the `job_queue` fixture."""

import asyncio

import pytest
from django.db import connection, transaction
from psycopg.conninfo import conninfo_to_dict

from queueworker.integrations.django import app
from queueworker.integrations.django.connections import DjangoReader
from queueworker.storage.people.browse import get_job
from tests.integrations.apps.project.jobs import backend_pid, backend_pid_async

pytestmark = pytest.mark.usefixtures("django_project")


@pytest.fixture(scope="session")
def queueworker_server(server):
    return server.dsn


def test_jobs_stay_out_of_the_database_in_the_settings(job_queue, sql):
    first = backend_pid.enqueue()
    asyncio.run(backend_pid_async.enqueue_async())

    assert sql.jobs() == []
    assert [run.outcome for run in job_queue.drain(app)] == ["succeeded", "succeeded"]
    assert get_job(DjangoReader(), first.id).state == "succeeded"


def test_jobs_roll_back_with_atomic_once_django_is_connected_to_the_tests_database(job_queue):
    connection.settings_dict["NAME"] = conninfo_to_dict(job_queue.dsn)["dbname"]

    with transaction.atomic():
        backend_pid.enqueue()
        transaction.set_rollback(True)
    kept = backend_pid.enqueue()

    assert [job.id for job in job_queue.enqueued(backend_pid)] == [kept.id]


def test_a_database_of_the_same_name_on_another_server_is_not_taken_for_the_tests(job_queue, monkeypatch):
    connection.settings_dict["NAME"] = conninfo_to_dict(job_queue.dsn)["dbname"]
    monkeypatch.setitem(connection.settings_dict, "HOST", "unused.invalid")

    job = backend_pid.enqueue()

    assert job_queue.assert_enqueued(backend_pid).id == job.id
