"""Turns an app into what a job process runs: for each name, middleware around decoding around the user's code."""

import contextvars
import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from time import monotonic
from typing import Any

import msgspec
from msgspec.structs import replace

from queueworker.jobs.app import App
from queueworker.jobs.checkpoints import Checkpoints
from queueworker.jobs.context import FailedJob, Job
from queueworker.jobs.lost_connection import ReleaseOnLostConnection
from queueworker.jobs.middleware import Middleware, check_fit, is_async, wrap
from queueworker.jobs.options import Options, resolve
from queueworker.rules.job import JobKind
from queueworker.rules.names import hook_name
from queueworker.runtime.children.event_loop import complete
from queueworker.runtime.children.failures import Expired, log
from queueworker.runtime.children.thread_bridge import as_async

_HOOKS_INHERIT = ("timeout", "lost_connection_delay", "lost_connection_errors")
_NEVER_AWAITABLE = frozenset(
    (type(None), bool, int, float, str, list, dict)
)  # asking `inspect` takes ten times as long


@dataclass(frozen=True)
class Runner:
    kind: JobKind
    run: Callable[[Job], Any]  # gives a coroutine if the job is async
    retry_on: tuple[type[BaseException], ...] | None


class Program:
    """An app, ready to run in a job process. `completer` awaits a result, by default on the process's loop."""

    def __init__(self, app: App, completer: Callable[[object], Any] | None = None) -> None:
        self.complete = completer or complete
        self.runners = _build_runners(app)
        self.schedules = {
            name: job.schedule() for name, job in app.definitions.items() if job.settings.cron or job.settings.every
        }
        self.producer = app.producer
        self._app = app

    def start(self) -> None:
        for hook in self._app.start_hooks:
            self.complete(hook())

    def stop(self) -> None:
        # The last job is over, and must not lend its name to what the hooks log.
        contextvars.Context().run(self._run_stop_hooks)

    def _run_stop_hooks(self) -> None:
        for hook in reversed(self._app.stop_hooks):
            try:
                self.complete(hook())
            except Exception:
                log.exception("an on_process_stop hook raised")


def _build_runners(app: App) -> dict[str, Runner]:
    runners = {}
    hook_options = resolve({name: app.defaults[name] for name in _HOOKS_INHERIT if name in app.defaults}, {})
    for name, job in app.definitions.items():
        call = _call_job(job.function, job.arguments.decode)
        if job.settings.unique:
            call = job.runs.around_async(call) if inspect.iscoroutinefunction(job.function) else job.runs.around(call)
        hook = _as_one([*app.failure_hooks, *filter(None, [job.hook])])
        runners[name] = _runner(name, job.function, call, job.settings, app.middlewares, has_hook=hook is not None)
        if hook:
            # A failure hook has no hook of its own. If it fails, it stays among the failed jobs and starts nothing.
            runners[hook_name(name)] = _runner(hook_name(name), hook, _call_hook(hook), hook_options, app.middlewares)
    return runners


def _as_one(hooks: Sequence[Callable[[FailedJob], object]]) -> Callable[[FailedJob], object] | None:
    if len(hooks) < 2:
        return next(iter(hooks), None)

    def on_failure(failed: FailedJob) -> None:
        with ExitStack() as stack:  # so that one which raises does not keep the others from running
            for hook in reversed(hooks):
                stack.callback(lambda hook: complete(hook(failed)), hook)

    return on_failure


def _runner(
    name: str,
    function: Callable[..., Any],
    call: Callable[[Job], Any],
    options: Options,
    app_middleware: Sequence[Middleware],
    has_hook: bool = False,
) -> Runner:
    is_coroutine = inspect.iscoroutinefunction(function)
    middleware = [*app_middleware, *options.middleware]
    if is_coroutine:
        run = wrap(call, [layer if is_async(layer) else as_async(layer) for layer in middleware])
    else:
        check_fit(function, app_middleware)
        run = wrap(_completing(call), middleware)
    if options.lost_connection_delay is not None:
        built_in = ReleaseOnLostConnection(options.lost_connection_delay, options.lost_connection_errors)
        run = built_in.around_async(run) if is_coroutine else built_in.around(run)
    kind = JobKind(replace(options.policy, has_hook=has_hook), is_coroutine, options.restart_after)
    return Runner(kind, _starting(run, is_coroutine), options.retry_on)


def _starting(run: Callable[[Job], Any], is_coroutine: bool) -> Callable[[Job], Any]:
    """Before any of the app's code: check that the job has not expired, and load what earlier runs have saved."""

    def resume(job: Job) -> Any:
        store = job._host.store
        job._checkpoints = Checkpoints(job._claimed, store, store.load(job._claimed))
        return run(job)

    async def resume_async(job: Job) -> Any:
        store = job._host.store
        job._checkpoints = Checkpoints(job._claimed, store, await store.load_async(job._claimed))
        return await run(job)

    def start(job: Job) -> Any:
        # A claimed job may still wait: behind other jobs, for a seat, or for a process to start.
        if (expires_at := job._claimed.expires_at) and monotonic() >= expires_at:
            raise Expired
        if job._claimed.has_checkpoints:
            return resume_async(job) if is_coroutine else resume(job)
        return run(job)

    return start


def _call_job(function: Callable[..., Any], decode: Callable[[bytes], dict[str, Any]]) -> Callable[[Job], Any]:
    return lambda job: function(**decode(job._claimed.args))


def _call_hook(hook: Callable[[FailedJob], object]) -> Callable[[Job], Any]:
    def call(job: Job) -> object:
        fields = job.args
        return hook(FailedJob(**fields | {"args": msgspec.json.decode(fields["args"])}))

    return call


def _completing(call: Callable[[Job], Any]) -> Callable[[Job], Any]:
    """A plain decorator hides that a function is async, and its coroutine would otherwise never run."""
    return lambda job: result if type(result := call(job)) in _NEVER_AWAITABLE else complete(result)
