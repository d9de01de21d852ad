"""Reports every failure to Sentry: a job's exceptions, and also kills and crashes, which raise nothing."""

import logging

import sentry_sdk

from queueworker.jobs.app import App
from queueworker.jobs.context import FailedJob, Job, running

_FLUSH_SECONDS = 2


def instrument(app: App) -> None:
    """Call `sentry_sdk.init` as well, before or after."""
    # From version 3 on, the SDK does not report logged errors by default. An older one drops our report as a duplicate.
    # This is a filter and not a handler, because `dictConfig` removes a logger's handlers.
    logging.getLogger("queueworker.job").addFilter(_report_logged)
    app.on_failure(_report_unlogged)
    app.on_process_stop(_flush)  # with default_integrations=False, the SDK has no exit handler


def _report_logged(record: logging.LogRecord) -> bool:
    if record.exc_info and record.levelno >= logging.ERROR:
        with sentry_sdk.new_scope() as scope:
            if job := running.get(None):
                _label(scope, job)
            sentry_sdk.capture_exception(record.exc_info)
    return True


def _report_unlogged(job: FailedJob) -> None:
    """Report a failure that logged no exception, such as a kill. The supervisor sees those, but has no Sentry."""
    # A MemoryError is an `oom_killed` too, but it has a traceback and has been logged.
    raised = job.failure_reason == "oom_killed" and "Traceback (most recent call last):" in (job.error or "")
    if raised or job.failure_reason == "exception":
        return
    with sentry_sdk.new_scope() as scope:
        _label(scope, job)
        scope.set_extra("error", job.error)
        scope.fingerprint = ["queueworker", job.name, job.failure_reason]
        sentry_sdk.capture_message(f"{job.name} failed: {job.failure_reason}", level="error")
    _flush()  # the next job may get this process killed too


def _label(scope: sentry_sdk.Scope, job: Job | FailedJob) -> None:
    scope.set_tag("job_name", job.name)
    scope.set_tag("queue", job.queue)
    scope.set_extra("job_id", job.id)
    scope.set_extra("attempts", job.attempts)


def _flush() -> None:
    sentry_sdk.flush(_FLUSH_SECONDS)
