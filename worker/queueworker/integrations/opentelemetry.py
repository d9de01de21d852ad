"""A span for each run, in the trace of whoever enqueued the job."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, propagate, trace

from queueworker.jobs.app import App
from queueworker.jobs.context import Job, Release
from queueworker.jobs.middleware import CallNext


def instrument(app: App, tracer_provider: trace.TracerProvider | None = None) -> None:
    """Call it where the app is defined, so that it runs in producers and in workers.

    Without a `tracer_provider`, the global one is used.
    """
    app.meta(_current_context)
    app.middleware(_Tracing(trace.get_tracer("queueworker", tracer_provider=tracer_provider)))


def _current_context() -> dict[str, str]:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return carrier


class _Tracing:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    def __call__(self, job: Job, call_next: CallNext) -> Any:
        with self._span(job):
            return call_next(job)

    async def around_async(self, job: Job, call_next: CallNext) -> Any:
        with self._span(job):
            return await call_next(job)

    @contextmanager
    def _span(self, job: Job) -> Iterator[None]:
        attributes: dict[str, str | int] = {
            "messaging.system": "queueworker",
            "messaging.operation.type": "process",
            "messaging.destination.name": job.queue,
            "messaging.message.id": str(job.id),
            "queueworker.attempts": job.attempts,
        }
        enqueuer = propagate.extract(job.meta)
        span = self._tracer.start_span(job.name, enqueuer, trace.SpanKind.CONSUMER, attributes)
        token = context.attach(trace.set_span_in_context(span, enqueuer))  # with the enqueuer's baggage
        try:
            yield
        except Release as release:
            span.set_attribute("queueworker.released_for", release.delay)
            raise
        except BaseException as error:  # also SystemExit, and the cancellation that ends a slow async job
            span.record_exception(error)
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
            raise
        finally:
            context.detach(token)
            span.end()
