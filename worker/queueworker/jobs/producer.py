"""Chooses the connection that jobs are inserted on.

psycopg is imported at the first insert, not with the application: it is most of what our import would cost.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import msgspec

from queueworker.errors import DatabaseUnavailable, QueueWorkerError
from queueworker.jobs.script_names import ScriptNames
from queueworker.rules.call_options import refuse_our_keys
from queueworker.rules.new_job import Enqueued, NewJob
from queueworker.text import storable

if TYPE_CHECKING:
    from queueworker.rules.pipeline import Layout
    from queueworker.storage.connections.pool import Pool
    from queueworker.storage.connections.sources import Dsn
    from queueworker.storage.producers.enqueue import Operation


class Producer:
    """An App's way into the database. A `connection` of None means one of the app's own."""

    def __init__(self, dsn: Dsn | None, pool_size: int) -> None:
        self.dsn = dsn
        self.meta_sources: list[Callable[[], Mapping[str, str]]] = []
        self.script_names = ScriptNames()
        self._pool_size = pool_size
        self._pool: Pool | None = None

    def meta(self, of_the_call: str | None) -> str | None:
        """The JSON to store with a job: what the app's sources give now, and on top of it the call's own meta."""
        meta = {storable(k): storable(v) for source in self.meta_sources for k, v in source().items()}
        refuse_our_keys(meta)
        if of_the_call:
            meta |= msgspec.json.decode(of_the_call)
        return msgspec.json.encode(meta).decode() if meta else None

    @property
    def pool(self) -> Pool:
        from queueworker.storage.connections.pool import Pool, overriding_pool

        if override := overriding_pool():  # then the app need not have a database of its own
            return override
        if self._pool is None:
            pool = Pool(self.dsn, self._pool_size)
            self._pool = self._pool or pool  # another thread may have been faster
        return self._pool

    def insert(self, jobs: Sequence[NewJob], connection: object, layout: Layout | None = None) -> list[Enqueued]:
        from queueworker.storage.producers import enqueue

        if self.script_names:
            jobs = self._as_workers_name_them(jobs, connection)
        if connection is not None:
            return enqueue.insert_on(connection, jobs, layout)
        return self.pool.call(enqueue.insert, jobs, layout)

    async def insert_async(
        self, jobs: Sequence[NewJob], connection: object, layout: Layout | None = None
    ) -> list[Enqueued]:
        import asyncio

        from queueworker.storage.producers import enqueue

        if self.script_names:
            jobs = await asyncio.to_thread(self._as_workers_name_them, jobs, connection)
        if connection is not None:
            return await enqueue.insert_on_async(connection, jobs, layout)
        if not layout:
            with self.pool.database_if_free() as database:
                if database and (enqueued := await enqueue.try_insert_on_the_loop(database, jobs)):
                    return enqueued
        return await asyncio.to_thread(self.insert, jobs, None, layout)

    def send(self, operation: Operation, connection: object) -> None:
        from queueworker.storage.producers import enqueue

        if connection is None:
            self.pool.call(enqueue.send, operation)
        else:
            enqueue.send_on(connection, operation)

    async def send_async(self, operation: Operation, connection: object) -> None:
        import asyncio

        from queueworker.storage.producers import enqueue

        if connection is None:
            await asyncio.to_thread(self.send, operation, None)
        else:
            await enqueue.send_on_async(connection, operation)

    def as_workers_name_it(self, job: NewJob, connection: object) -> NewJob:
        return self._as_workers_name_them([job], connection)[0] if self.script_names else job

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _as_workers_name_them(self, jobs: Sequence[NewJob], connection: object) -> Sequence[NewJob]:
        from queueworker.storage.producers.job_names import known_to_workers

        names = self.script_names
        if doubtful := names.to_ask_about():
            try:
                # Never on the caller's connection, where an error would abort the transaction.
                names.learn(self.pool.call(known_to_workers, doubtful))
            except QueueWorkerError as error:
                if connection is None and isinstance(error, DatabaseUnavailable):
                    raise  # the insert would wait for the same database, and fail too
                # Keep the guesses. An app that only enqueues on its callers' connections may have no DSN at all.
                names.learn(())
        return [names.correct(job) for job in jobs]
