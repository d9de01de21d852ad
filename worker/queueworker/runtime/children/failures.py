"""Turning what a job raised into the record of its run."""

import logging
from contextlib import suppress

from queueworker.jobs.arguments import Misfit
from queueworker.jobs.context import Fail, Release
from queueworker.jobs.lost_connection import LostConnection
from queueworker.rules.job import Outcome, Run
from queueworker.runtime.stacks import format_error, shorten

log = logging.getLogger("queueworker.job")


class TimedOut(BaseException):
    """An async job was cancelled for being slow. Not an Exception, so that no middleware takes it for one."""


class Expired(BaseException):
    """A job's deadline passed between its claim and its start."""


def explain(error: BaseException, started: int, ended: int, retry_on: tuple[type[BaseException], ...] | None) -> Run:
    """Also logs the error, with its exception, which is how it reaches Sentry and the like."""
    match error:
        case LostConnection():
            text = format_error(error.__cause__ or error)
            return Run(Outcome.LOST_CONNECTION, text, started, ended, delay=error.delay)
        case Release():
            return Run(Outcome.RELEASED, str(error), started, ended, delay=error.delay)
        case Expired():
            return Run(Outcome.NOT_STARTED, expired=True)
        case Misfit():
            return Run(Outcome.INVALID_ARGS, shorten(f"The arguments do not fit the function: {error}"), started, ended)
        case TimedOut():
            return Run(Outcome.TIMEOUT, shorten(str(error)), started, ended)

    text = format_error(error)
    log.disabled = False  # `dictConfig` disables every logger that it finds, and a hook or a job may have called it
    if log.isEnabledFor(logging.ERROR):
        summary, _, details = text.partition("\n\n")
        exc_info = (type(error), error, error.__traceback__)
        record = log.makeRecord(log.name, logging.ERROR, __file__, 0, "raised %s", (summary,), exc_info)
        record.exc_text = details  # formatted once, and capped
        with suppress(Exception):  # a broken handler, or a closed sys.stderr, must not cost the run its outcome
            log.handle(record)
    outcome = Outcome.OOM_KILLED if isinstance(error, MemoryError) else Outcome.EXCEPTION
    return Run(outcome, text, started, ended, final=isinstance(error, Fail) or not _is_among(error, retry_on))


def _is_among(error: BaseException, kinds: tuple[type[BaseException], ...] | None) -> bool:
    """A group counts only if all that it holds does, so that a bug beside a network error is not retried."""
    if kinds is None or isinstance(error, kinds):
        return True
    return isinstance(error, BaseExceptionGroup) and all(_is_among(inner, kinds) for inner in error.exceptions)
