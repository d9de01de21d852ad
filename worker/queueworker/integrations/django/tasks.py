"""A backend for `django.tasks`. Each task becomes a job of the project's App, named by its import path."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.core.checks import Error
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

from queueworker.errors import InvalidSetting
from queueworker.integrations.django import app, results
from queueworker.integrations.django.connections import DjangoReader
from queueworker.jobs.context import Release, current_job
from queueworker.storage.people.browse import NEWEST, get_job

# All tasks by import path. This is global, because Django makes a separate backend for each thread.
_tasks: dict[str, Task] = {}


class Backend(BaseTaskBackend):  # type: ignore[misc]
    """OPTIONS has the job options of all tasks, and OPTIONS["tasks"] those of single tasks, by import path."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: Task) -> None:
        super().validate_task(task)
        # Django keeps no list of its tasks, but it calls this whenever `@task` is applied.
        if task.module_path not in _tasks:
            self._define(task)

    def enqueue(self, task: Task, args: Sequence[Any], kwargs: dict[str, Any]) -> TaskResult:
        self.validate_task(task)
        args, kwargs = normalize_json(args), normalize_json(kwargs)
        run_at = task.run_after
        if run_at and timezone.is_naive(run_at):  # allowed with USE_TZ = False
            run_at = timezone.make_aware(run_at)
        job = app.definitions[task.module_path].options(
            queue=task.queue_name, priority=int(task.priority), run_at=run_at
        )
        result = results.enqueued(task, job.enqueue(args, kwargs).id, args, kwargs)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        text = str(result_id)
        is_id = text.isascii() and text.isdigit() and len(text) < len(str(NEWEST))
        job = get_job(DjangoReader(), int(text)) if is_id else None
        if job is None or (task := _find_task(job.name)) is None:
            raise TaskResultDoesNotExist(result_id)
        return results.stored(task, job)

    def check(self, **_: object) -> list[Error]:
        """For `manage.py check`: options under a mistyped path would otherwise apply to nothing, unnoticed."""
        return [
            Error(f"TASKS[{self.alias!r}] has options for {path!r}, which is not a task; write its import path")
            for path in self.options.get("tasks", {})
            if _find_task(path) is None
        ]

    def _define(self, task: Task) -> None:
        options = dict(self.options)
        options |= options.pop("tasks", {}).get(task.module_path, {})
        for name, argument in (("queue", "queue_name"), ("priority", "priority")):
            if name in options:
                raise InvalidSetting(f"TASKS[{self.alias!r}] has the option {name}; write @task({argument}=…) instead")
        options |= {"queue": task.queue_name, "priority": int(task.priority)}
        app.job(name=task.module_path, **options)(_as_job(task))
        app.extra_queues += sorted(self.queues.difference(app.extra_queues))
        _tasks[task.module_path] = task


def _find_task(path: str) -> Task | None:
    try:
        found = _tasks.get(path) or import_string(path)
    except ImportError:
        return None
    return found if isinstance(found, Task) else None


def _as_job(task: Task) -> Callable[..., Any]:
    """The job function that runs the task. Its parameters have defaults, because a schedule passes no arguments."""

    def run(args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None) -> Any:
        result = _start(task, args, kwargs or {})
        try:
            value = normalize_json(_call(task, result))
        except BaseException as error:
            _finish(result, error=error)
            raise
        _finish(result, value)
        return value

    async def run_async(args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None) -> Any:
        result = await sync_to_async(_start)(task, args, kwargs or {})
        try:
            value = normalize_json(await _call(task, result))
        except BaseException as error:
            await sync_to_async(_finish)(result, error=error)
            raise
        await sync_to_async(_finish)(result, value)
        return value

    return run_async if inspect.iscoroutinefunction(task.func) else run


def _start(task: Task, args: Sequence[Any], kwargs: dict[str, Any]) -> TaskResult:
    job, backend = current_job(), task.get_backend()
    # Only a task that asks for its context pays for reading its history.
    result = backend.get_result(str(job.id)) if task.takes_context else results.running(task, job, args, kwargs)
    task_started.send(type(backend), task_result=result)
    return result


def _call(task: Task, result: TaskResult) -> Any:
    context = [TaskContext(task_result=result)] if task.takes_context else []
    return task.func(*context, *result.args, **result.kwargs)


def _finish(result: TaskResult, value: object = None, error: BaseException | None = None) -> None:
    if isinstance(error, Release):
        return
    if error:
        result.errors.append(results.raised(error))
    status = TaskResultStatus.FAILED if error else TaskResultStatus.SUCCESSFUL
    results.update(result, status=status, finished_at=timezone.now(), _return_value=value)
    task_finished.send(type(result.task.get_backend()), task_result=result)
