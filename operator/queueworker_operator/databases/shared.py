"""One connection, one thread and one poll per database, however many pools use it.

A database that hangs therefore holds up its own thread and nothing else.
"""

import asyncio
import logging
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from time import monotonic, thread_time
from typing import TypeVar

import msgspec
import psycopg

from queueworker.errors import QueueWorkerError, SchemaError
from queueworker.storage.connections.database import Database
from queueworker_operator.databases.connection import TenantDatabase
from queueworker_operator.databases.reader import Reader, Subscription
from queueworker_operator.pool import SCHEMA_NOT_READY, PoolKey, Problem
from queueworker_operator.readings import DATABASE_UNAVAILABLE, Reading
from queueworker_operator.rules.target import Target

log = logging.getLogger(__name__)

T = TypeVar("T")

POLL_INTERVAL = 5.0
PROBE_INTERVAL = 1.0
# When the operator starts, 100 pools subscribe at once. This pause serves them with a few readings and not 100.
SHORTEST_PAUSE = 0.1
# After a reading that used 0.2 s of CPU, wait 2 s, so that no database can take the CPU from the others.
REST_PER_SECOND = 10
# An error quotes the server, which can say anything.
LONGEST_MESSAGE = 600


class SharedDatabase:
    def __init__(self, database: Database, name: str) -> None:
        self.subscriptions: dict[PoolKey, Subscription] = {}
        self._database = database
        self._reader = Reader(name)
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="database")
        self._processor_time = 0.0  # since the last rest
        self._poll_now = asyncio.Event()
        self._polling = asyncio.create_task(self._poll())

    async def run(self, work: Callable[[Database], T]) -> T:
        """Call `work` in the database's thread. Any error that it raises becomes a Problem."""
        result = await asyncio.get_running_loop().run_in_executor(self._thread, self._attempt, work)
        if isinstance(result, Problem):
            raise result
        return result

    def _attempt(self, work: Callable[[Database], T]) -> T | Problem:
        """A Problem is returned and not raised, because a traceback would keep the answer alive with it."""
        began = thread_time()
        try:
            return work(self._database)
        except Exception as error:
            reason, message = _explain(error, self._database.address)
            return Problem(reason, message[:LONGEST_MESSAGE])
        finally:
            self._database.drop_if_stale()
            self._processor_time += thread_time() - began

    def poll_now(self) -> None:
        self._poll_now.set()

    def close(self) -> None:
        """Return at once. The connection closes after the work that is already queued for it."""
        self._polling.cancel()
        self._thread.submit(self._database.close)
        self._thread.shutdown(wait=False)

    async def _poll(self) -> None:
        next_poll = 0.0
        while True:
            began, pause = monotonic(), PROBE_INTERVAL
            subscriptions = list(self.subscriptions.values())
            read = self._reader.read_due
            if self._poll_now.is_set() or began >= next_poll:
                self._poll_now.clear()
                next_poll = began + POLL_INTERVAL
                read = partial(self._reader.read_all, subscriptions=subscriptions)
            try:
                self._deliver(await self.run(read))
            except Problem as problem:
                self._deliver(dict.fromkeys(subscriptions, problem))
                # A pool's first worker is about to create the schema, and asking costs next to nothing.
                next_poll, pause = 0.0, PROBE_INTERVAL if problem.reason == SCHEMA_NOT_READY else POLL_INTERVAL
            rest, self._processor_time = self._processor_time * REST_PER_SECOND, 0.0
            await asyncio.sleep(max(SHORTEST_PAUSE, rest))
            with suppress(TimeoutError):
                async with asyncio.timeout(began + pause - monotonic()):
                    await self._poll_now.wait()

    def _deliver(self, readings: Mapping[Subscription, Reading]) -> None:
        for subscription, reading in readings.items():
            if self.subscriptions.get(subscription.pool) == subscription:
                try:
                    subscription.deliver(reading)
                except Exception:
                    log.exception("Pool %s could not take its reading", subscription.pool)


def _explain(error: Exception, address: str) -> tuple[str, str]:
    if isinstance(error, Problem):
        return error.reason, error.message
    if isinstance(error, SchemaError):
        return SCHEMA_NOT_READY, str(error)
    if isinstance(error, QueueWorkerError | psycopg.Error):
        return DATABASE_UNAVAILABLE, str(error)
    # No traceback is logged: a bad row in the tenant's tables would repeat it every 5 s until somebody fixes the row.
    place = traceback.extract_tb(error.__traceback__)[-1]
    why = str(error) if isinstance(error, msgspec.DecodeError) else f"{type(error).__name__} in {place.name}"
    return "AnswerInvalid", f"The answer of the database at {address} made no sense: {why}"


class Databases:
    """Opens a database for its first pool and closes it after its last."""

    def __init__(self) -> None:
        self._by_target: dict[Target, SharedDatabase] = {}
        self._target_of: dict[PoolKey, Target] = {}

    def of(self, pool: PoolKey) -> SharedDatabase | None:
        return self._by_target[self._target_of[pool]] if pool in self._target_of else None

    def subscribe(self, target: Target, subscription: Subscription) -> None:
        """Replace the pool's earlier subscription. Repeating one changes nothing."""
        if self._target_of.get(subscription.pool) != target:
            self.unsubscribe(subscription.pool)
        if target not in self._by_target:
            self._by_target[target] = SharedDatabase(TenantDatabase(target), target.name)
        self._target_of[subscription.pool] = target
        database = self._by_target[target]
        if database.subscriptions.get(subscription.pool) != subscription:
            database.subscriptions[subscription.pool] = subscription
            database.poll_now()

    def unsubscribe(self, pool: PoolKey) -> None:
        if (target := self._target_of.pop(pool, None)) is None:
            return
        database = self._by_target[target]
        del database.subscriptions[pool]
        if database.subscriptions:
            database.poll_now()  # pools that shared a queue with it may now need more pods
        else:
            self._by_target.pop(target).close()
