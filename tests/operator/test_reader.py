"""From a real database's rows to a pool's figures."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace

import pytest

from queueworker.rules.job import Policy
from queueworker.storage.connections.database import Database
from queueworker.storage.figures import demand
from queueworker.storage.figures.demand import PoolReport, Repertoire, Workload, workloads
from queueworker.storage.workers.registry import Registration, Vitals, deregister, register, renew
from queueworker_operator.databases.reader import Reader, Subscription, busy_pods
from queueworker_operator.databases.shared import Databases, SharedDatabase
from queueworker_operator.pool import PoolKey, Problem
from queueworker_operator.readings import Figures, Reading
from queueworker_operator.rules.need import Scaling
from queueworker_operator.rules.target import Target
from tests.storage.test_stats import MeteredDatabase, add, add_finished, claim_oldest
from tests.support.proxy import Proxy
from tests.support.sql import Sql
from tests.support.waiting import DEADLINE

SCALING = Scaling(min_replicas=0, max_replicas=10, seats=1)
MAIL = Subscription(PoolKey("shop", "mail"), ("mail",), print, SCALING)


@pytest.fixture
def database(dsn: str) -> Iterator[MeteredDatabase]:
    with closing(MeteredDatabase(dsn)) as database:
        yield database


def read(database: Database) -> Figures:
    return Reader("db").read_all(database, [MAIL])[MAIL]


def start_worker(database: Database, *, lease: float = 600, knows: str = "job", id: str = "w") -> Registration:
    """By default, the one that `claim_oldest` claims for, and that knows the jobs of `add`."""
    unimportant = {"name": "pod", "concurrency": 1, "memory_limit": None, "pod_uid": "uid"}
    policies = {knows: Policy()}
    worker = Registration(id=id, pool="shop/mail", queues=["mail"], lease=lease, policies=policies, **unimportant)
    register(database, worker)
    return worker


def a_ready_job(sql: Sql, _: Database) -> None:
    add(sql, 1, "mail")


def a_delayed_job_that_is_due(sql: Sql, _: Database) -> None:
    add(sql, 1, "mail", due_in=-1, scheduled=True)


def a_due_schedule(sql: Sql, _: Database) -> None:
    sql.rows("INSERT INTO queueworker.schedule (name, queue, next_run_at) VALUES ('tick', 'mail', now())")


def a_job_of_a_worker_without_a_row(sql: Sql, _: Database) -> None:
    add(sql, 1, "mail")
    claim_oldest(sql, 1, "mail")


def a_job_of_a_dead_worker(sql: Sql, database: Database) -> None:
    start_worker(database, lease=-1)
    a_job_of_a_worker_without_a_row(sql, database)


@pytest.mark.parametrize(
    "arrange",
    [a_ready_job, a_delayed_job_that_is_due, a_due_schedule, a_job_of_a_dead_worker, a_job_of_a_worker_without_a_row],
)
def test_the_probe_finds_due_work_unless_its_queue_is_paused(
    arrange: Callable[[Sql, Database], None], sql: Sql, database: Database
) -> None:
    reader = Reader("db")
    assert reader.read_all(database, [MAIL])[MAIL].needed_pods == 0

    arrange(sql, database)
    assert reader.read_due(database)[MAIL].needed_pods == 1

    sql.rows("INSERT INTO queueworker.paused_queue VALUES ('mail')")
    assert reader.read_due(database) == {}
    assert (read(database).needed_pods, read(database).queues["mail"].paused) == (0, True)


def test_the_future_and_other_queues_wake_nothing_and_cost_the_probe_little(
    sql: Sql, database: MeteredDatabase
) -> None:
    sql.rows("ANALYZE queueworker.job")
    add(sql, 5000, "mail", due_in=3600, scheduled=True)
    add(sql, 5000, "other")
    sql.rows("INSERT INTO queueworker.schedule (name, queue, next_run_at) VALUES ('tick', 'mail', 'infinity')")
    reader = Reader("db")
    assert reader.read_all(database, [MAIL])[MAIL].needed_pods == 0
    database.close()  # a connection's counters add up

    assert reader.read_due(database) == {}
    assert database.rows_read < 20


def test_a_running_job_keeps_its_pod_even_on_a_paused_queue(sql: Sql, database: Database) -> None:
    start_worker(database)
    add(sql, 9, "mail")
    claim_oldest(sql, 1, "mail")
    sql.rows("INSERT INTO queueworker.paused_queue VALUES ('mail')")

    found = read(database)

    assert (found.needed_pods, busy_pods(database, MAIL.pool), found.coverage.workers) == (1, {"uid": 1}, {"mail": 1})


def test_a_job_that_is_claimed_during_a_reading_counts_once(
    sql: Sql, database: Database, monkeypatch: pytest.MonkeyPatch
) -> None:
    def claim_first(database: Database) -> list[Workload]:
        claim_oldest(sql, 1, "mail")
        seen.extend(workloads(database))
        return seen

    seen: list[Workload] = []
    start_worker(database)
    add(sql, 1, "mail")
    monkeypatch.setattr(demand, "workloads", claim_first)

    found = read(database)

    assert (found.queues["mail"].waiting, seen) == (1, [])


def test_run_times_and_memory_are_known_hours_after_the_last_pod(sql: Sql, database: Database) -> None:
    sql.rows("INSERT INTO queueworker.activity VALUES (now() - interval '9 hours', 3, 1, 30, 0, 7000, 'mail')")
    add(sql, 10, "mail")

    assert (read(database).needed_pods, read(database).peak_memory) == (5, 7000)

    renew(database, start_worker(database), Vitals(memory_used=9000))
    assert read(database).peak_memory == 9000


def test_a_crashed_workers_queues_do_not_replace_those_of_a_newer_app(sql: Sql, database: Database) -> None:
    start_worker(database, lease=-1)
    add(sql, 1, "new")
    subscription = Subscription(MAIL.pool, (), print, SCALING, last_queues=("new",))

    found = Reader("db").read_all(database, [subscription])[subscription]

    assert (list(found.queues), found.needed_pods) == (["new"], 1)


def test_an_apps_queues_are_remembered_until_the_spec_changes(database: Database) -> None:
    reader = Reader("db")

    def queues(generation: int, last_queues: tuple[str, ...] = ()) -> list[str]:
        subscription = Subscription(MAIL.pool, (), print, SCALING, generation, last_queues)
        return list(reader.read_all(database, [subscription])[subscription].queues)

    assert queues(1, last_queues=("old",)) == ["old"]
    start_worker(database)
    assert queues(1) == ["mail"]
    deregister(database, "w")
    assert queues(1) == ["mail"]
    assert queues(2) == []


def add_unknown(sql: Sql, count: int) -> None:
    sql.rows(
        """
        INSERT INTO queueworker.job (name, queue, priority, run_at, created_at, args)
        SELECT 'new', 'mail', 0, now() - interval '1 hour', now() - interval '1 hour', '{}'
        FROM generate_series(1, %s)
        """,
        count,
    )


@pytest.mark.parametrize("unknown", [500, 5000])
@pytest.mark.parametrize("priority", [-1, 0, 1])
def test_unknown_jobs_keep_one_pod_and_hide_no_known_ones(
    unknown: int, priority: int, sql: Sql, database: Database
) -> None:
    start_worker(database)
    add_unknown(sql, unknown)
    assert (read(database).needed_pods, read(database).unknown_jobs) == (1, unknown)

    add(sql, 59, "mail", priority=priority)
    assert (read(database).needed_pods, read(database).unknown_jobs) == (4, unknown)


def test_an_old_unknown_job_does_not_make_known_ones_overdue(sql: Sql, database: Database) -> None:
    start_worker(database)
    add_unknown(sql, 1)
    add(sql, 1, "mail", due_in=-60)

    [known] = demand.known_jobs(database, demand.pool_reports(database, ["shop/mail"])).values()

    assert known.jobs == 1
    assert 60 <= known.oldest_wait < 3600


def test_a_few_known_jobs_between_unknown_ones_are_counted_exactly(
    sql: Sql, database: Database, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(demand, "SAMPLE_PAGES", 3)
    add_unknown(sql, 3100)
    sql.rows("UPDATE queueworker.job SET name = 'job' WHERE id BETWEEN 1501 AND 1600")

    [known] = demand.known_jobs(database, {"pool": Repertoire(("mail",), frozenset({"job"}))}).values()

    assert known.jobs == 100


def test_one_unknown_job_does_not_hide_the_known_ones_that_no_worker_has_promoted(sql: Sql, database: Database) -> None:
    start_worker(database)
    add(sql, 59, "mail")
    sql.rows("UPDATE queueworker.job SET waits_for = 'time'")
    add_unknown(sql, 1)

    assert (read(database).needed_pods, read(database).unknown_jobs) == (4, 1)


def test_known_jobs_amid_a_flood_of_unknown_ones_are_estimated_without_reading_it(
    sql: Sql, database: MeteredDatabase, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(demand, "SAMPLE_PAGES", 300)
    monkeypatch.setattr(demand, "NAMES_READ", (1000,))
    sql.rows("ANALYZE queueworker.job")
    add_unknown(sql, 100_000)
    sql.rows("UPDATE queueworker.job SET name = 'job' WHERE id %% 10 = %s", 0)

    [known] = demand.known_jobs(database, {"pool": Repertoire(("mail",), frozenset({"job"}))}).values()

    assert known.jobs == pytest.approx(10_000, rel=0.25)
    assert database.rows_read < 25_000


def test_a_pool_at_zero_wakes_for_an_unknown_name_and_grows_once_its_newest_worker_knows_it(
    sql: Sql, database: Database
) -> None:
    reader = Reader("db")
    start_worker(database)
    reader.read_all(database, [MAIL])
    deregister(database, "w")
    assert reader.read_all(database, [MAIL])[MAIL].needed_pods == 0

    add_unknown(sql, 59)
    assert reader.read_due(database)[MAIL].needed_pods == 1

    start_worker(database)
    start_worker(database, id="newer", knows="new")
    assert reader.read_all(database, [MAIL])[MAIL].needed_pods == 4


def test_a_new_spec_may_know_any_name_until_its_worker_has_told(sql: Sql, database: Database) -> None:
    reader, changed = Reader("db"), replace(MAIL, generation=2)
    start_worker(database)
    add_unknown(sql, 59)
    assert reader.read_all(database, [MAIL])[MAIL].needed_pods == 1
    deregister(database, "w")

    assert reader.read_all(database, [changed])[changed].needed_pods == 4


def test_a_pool_has_the_repertoire_of_its_newest_worker(database: Database) -> None:
    start_worker(database, id="a", knows="old")
    newest = replace(start_worker(database, id="b"), id="c", queues=["mail", "new"])
    register(database, newest)
    register(database, replace(newest, id="d", pool=None))

    assert demand.pool_reports(database, ["shop/mail"]) == {
        "shop/mail": PoolReport(("mail", "new"), frozenset({"job"}))
    }


def test_the_last_oom_is_found_behind_later_failures(sql: Sql, database: Database) -> None:
    for reason in "oom_killed", "oom_killed", "timeout":
        add_finished(sql, 1, "mail", failure_reason=reason)

    assert read(database).last_oom.job_id == 2


def test_an_open_snapshot_and_the_connections_show(sql: Sql, database: Database) -> None:
    sql.rows("BEGIN ISOLATION LEVEL REPEATABLE READ")
    sql.rows("SELECT pg_sleep(0.05)")
    server = read(database).server
    sql.rows("COMMIT")

    assert server.oldest_snapshot >= 0.05
    assert read(database).server.oldest_snapshot == 0
    assert 1 < server.connections < server.max_connections


def test_a_subscriber_hears_of_due_work_between_polls_and_of_an_outage_and_its_end(
    sql: Sql, proxy: Proxy, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("queueworker_operator.databases.shared.POLL_INTERVAL", 3600)
    monkeypatch.setattr("queueworker_operator.databases.shared.PROBE_INTERVAL", 0.01)
    monkeypatch.setattr("queueworker_operator.databases.shared.TenantDatabase", lambda target: Database(target.dsn))

    async def scenario() -> None:
        readings = asyncio.Queue[Reading]()
        shared = Databases()
        shared.subscribe(Target(proxy.dsn), Subscription(MAIL.pool, MAIL.queues, readings.put_nowait, SCALING))
        assert (await readings.get()).needed_pods == 0

        add(sql, 1, "mail")
        assert (await readings.get()).needed_pods == 1

        monkeypatch.setattr("queueworker_operator.databases.shared.POLL_INTERVAL", 0.01)
        proxy.cut(refuse_new=True)
        while not isinstance(reading := await readings.get(), Problem):
            pass
        assert reading.reason == "DatabaseUnavailable"

        proxy.restore()
        while isinstance(reading := await readings.get(), Problem):
            pass
        assert reading.needed_pods == 1
        shared.unsubscribe(MAIL.pool)

    asyncio.run(asyncio.wait_for(scenario(), DEADLINE))


def test_an_answer_that_makes_no_sense_is_a_problem_like_any_other(dsn: str) -> None:
    async def scenario() -> None:
        with closing(SharedDatabase(Database(dsn), "db")) as shared, pytest.raises(Problem, match="made no sense"):
            await shared.run(lambda database: database.query("SELECT NULL")[0][0] + 1)

    asyncio.run(asyncio.wait_for(scenario(), DEADLINE))
