"""A job as `django.tasks` describes it: a TaskResult."""

import re
import socket
import traceback
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask
from django.utils import timezone

from queueworker.jobs.context import Job
from queueworker.rules.job import Outcome
from queueworker.storage.people.browse import JobInfo

_STATUS = {
    "scheduled": TaskResultStatus.READY,
    "ready": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
    "failed": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
}
_RAISED = (Outcome.EXCEPTION, Outcome.LOST_CONNECTION)
# Django wants an exception class for every error, also where the process was killed and nothing was raised.
_OTHER_CAUSE = "queueworker.JobFailed"
_STAND_INS: dict[str, str] = {
    Outcome.OOM_KILLED: "builtins.MemoryError",
    Outcome.TIMEOUT: "builtins.TimeoutError",
    Outcome.CRASHED: _OTHER_CAUSE,
    Outcome.INVALID_ARGS: _OTHER_CAUSE,
}
_ERRORS = (*_RAISED, *_STAND_INS)


def enqueued(task: Task, job_id: int, args: Sequence[Any], kwargs: dict[str, Any]) -> TaskResult:
    return TaskResult(
        task=task,
        id=str(job_id),
        status=TaskResultStatus.READY,
        enqueued_at=timezone.now(),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def running(task: Task, job: Job, args: Sequence[Any], kwargs: dict[str, Any]) -> TaskResult:
    """The result of a running task, without a query. Of earlier runs it has only how many there were."""
    now = timezone.now()
    return update(
        enqueued(_as_enqueued(task, job.queue), job.id, args, kwargs),
        status=TaskResultStatus.RUNNING,
        enqueued_at=None,
        started_at=now,
        last_attempted_at=now,
        worker_ids=[""] * (job.attempts - 1) + [socket.gethostname()],
    )


def stored(task: Task, job: JobInfo) -> TaskResult:
    tries = [run for run in job.runs if run.outcome in (*_ERRORS, Outcome.RELEASED)]
    workers = [run.worker for run in tries] + ([job.worker] if job.state in ("running", "succeeded") else [])
    errors = [_recorded(run.outcome, run.error or "") for run in tries if run.outcome in _ERRORS]
    if job.state == "cancelled" or (job.state == "failed" and job.failure_reason not in _ERRORS):
        errors.append(TaskError(exception_class_path=_OTHER_CAUSE, traceback=job.error or job.state))
    arguments = job.args
    return update(
        enqueued(task, job.id, arguments.get("args", []), arguments.get("kwargs") or {}),
        task=_as_enqueued(task, job.queue, job.priority),
        status=_STATUS[job.state],
        enqueued_at=_local(job.created_at),
        started_at=_local(tries[0].started_at if tries else job.started_at),
        last_attempted_at=_local(job.started_at or (tries[-1].started_at if tries else None)),
        finished_at=_local(job.finished_at),
        errors=errors,
        worker_ids=[worker or "" for worker in workers],
        _return_value=job.result,
    )


def raised(error: BaseException) -> TaskError:
    path = f"{type(error).__module__}.{type(error).__qualname__}"
    return TaskError(exception_class_path=path, traceback="".join(traceback.format_exception(error)))


def update(result: TaskResult, **fields: object) -> TaskResult:
    """A TaskResult is frozen, and this is how Django's own backends change one."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)
    return result


def _as_enqueued(task: Task, queue: str, priority: int | None = None) -> Task:
    try:
        return task.using(queue_name=queue, priority=priority)
    except InvalidTask:  # such as on an oom_queue that QUEUES does not list
        return task


def _recorded(outcome: str, text: str) -> TaskError:
    if outcome not in _RAISED:
        return TaskError(exception_class_path=_STAND_INS[outcome], traceback=text)
    # The first line is like "Timeout: too slow". The traceback repeats it with the module: "shop.Timeout: too slow".
    summary, _, details = text.partition("\n\n")
    name = summary.partition(":")[0]
    modules = re.findall(rf"^[ |]*([\w.<>]+\.)?{re.escape(name)}(?::|$)", details, re.MULTILINE)
    path = f"{modules[-1] or 'builtins.'}{name}" if modules else "builtins.Exception"
    return TaskError(exception_class_path=path, traceback=details or text)


def _local(moment: datetime | None) -> datetime | None:
    return timezone.make_naive(moment) if moment and moment.tzinfo and not settings.USE_TZ else moment
