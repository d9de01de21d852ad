"""The work of each statement follows the size of its batch, not of the tables.

Work is counted in buffers, which a busy machine does not change. Set TEST_PLAN_ROWS=1000000 for the full size.
"""

import os
from contextlib import closing, contextmanager

import psycopg
import pytest

from queueworker.rules.job import Outcome, Policy, Run
from queueworker.rules.new_job import NewJob, Placement
from queueworker.rules.transitions import decide
from queueworker.storage.connections.database import Database
from queueworker.storage.producers import enqueue
from queueworker.storage.workers import claims, recovery, registry, unknown, upkeep
from queueworker.storage.workers.bookmarks import Bookmarks
from queueworker.storage.workers.rescans import Rescans
from queueworker.storage.workers.results import Results, record
from tests.support.waiting import wait_until

ROWS = int(os.environ.get("TEST_PLAN_ROWS", 40_000))
BATCH = 10
HOUR = 3600
TABLES = ["job", "finished_job", "run", "claim", "worker"]

pytestmark = pytest.mark.timeout(max(120, ROWS // 1000))


class Never(Rescans):
    def begin_if_due(self):
        return False


class Store:
    """Acts as a worker, on one connection, so that cached plans last and its counters are the only ones."""

    def __init__(self, database):
        self.database = database
        self.bookmarks = Bookmarks()
        # Pinned, so that the clock does not decide whether a measured call starts over.
        self.promoted_to = upkeep.Bookmark(rescans=Never())
        self.pruned_to = upkeep.Bookmark(rescans=Never())
        for table in TABLES:
            # Autovacuum would refresh the statistics, and its reads would count as ours.
            database.query(f"ALTER TABLE queueworker.{table} SET (autovacuum_enabled = false)")
        registry.register(
            database,
            registry.Registration(
                id="me",
                name="me",
                queues=["a", "b"],
                concurrency=1,
                lease=HOUR,
                policies={"job": Policy()},
            ),
        )

    def add(self, queue, number, *, priority=0, delay=0):
        placement = Placement(name="job", queue=queue, priority=priority, run_at=None, delay=delay, unique_key=None)
        enqueue.insert(self.database, [NewJob(placement=placement, args=b"{}")] * number)

    def add_due(self, queue, number):
        """Scheduled jobs whose time has come."""
        self.add(queue, number, delay=0.001)
        self.database.query("SELECT pg_sleep(0.001)")

    def claim(self, queue, limit=BATCH, *, bookmark=False):
        request = claims.ClaimRequest(
            worker_id="me",
            queues=[queue],
            modes={"job": "prefetch"},
            free=1,
            limit=limit,
            empty=False,
            bookmarks=self.bookmarks.for_next_claim() if bookmark else {},
        )
        reply = claims.claim(self.database, request)
        self.bookmarks.advance(reply)
        return reply.jobs

    def succeed(self, jobs, keep=HOUR):
        results = Results()
        results.add_successes(jobs, *[[0] * len(jobs)] * 3)
        assert record(self.database, results, "me", keep) == 0

    def fail(self, jobs):
        transitions = [decide(job, Run(Outcome.EXCEPTION, "no"), Policy()) for job in jobs]
        results = Results(transitions=transitions)
        assert record(self.database, results, "me", HOUR) == 0

    def work_off(self, queue, number, keep=HOUR):
        for _ in range(number // 1000):
            self.succeed(self.claim(queue, 1000, bookmark=True), keep)

    def counter(self, name):
        """The sum of one of the server's counters over our tables and indexes."""
        self.database.query("SELECT pg_stat_force_next_flush()")
        [(total,)] = self.database.query(
            f"SELECT sum(pg_stat_get_{name}(oid)) FROM pg_class WHERE relnamespace = 'queueworker'::regnamespace"
        )
        return int(total)

    @contextmanager
    def measuring(self, costs, step):
        before = self.counter("blocks_fetched")
        yield
        costs[step] = self.counter("blocks_fetched") - before

    def cost_of_each_step(self, *, bookmark=False):
        """Take a batch through each transition in queue b, which is left as it was found."""
        costs = {}
        self.add_due("b", BATCH)
        with self.measuring(costs, "promote"):
            assert upkeep.promote(self.database, ["b"], self.promoted_to if bookmark else None)[0] == BATCH
        with self.measuring(costs, "claim"):
            jobs = self.claim("b", bookmark=bookmark)
        with self.measuring(costs, "succeed"):
            self.succeed(jobs, keep=1e-6)
        with self.measuring(costs, "prune"):
            upkeep.prune(self.database, self.pruned_to if bookmark else None)
        with self.measuring(costs, "poll"):
            assert self.claim("b", bookmark=bookmark) == []

        self.add("b", BATCH)
        [first, *_] = self.claim("b", bookmark=bookmark)
        self.database.query("UPDATE queueworker.claim SET worker_id = 'gone' WHERE id = %s", [first.claim])
        with self.measuring(costs, "rescue"):
            assert len(recovery.rescue(self.database, "me")) == BATCH
        # A job that was lost is claimed singly.
        for _ in range(BATCH):
            jobs = self.claim("b", 1)
            with self.measuring(costs, "fail"):
                self.fail(jobs)

        self.add("b", BATCH)
        jobs = self.claim("b")
        with self.measuring(costs, "succeed without history"):
            self.succeed(jobs, keep=0)
        with self.measuring(costs, "survey"):
            assert unknown.survey(self.database, ["b"], ["job"]) == []
        return costs

    def cost_of_a_claim(self, queue, *, bookmark):
        """The cheapest of many, because the clock decides which of them ignore the bookmark."""
        costs = {}
        for attempt in range(20 if bookmark else 1):
            with self.measuring(costs, attempt):
                jobs = self.claim(queue, bookmark=bookmark)
            assert len(jobs) == BATCH
        return min(costs.values())


@pytest.fixture
def store(dsn):
    with closing(Database(dsn, deadline=120)) as database:
        store = Store(database)
        database.query("VACUUM ANALYZE " + ", ".join(f"queueworker.{table}" for table in TABLES))
        yield store


@pytest.fixture
def small(store):
    """The costs on nearly empty tables. Taking them also caches every plan."""
    store.cost_of_each_step()
    return store.cost_of_each_step()


@pytest.fixture
def old_snapshot(dsn, small):
    with psycopg.connect(dsn) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        connection.execute("SELECT 1")
        yield


def allowance(cost):
    """Indexes gain up to two levels, and each row of a batch descends several of them."""
    return 2 * cost + 10


def assert_no_growth(small, large):
    __tracebackhide__ = True
    print(f"Buffers on small and on large tables: { {step: (small[step], large[step]) for step in large} }")
    assert {step: cost for step, cost in large.items() if cost > allowance(small[step])} == {}


@pytest.mark.parametrize("plans", ["cached while empty", "made from empty statistics", "made from fresh statistics"])
@pytest.mark.postgres15
def test_a_huge_queue_and_a_crowded_future_cost_a_small_queue_nothing(store, small, plans):
    if plans != "cached while empty":  # a new connection reads the head of every index to plan, on small tables too
        store.database.close()
        small = store.cost_of_each_step()
    store.add("a", ROWS)
    store.add("b", ROWS, priority=100, delay=HOUR)
    if plans == "made from fresh statistics":
        store.database.query("ANALYZE")
    if plans != "cached while empty":
        store.database.close()

    large = store.cost_of_each_step()

    assert_no_growth(small, large)


@pytest.mark.postgres15
def test_the_head_of_a_huge_queue_is_as_cheap_as_a_small_queue(store, small):
    store.add("a", ROWS)
    costs = {"claim": store.cost_of_a_claim("a", bookmark=False)}

    assert_no_growth(small, costs)


@pytest.mark.postgres15
def test_a_claim_jumps_over_a_pile_of_expired_jobs_however_large(store):
    def cost_with(expired):
        store.add("a", expired)
        store.database.query(
            "UPDATE queueworker.job SET run_at = run_at - interval '2 h', expires = '1 h'"
            " WHERE expires IS NULL AND claim_id IS NULL"
        )
        store.database.query("VACUUM queueworker.job")
        store.add("a", BATCH)
        return {"claim": store.cost_of_a_claim("a", bookmark=False)}

    assert_no_growth(cost_with(2000), cost_with(ROWS))


@pytest.mark.postgres15
def test_a_long_history_slows_no_step(store, small):
    store.add("a", ROWS)
    store.work_off("a", ROWS)

    assert_no_growth(small, store.cost_of_each_step())


@pytest.mark.parametrize("lane", ["", "job"])
@pytest.mark.postgres15
def test_under_an_old_snapshot_claims_and_results_skip_the_jobs_that_have_passed(store, small, old_snapshot, lane):
    store.add("a", ROWS + 1000)
    store.database.query("UPDATE queueworker.job SET lane = %s WHERE lane <> %s", [lane, lane])
    store.work_off("a", ROWS)

    from_the_start = store.cost_of_a_claim("a", bookmark=False)
    costs = {"claim": store.cost_of_a_claim("a", bookmark=True)}
    jobs = store.claim("a", bookmark=True)
    with store.measuring(costs, "succeed"):
        store.succeed(jobs)

    assert from_the_start > allowance(small["claim"]), "the snapshot kept no dead entries, so this proves nothing"
    print(f"Buffers without the bookmark: {from_the_start}")
    assert_no_growth(small, costs)


@pytest.mark.postgres15
def test_under_an_old_snapshot_a_job_that_lands_before_the_bookmark_is_still_claimed(store, old_snapshot):
    store.add("a", 10_000)
    store.work_off("a", 10_000)

    store.add("a", 1, priority=1)

    assert len(wait_until(lambda: store.claim("a", bookmark=True), "a scan from the start")) == 1


@pytest.mark.postgres15
def test_under_an_old_snapshot_promoting_and_pruning_skip_what_they_have_already_done(store, small, old_snapshot):
    store.add_due("b", ROWS)
    while upkeep.promote(store.database, ["b"], store.promoted_to)[0]:
        pass
    store.work_off("b", ROWS, keep=1e-6)
    while upkeep.prune(store.database, store.pruned_to):
        pass

    costs = store.cost_of_each_step(bookmark=True)

    assert store.database.query("SELECT count(*) FROM queueworker.jobs WHERE state <> 'failed'") == [(0,)]
    assert_no_growth(small, {step: costs[step] for step in ("promote", "prune")})


@pytest.mark.postgres15
def test_under_an_old_snapshot_expiring_skips_what_it_has_already_done(store, old_snapshot):
    bookmark, costs = upkeep.Bookmark(rescans=Never()), {}
    store.add("b", ROWS // 4)
    store.database.query("UPDATE queueworker.job SET expires = '1 microsecond'")
    while upkeep.expire(store.database, bookmark):
        pass

    for name, used in ("from the start", None), ("from the bookmark", bookmark):
        with store.measuring(costs, name):
            assert upkeep.expire(store.database, used) == 0

    assert store.database.query("SELECT count(*) FROM queueworker.job") == [(0,)]
    assert costs["from the bookmark"] < costs["from the start"] / 10


def test_a_job_that_comes_due_before_the_bookmark_is_still_promoted(store):
    bookmark = upkeep.Bookmark()
    store.add("b", 1, delay=HOUR)
    assert upkeep.promote(store.database, ["b"], bookmark)[0] == 0

    store.database.query("UPDATE queueworker.job SET run_at = now() - interval '1 hour'")

    assert wait_until(lambda: upkeep.promote(store.database, ["b"], bookmark)[0], "a scan from the start") == 1


@pytest.mark.postgres15
def test_ten_thousand_running_jobs_slow_neither_a_claim_nor_another_queue(store, small):
    store.add("a", 11_000)
    for _ in range(10):
        assert len(store.claim("a", 1000, bookmark=True)) == 1000

    print(f"Buffers without the bookmark: {store.cost_of_a_claim('a', bookmark=False)}")
    assert_no_growth(small, {"claim": store.cost_of_a_claim("a", bookmark=True)})
    assert_no_growth(small, store.cost_of_each_step())


@pytest.mark.parametrize("limit", [BATCH, 1000])
@pytest.mark.postgres15
def test_a_claim_is_a_heap_only_update(store, limit):
    store.add("a", 3000)
    before = store.counter("tuples_hot_updated")

    while store.claim("a", limit, bookmark=True):
        pass

    assert store.counter("tuples_hot_updated") - before == 3000
