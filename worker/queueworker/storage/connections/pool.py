"""A few connections for an application's threads.

psycopg_pool is not used because it runs threads and shares its sockets across a fork, and applications are forked
by web servers and by our own worker.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Concatenate, ParamSpec, TypeVar

from queueworker.errors import DatabaseUnavailable
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.dsn import resolve_dsn
from queueworker.storage.connections.sources import Dsn

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_SIZE = 8
_LONGEST_WAIT = 30.0

_override: "Pool | None" = None


class Pool:
    """Up to `size` connections, each opened when it is first needed."""

    def __init__(self, dsn: Dsn | None, size: int = DEFAULT_SIZE) -> None:
        self.dsn = resolve_dsn(dsn)
        self._size = size
        self._reset()
        _pools.add(self)

    def call(self, function: Callable[Concatenate[Database, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `function` with a connection as its first argument."""
        with self.database() as database:
            return function(database, *args, **kwargs)

    @contextmanager
    def database(self) -> Iterator[Database]:
        """Borrow a connection, waiting for one if all are busy."""
        pool = _override or self
        free = pool._free
        if not free.acquire(timeout=_LONGEST_WAIT):
            raise DatabaseUnavailable(f"all {pool._size} database connections stayed busy for {_LONGEST_WAIT:g} s")
        yield from pool._lend(free)

    @contextmanager
    def database_if_free(self) -> Iterator[Database | None]:
        """Borrow a connection, or get None if all are busy."""
        pool = _override or self
        free = pool._free
        yield from pool._lend(free) if free.acquire(blocking=False) else [None]

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _lend(self, free: threading.Semaphore) -> Iterator[Database]:
        """If the borrower forks, the connection goes back to the parent's list, and the child never uses it."""
        idle = self._idle
        try:
            database = idle.pop()
        except IndexError:
            database = Database(self.dsn)
        try:
            database.drop_if_stale()  # closed by the server, or left in mid-statement by a cancelled call
            yield database
        finally:
            idle.append(database)
            free.release()

    def _reset(self) -> None:
        # Inherited connections are dropped, not closed: closing one would end the parent's session.
        self._idle: list[Database] = []
        self._free = threading.Semaphore(self._size)


@contextmanager
def override_database(dsn: Dsn) -> Iterator[None]:
    """Inside this block, every App and Control in the process uses the database `dsn`, whatever it was given.

    That holds for all threads. A call with `connection=` still goes where that connection does.
    """
    global _override
    with closing(Pool(dsn)) as pool:
        outer, _override = _override, pool
        try:
            yield
        finally:
            _override = outer


def overriding_pool() -> Pool | None:
    """The connections of the innermost `override_database` block, if there is one."""
    return _override


def _reset_after_fork() -> None:
    for pool in _pools:
        pool._reset()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(after_in_child=_reset_after_fork)
