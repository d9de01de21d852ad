from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import pytest

from queueworker.storage.connections.database import Database, Params, Row
from queueworker.storage.figures import stats
from queueworker.storage.figures.stats import QueueStats, queue_stats
from queueworker.storage.workers.claims import new_claim_id
from tests.support.sql import Sql


class MeteredDatabase(Database):
    """Notes how many rows and index entries its last transaction read."""

    rows_read = 0

    def query(self, sql: str, params: Params = None) -> list[Row]:
        if sql == "COMMIT":
            [(self.rows_read,)] = super().query(
                "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
                "WHERE relnamespace = 'queueworker'::regnamespace"
            )
        return super().query(sql, params)


@pytest.fixture
def database(dsn: str) -> Iterator[MeteredDatabase]:
    with closing(MeteredDatabase(dsn)) as database:
        yield database


def add(sql: Sql, count: int, queue: str, *, due_in: float = 0, scheduled: bool = False, priority: int = 0) -> None:
    sql.rows(
        """
        INSERT INTO queueworker.job (name, queue, priority, run_at, created_at, waits_for, args)
        SELECT 'job', %s, %s, now() + make_interval(secs => %s), now() - interval '1 day', %s, '{}'
        FROM generate_series(1, %s)
        """,
        *(queue, priority, due_in, "time" if scheduled else None, count),
    )


def add_finished(sql: Sql, count: int, queue: str, *, failure_reason: str | None) -> None:
    sql.rows(
        """
        INSERT INTO queueworker.finished_job (
            id, name, queue, args, priority, attempts, has_runs, run_at, created_at, finished_at, state, failure_reason
        )
        SELECT nextval('queueworker.job_id_seq'), 'job', %s, '{}', 0, 1, false, now(), now(), now(), %s, %s
        FROM generate_series(1, %s)
        """,
        *(queue, "failed" if failure_reason else "succeeded", failure_reason, count),
    )


def claim_oldest(sql: Sql, count: int, queue: str) -> None:
    sql.rows(
        """
        WITH claim AS (
            INSERT INTO queueworker.claim (id, claimed_at, worker_id, queue, job_ids, remaining)
            SELECT %s, now(), 'w', min(queue), array_agg(id), count(*)
            FROM (SELECT id, queue FROM queueworker.job WHERE queue = %s ORDER BY run_at LIMIT %s) AS oldest
            RETURNING id, job_ids
        )
        UPDATE queueworker.job SET claim_id = claim.id FROM claim WHERE job.id = ANY (claim.job_ids)
        """,
        *(new_claim_id(), queue, count),
    )


def test_each_job_counts_once_in_its_own_queue_and_state(sql: Sql, database: Database) -> None:
    add(sql, 7, "mail")
    claim_oldest(sql, 2, "mail")
    add(sql, 3, "mail", due_in=3600, scheduled=True)
    add_finished(sql, 4, "mail", failure_reason="exception")
    add_finished(sql, 9, "mail", failure_reason=None)
    add(sql, 11, "reports")

    found = queue_stats(database, ["mail", "empty"])

    assert replace(found.pop("mail"), oldest_wait=0) == QueueStats(waiting=5, scheduled=3, running=2, failed=4)
    assert found == {"empty": QueueStats()}


def test_a_scheduled_job_waits_once_it_is_due_even_with_no_worker_to_promote_it(sql: Sql, database: Database) -> None:
    add(sql, 1, "mail", due_in=-1000, scheduled=True)
    add(sql, 1, "later", due_in=1000, scheduled=True)

    found = queue_stats(database, ["mail", "later"])

    assert (found["mail"].waiting, found["mail"].scheduled) == (1, 0)
    assert found["mail"].oldest_wait == pytest.approx(1000, abs=60)
    assert found["later"] == QueueStats(scheduled=1)


def test_the_oldest_wait_is_found_at_any_priority_and_leaves_out_running_jobs(sql: Sql, database: Database) -> None:
    add(sql, 1, "mail", due_in=-9000)
    claim_oldest(sql, 1, "mail")
    for priority, waited in (5, 1000), (0, 3000), (-5, 2000):
        add(sql, 1, "mail", due_in=-waited, priority=priority)

    assert queue_stats(database, ["mail"])["mail"].oldest_wait == pytest.approx(3000, abs=60)


def test_a_backdated_job_has_waited_only_since_it_was_enqueued(sql: Sql, database: Database) -> None:
    sql.rows("SELECT queueworker.enqueue('job', run_at => '2001-01-01')")

    assert 0 < queue_stats(database, ["default"])["default"].oldest_wait < 60


def test_a_long_queue_is_estimated_from_a_fraction_of_it_and_its_short_neighbour_stays_exact(
    sql: Sql, database: MeteredDatabase, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(stats, "EXACT_UP_TO", 1000)
    sql.rows("ALTER TABLE queueworker.job SET (autovacuum_enabled = false); ANALYZE queueworker.job")
    add(sql, 100_000, "flood")
    add_finished(sql, 5000, "flood", failure_reason="timeout")
    add(sql, 10, "mail")
    claim_oldest(sql, 3, "mail")

    found = queue_stats(database, ["flood", "mail"], pages=200)

    assert found["flood"].waiting == pytest.approx(100_000, rel=0.2)
    assert found["flood"].failed == 5000
    assert (found["mail"].waiting, found["mail"].running) == (7, 3)
    assert 2000 < database.rows_read < 20_000
