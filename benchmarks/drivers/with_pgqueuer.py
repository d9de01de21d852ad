"""pgqueuer on asyncpg and uvloop, its fastest pair. Its payloads are bytes, so it is spared JSON."""

import asyncpg
import common
import psycopg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Job, Queries, QueueManager
from pgqueuer.db import SyncPsycopgDriver
from pgqueuer.queries import SyncQueries

TUNING = {
    "drain": {"batch_size": 1000},
    "pickup": {},
    "waits": {"batch_size": 50, "max_concurrent_tasks": common.WAITING_AT_ONCE},
    "flow": {"batch_size": 64, "max_concurrent_tasks": common.FLOW_AT_ONCE // 2},  # in each of two processes
}


async def work(mode: str) -> None:
    manager = QueueManager(Queries(AsyncpgPoolDriver(await asyncpg.create_pool(common.DSN, min_size=4, max_size=4))))

    @manager.entrypoint("noop")
    async def noop(job: Job) -> None:
        common.mark(int(job.payload))

    @manager.entrypoint("wait")
    async def wait(job: Job) -> None:
        await common.wait(int(job.payload))

    @manager.entrypoint("flow")
    async def flow(job: Job) -> None:
        await common.flow(int(job.payload), "")

    await manager.run(**TUNING[mode])


async def main(action: str, argument: str) -> None:
    if action == "work":
        return await work(argument)
    queries = Queries(AsyncpgDriver(await asyncpg.connect(common.DSN)))
    if action == "setup":
        return await queries.install()

    def many(name: str, ids: range, payload: bytes = b"%d") -> object:
        return queries.enqueue([name] * len(ids), [payload % i for i in ids], [0] * len(ids))

    calls = {
        "bulk": lambda ids: many("noop", ids),
        "waits": lambda ids: many("wait", ids),
        "flow": lambda ids: many("flow", ids, b"%256d"),
        "one_async": lambda i: queries.enqueue("noop", b"%d" % i),
    }
    if action == "one":
        blocking = SyncQueries(SyncPsycopgDriver(psycopg.connect(common.DSN, autocommit=True)))
        calls["one"] = lambda i: blocking.enqueue("noop", b"%d" % i)
    return await common.produce(action, int(argument), **calls)


uvloop.run(main(*common.arguments()))
