"""Testing an application's jobs with pytest, on a real database. docs/guide/testing.md is the manual."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from queueworker.testing.job_queue import JobQueue

__all__ = ["JobQueue"]


def __getattr__(name: str) -> object:
    # Every pytest run imports this package for its plugin, and most have no use for psycopg.
    if name == "JobQueue":
        from queueworker.testing.job_queue import JobQueue

        return JobQueue
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
