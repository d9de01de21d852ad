from contextlib import closing

import psycopg
import pytest

from queueworker.storage.connections.database import Database
from queueworker.storage.connections.notifications import Listener
from tests.support.pgbouncer import start_pgbouncer
from tests.support.waiting import wait_until

pytestmark = pytest.mark.system("pgbouncer")


@pytest.fixture
def bouncer(commands, tmp_path, empty_dsn):
    return start_pgbouncer(commands, tmp_path, empty_dsn, pool_size=2)


def test_eight_workers_migrate_and_work_through_a_pool_of_two(jobs, bouncer, workers, ledger, monkeypatch):
    monkeypatch.setenv("QUEUEWORKER_DSN", bouncer)
    pool = [workers.start("faults", dsn=bouncer) for _ in range(8)]
    for worker in pool:
        worker.wait_until_ready()

    # More jobs run at once than there are server connections, and no notification announces them.
    for key in range(8):
        jobs.long.enqueue(key)
    ledger.wait_for("start", count=8)
    jobs.app.enqueue_many(jobs.note.prepare(key) for key in range(8, 500))
    for key in range(8):
        ledger.open_gate(key)
    # Well past the fifth use, at which psycopg would prepare the statement on the caller's connection.
    with psycopg.connect(bouncer, autocommit=True) as first, psycopg.connect(bouncer, autocommit=True) as second:
        for key in range(500, 540):
            connection = (first, second)[key % 2]
            with connection.transaction():
                jobs.note.options(connection=connection).enqueue(key)
        with first.transaction(force_rollback=True):
            jobs.note.options(connection=first).enqueue("rolled back")

    ledger.wait_for("end", count=540)
    assert [worker.stop() for worker in pool] == [0] * 8
    with psycopg.connect(bouncer) as connection:
        states = connection.execute("SELECT state, count(*) FROM queueworker.jobs GROUP BY state").fetchall()
    assert states == [("succeeded", 540)]
    assert sorted(map(int, ledger.keys("start"))) == [*range(540)]
    assert [line for worker in pool for line in worker.output.splitlines() if '"info"' not in line.lower()] == []


def test_a_workers_notifications_never_reach_the_applications_connections(
    jobs, dsn, sql, workers, commands, tmp_path, monkeypatch
):
    bouncer = start_pgbouncer(commands, tmp_path, dsn, pool_size=1)
    monkeypatch.setenv("QUEUEWORKER_DSN", f"{bouncer}?pgbouncer=true")
    workers.start("faults", dsn=f"{bouncer}?pgbouncer=true").wait_until_ready()

    with psycopg.connect(bouncer, autocommit=True) as application:
        for key in range(20):
            jobs.note.enqueue(key)
            jobs.note.options(connection=application).enqueue(-key)

        assert sql.wait_for_all_to_end() == {"succeeded": 40}
        assert list(application.notifies(timeout=0)) == []
        assert application.execute("SELECT pg_listening_channels()").fetchall() == []


def test_notifications_pass_through_a_pooler_that_is_said_to_be_in_session_mode(dsn, sql, commands, tmp_path):
    bouncer = start_pgbouncer(commands, tmp_path, dsn, pool_size=1, mode="session")
    with closing(Database(f"{bouncer}?pool_mode=session")) as database:
        listener = Listener(database)
        listener.listen()

        sql.enqueue("job", queue="mail")

        [hint] = wait_until(lambda: listener.receive() or listener.take(), "a notification")
        assert hint.queue == "mail"
