"""Keeps one job's scoped session from reaching the next. Enqueueing in a session needs nothing from here."""

from typing import Any

from sqlalchemy.orm import scoped_session

from queueworker.errors import InvalidSetting
from queueworker.jobs.app import App
from queueworker.jobs.context import Job
from queueworker.jobs.middleware import CallNext


def remove_after_each_job(app: App, sessions: scoped_session[Any]) -> None:
    """Roll back what a job left uncommitted, forget the objects that it loaded, and return its connection."""
    if not isinstance(sessions, scoped_session):
        raise InvalidSetting(
            f"remove_after_each_job takes a scoped_session, not a {type(sessions).__name__}; "
            "open any other session in the job, in a `with` block"
        )
    app.middleware(_Removal(sessions))


class _Removal:
    def __init__(self, sessions: scoped_session[Any]) -> None:
        self._sessions = sessions

    def __call__(self, job: Job, call_next: CallNext) -> Any:
        try:
            return call_next(job)
        finally:
            self._sessions.remove()

    async def around_async(self, job: Job, call_next: CallNext) -> Any:
        # Async jobs share one thread, and so one scoped session. Removing it could undo another job's work.
        return await call_next(job)
