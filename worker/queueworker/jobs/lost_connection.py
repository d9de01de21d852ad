"""The built-in middleware that keeps a database blip from failing good jobs."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from queueworker.errors import AccessDenied, DatabaseUnavailable
from queueworker.jobs.context import Fail, Job, Release
from queueworker.rules.connection_errors import is_denied, is_lost

# The drivers' messages for a broken link. These errors have no SQLSTATE, because they do not come from the server.
# "Connection is closed" counts too: it is all that the next job sees of a shared connection that was lost earlier.
_LINK_FAILURE = re.compile(
    r"connection (failed|timeout expired|is (bad|closed|lost)|already closed|socket closed|to server|has been closed)"
    r"|server closed the connection|consuming input failed|could not (send|receive) data|SSL SYSCALL"
    r"|(sending query( and params)?|sending prepared query|flushing) failed|no connection to the server"
    r"|failed to resolve host|could not translate host name|terminating connection"
)


class LostConnection(Release):
    """A release that the job's history shows as `lost_connection`."""


@dataclass(frozen=True)
class ReleaseOnLostConnection:
    """Releases a job that raised because its database connection was lost, or because of one of `errors`.

    It wraps every job, so it wraps the function directly. As ordinary middleware it would cost two more calls a job.
    """

    delay: float
    errors: tuple[type[BaseException], ...] = ()

    def around(self, run: Callable[[Job], Any]) -> Callable[[Job], Any]:
        def guarded(job: Job) -> Any:
            try:
                return run(job)
            except Exception as error:
                self._release_if_lost(error)
                raise

        return guarded

    def around_async(self, run: Callable[[Job], Any]) -> Callable[[Job], Any]:
        async def guarded(job: Job) -> Any:
            try:
                return await run(job)
            except Exception as error:
                self._release_if_lost(error)
                raise

        return guarded

    def _release_if_lost(self, error: Exception) -> None:
        if not isinstance(error, Release | Fail) and is_lost_connection(error, self.errors):
            raise LostConnection(self.delay) from error


def is_lost_connection(error: BaseException, errors: tuple[type[BaseException], ...] = ()) -> bool:
    """SQLAlchemy and Django wrap the driver's error, so looking through the causes covers them too."""
    return any(isinstance(cause, errors) or _is_lost(cause) for cause in _causes(error))


def _is_lost(error: BaseException) -> bool:
    if isinstance(error, DatabaseUnavailable):  # the job tried to enqueue another
        return not isinstance(error, AccessDenied)
    if not type(error).__module__.startswith("psycopg"):
        return False
    if state := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
        return is_lost(state)
    message = str(error)
    return bool(_LINK_FAILURE.search(message)) and not is_denied(message)


def _causes(error: BaseException) -> Iterator[BaseException]:
    pending, seen = [error], set()
    while pending:
        current = pending.pop()
        if id(current) in seen:
            continue
        seen.add(id(current))
        yield current
        context = None if current.__suppress_context__ else current.__context__
        pending += filter(None, [current.__cause__, context])
        if isinstance(current, BaseExceptionGroup):
            pending += current.exceptions
