"""Functions that wrap every run of a job: `def middleware(job, call_next)`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from queueworker.errors import InvalidSetting
from queueworker.jobs.context import Job, running
from queueworker.jobs.signatures import takes


class CallNext(Protocol):
    """Runs the remaining middleware and the job, and returns what the job returned."""

    def __call__(self, job: Job = ..., /) -> Any: ...


Middleware = Callable[[Job, CallNext], Any]


def check_middleware(middleware: Middleware) -> Middleware:
    if not takes(middleware, 2):
        raise InvalidSetting(f"{middleware!r:.80} is not a function of (job, call_next)")
    return middleware


def is_async(middleware: Middleware) -> bool:
    return inspect.iscoroutinefunction(middleware) or inspect.iscoroutinefunction(type(middleware).__call__)


def check_fit(function: Callable[..., Any], middleware: Sequence[Middleware]) -> None:
    if not inspect.iscoroutinefunction(function) and (layer := next(filter(is_async, middleware), None)):
        raise InvalidSetting(
            f"{function.__name__} is not async, so the async middleware {getattr(layer, '__name__', layer)} "
            "cannot wrap it; write the middleware with plain `def`, which wraps both kinds"
        )


def wrap(run: Callable[[Job], Any], middleware: Sequence[Middleware]) -> Callable[[Job], Any]:
    """The first middleware is the outermost."""
    for layer in reversed(middleware):
        run = _wrap_once(run, layer)
    return run


def _wrap_once(run: Callable[[Job], Any], layer: Middleware) -> Callable[[Job], Any]:
    def call_next(job: Job | None = None, /) -> Any:
        return run(job or running.get())

    return lambda job: layer(job, call_next)
