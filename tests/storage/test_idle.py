"""What spares idle workers a claim must never hide a job from them."""

from contextlib import closing

import psycopg
import pytest

from queueworker.rules.asking import Hint, Peers
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.notifications import Listener
from queueworker.storage.workers import idle, registry
from queueworker.storage.workers.rescans import Rescans
from tests.features.puppet import Puppet

HINT = Hint("default", "1234")
ALL_CLEAR = HINT._replace(all_clear=True)


@pytest.fixture
def database(dsn):
    with closing(Database(dsn)) as database:
        yield database


def told_to_peers(database):
    """A session has its own notifications by the time its statement returns."""
    listener = Listener(database)
    listener.listen()
    listener.take()
    idle.tell_peers(database, HINT, Rescans())
    return listener.take()


@pytest.mark.parametrize(("left", "told"), [(0, [ALL_CLEAR]), (1, []), (2, []), (3, [Hint("default")])])
def test_peers_get_the_all_clear_for_no_job_and_are_all_called_for_three(database, sql, left, told):
    for _ in range(1 + left):
        sql.enqueue("job")
    sql.enqueue("job", queue="another")
    Puppet(database, {"job": None}).claim(1)

    assert told_to_peers(database) == told


def test_there_is_no_all_clear_while_a_producer_that_sent_no_hint_is_committing(database, dsn):
    with psycopg.connect(dsn) as first, psycopg.connect(dsn) as second:
        notified = [each.execute("SELECT queueworker.wake('default')").fetchone() for each in (first, second)]
        assert notified == [(True,), (False,)]
        first.commit()

        assert told_to_peers(database) == []

    assert told_to_peers(database) == [ALL_CLEAR]


def test_a_peek_sees_only_jobs_that_the_worker_could_claim(database, sql):
    def peek():
        return idle.Peeks().may_find_job(database, ["other", "default"], ["job"])

    sql.enqueue("unknown")
    sql.enqueue("job", queue="unserved")
    assert not peek()
    sql.enqueue("job")
    assert peek()
    sql.rows("INSERT INTO queueworker.paused_queue (queue) VALUES ('default')")
    assert not peek()
    sql.rows("DELETE FROM queueworker.paused_queue")
    Puppet(database, {"job": None}).claim()
    assert not peek()


def test_a_peek_sees_that_a_limit_may_have_room_for_a_parked_job(database, sql):
    sql.rows("INSERT INTO queueworker.limit_check (due_at, limit_key, queue) VALUES (now(), 'key', 'default')")

    assert idle.Peeks().may_find_job(database, ["default"], ["job"])


def test_peers_are_the_live_workers_that_take_the_same_jobs(database):
    *alike, stopping, gone = (Puppet(database, {"job": None}) for _ in range(5))
    Puppet(database, {"other job": None})
    Puppet(database, {"job": None}, queues=["other"])
    registry.renew(database, stopping.registration, stopping=True)
    gone.leave()

    seen = [registry.look_around(database, each.registration.id)[1] for each in alike]

    assert sorted(seen) == [Peers(3, 0), Peers(3, 1), Peers(3, 2)]
