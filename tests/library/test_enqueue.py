import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from queueworker import InvalidArguments


def test_an_enqueued_job_is_ready_in_the_view(basic, sql):
    enqueued = basic.note.enqueue(42)

    job = sql.job(enqueued.id)
    assert not enqueued.duplicate
    assert (job.name, job.queue, job.args) == ("tests.apps.basic.note", "default", {"key": 42})
    assert (job.state, job.attempts) == ("ready", 0)
    assert job.created_at is not None
    assert (job.started_at, job.finished_at, job.failure_reason, job.error) == (None, None, None, None)


def test_the_decorator_sets_queue_and_name(basic, sql):
    assert sql.job(basic.mail.enqueue(1).id).queue == "mail"
    assert sql.job(basic.original_name.enqueue("a").id).name == "renamed"


def test_options_apply_to_one_call_only(basic, sql):
    basic.mail.options(queue="urgent").enqueue(1)
    basic.mail.enqueue(2)

    assert [job.queue for job in sql.jobs()] == ["urgent", "mail"]


def test_calling_a_job_runs_it_in_place(basic, sql, ledger):
    basic.note("now")

    assert ledger.keys("end") == ["now"]
    assert sql.jobs() == []


def test_a_job_appears_when_the_callers_transaction_commits(basic, sql, dsn):
    with psycopg.connect(dsn) as connection:
        enqueued = basic.note.options(connection=connection).enqueue(1)
        assert sql.jobs() == []

    assert sql.job(enqueued.id).state == "ready"


def test_jobs_vanish_when_the_callers_transaction_rolls_back(basic, sql, dsn):
    with psycopg.connect(dsn) as connection:
        in_transaction = basic.note.options(connection=connection)
        in_transaction.enqueue(1)
        connection.rollback()

    assert sql.jobs() == []


def test_the_callers_row_factory_does_not_matter(basic, sql, dsn):
    with psycopg.connect(dsn, row_factory=psycopg.rows.dict_row) as connection:
        enqueued = basic.note.options(connection=connection).enqueue(1)

    assert sql.job(enqueued.id).args == {"key": 1}


def test_an_open_transaction_holds_up_no_other_job(basic, sql, dsn, workers):
    workers.start("basic")
    with psycopg.connect(dsn) as connection:
        uncommitted = basic.note.options(connection=connection).enqueue("slow caller")

        assert sql.wait_for_end(basic.note.enqueue("other").id).state == "succeeded"

    assert sql.wait_for_end(uncommitted.id).state == "succeeded"


def test_enqueue_many_returns_the_ids_in_order(basic, sql):
    enqueued = basic.app.enqueue_many(basic.note.prepare(key) for key in range(3000))

    key_by_id = {job.id: job.args["key"] for job in sql.jobs()}
    assert [key_by_id[job.id] for job in enqueued] == list(range(3000))
    assert len(key_by_id) == 3000


def test_enqueue_many_keeps_its_order_when_large_arguments_need_several_statements(basic, sql):
    sizes = [1, 9 * 2**20, 2, 3, 5 * 2**20]

    enqueued = basic.app.enqueue_many(basic.note.prepare("x" * size) for size in sizes)

    assert [(job.id, len(job.args["key"])) for job in sql.jobs()] == [
        (job.id, size) for job, size in zip(enqueued, sizes, strict=True)
    ]


def test_enqueue_many_mixes_jobs_and_options(basic, sql):
    basic.app.enqueue_many([basic.mail.prepare(1), basic.note.options(delay=3600).prepare(2)])

    assert [(job.queue, job.state) for job in sql.jobs()] == [("mail", "ready"), ("default", "scheduled")]


def test_enqueue_many_of_nothing_does_nothing(basic):
    assert basic.app.enqueue_many([]) == []


def test_enqueue_many_stores_nothing_when_one_job_is_wrong(basic, sql):
    with pytest.raises(InvalidArguments):
        basic.app.enqueue_many(basic.note.prepare(key) for key in [*range(3000), object()])

    assert sql.jobs() == []


def test_coroutines_enqueue_concurrently(basic, sql):
    async def enqueue_all():
        return await asyncio.gather(*(basic.note.enqueue_async(key) for key in range(20)))

    enqueued = asyncio.run(enqueue_all())

    assert [sql.job(job.id).args["key"] for job in enqueued] == list(range(20))


def test_an_async_transaction_decides_whether_its_job_exists(basic, sql, dsn):
    async def roll_back_then_commit():
        async with await psycopg.AsyncConnection.connect(dsn) as connection:
            await basic.note.options(connection=connection).enqueue_async("rolled back")
            await connection.rollback()
            await basic.note.options(connection=connection).enqueue_async("committed")

    asyncio.run(roll_back_then_commit())

    assert [job.args["key"] for job in sql.jobs()] == ["committed"]


@pytest.mark.parametrize(("count", "size"), [(0, 1), (128, 256), (3, 100_000)])
def test_async_bulk_calls_of_any_size_return_their_ids_in_order(basic, sql, count, size):
    keys = [str(number).ljust(size) for number in range(count)]

    async def enqueue_twice():  # the first call connects in a thread, and a small second one stays on the loop
        return [job for _ in range(2) for job in await basic.app.enqueue_many_async(map(basic.note.prepare, keys))]

    ids = [job.id for job in asyncio.run(enqueue_twice())]

    assert {job.id: job.args["key"] for job in sql.jobs()} == dict(zip(ids, keys * 2, strict=True))


def test_small_async_calls_need_no_thread_once_connected_also_on_a_loop_like_uvloop(basic, sql):
    class Loop(asyncio.SelectorEventLoop):
        def remove_reader(self, fd):
            super().remove_reader(fd)  # uvloop returns nothing here

        def run_in_executor(self, *_):
            raise AssertionError("the call went to a thread")

    basic.note.enqueue(0)

    with asyncio.Runner(loop_factory=Loop) as runner:
        runner.run(basic.note.enqueue_async(1))
        runner.run(basic.app.enqueue_many_async(map(basic.note.prepare, [2, 3])))

    assert [job.args["key"] for job in sql.jobs()] == [0, 1, 2, 3]


def test_threads_share_one_app(basic, sql):
    with ThreadPoolExecutor(8) as threads:
        enqueued = list(threads.map(basic.note.enqueue, range(200)))

    assert {job.id: job.args["key"] for job in sql.jobs()} == {job.id: key for key, job in enumerate(enqueued)}


def test_plain_sql_enqueues_a_job_that_runs(sql, workers, ledger):
    job_id = sql.value("""SELECT queueworker.enqueue('tests.apps.basic.mail', '{"key": 42}', queue => 'mail')""")

    workers.drain("basic")

    assert sql.job(job_id).state == "succeeded"
    assert ledger.keys("end") == ["42"]


def test_plain_sql_takes_a_time_a_priority_and_a_unique_key(sql):
    enqueue = "SELECT queueworker.enqueue('x', '{}', run_at => now() + '1h', priority => 5, unique_key => 'once')"

    first, second = sql.value(enqueue), sql.value(enqueue)

    assert first == second
    assert sql.states() == {"scheduled": 1}


@pytest.mark.parametrize("delay", [3600, timedelta(hours=1)])
def test_a_delay_is_counted_by_the_databases_clock(basic, sql, delay):
    before = sql.value("SELECT now()")
    job = sql.job(basic.note.options(delay=delay).enqueue(1).id)

    assert job.state == "scheduled"
    assert before <= job.run_at - timedelta(hours=1) <= sql.value("SELECT now()")


def test_run_at_is_kept_exactly(basic, sql):
    moment = datetime(2100, 1, 2, 3, 4, 5, 6, tzinfo=UTC)

    job = sql.job(basic.note.options(run_at=moment).enqueue(1).id)

    assert (job.state, job.run_at) == ("scheduled", moment)


def test_a_job_can_enqueue_another(basic, workers, ledger):
    basic.note.enqueue("first")
    basic.follow_up.enqueue("second")

    workers.drain("basic")

    assert ledger.keys("end") == ["first", "second"]
