"""Comparing waiting jobs with the call that a test expects, and showing both."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from queueworker.control import JobInfo
from queueworker.jobs.arguments import Misfit
from queueworker.jobs.definition import JobDefinition

_JOBS_SHOWN = 20
_CHARS_SHOWN = 200


class ExpectedCall:
    """A job with some of its arguments. Those that are left out may be anything."""

    def __init__(self, job: JobDefinition[..., Any], args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        if not isinstance(job, JobDefinition):
            raise TypeError(f"{job!r:.80} is not a job; give the function that @app.job decorates")
        try:
            # Without this check, a misspelt argument would match nothing, and assert_not_enqueued would pass.
            inspect.signature(job.function).bind_partial(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{job.name}: {error}") from None
        self._job = job
        self._arguments = dict(zip(inspect.signature(job.function).parameters, args, strict=False), **kwargs)

    def matches(self, waiting: JobInfo) -> bool:
        if waiting.name != self._job.name:
            return False
        actual = self._arguments_of(waiting)
        return all(name in actual and value == actual[name] for name, value in self._arguments.items())

    def __str__(self) -> str:
        return _call(self._job.name, self._arguments)

    def show(self, jobs: Sequence[JobInfo]) -> str:
        """A line for each job, and those with the expected name first."""
        lines = [
            f"  #{job.id} {_call(job.name, self._arguments_of(job))}, {job.state} on {job.queue}"
            for job in sorted(jobs, key=lambda job: job.name != self._job.name)[:_JOBS_SHOWN]
        ]
        if len(jobs) > _JOBS_SHOWN:
            lines.append(f"  and {len(jobs) - _JOBS_SHOWN:,} more")
        return "\n".join(lines)

    def _arguments_of(self, waiting: JobInfo) -> dict[str, Any]:
        """The arguments as the function would get them. Those of another job, or that do not fit, stay plain JSON."""
        try:
            if waiting.name == self._job.name:
                return self._job.arguments.decode(waiting.args_json.encode())
        except Misfit:
            pass
        return waiting.args


def _call(name: str, arguments: Mapping[str, object]) -> str:
    return f"{name}({', '.join(f'{key}={repr(value)[:_CHARS_SHOWN]}' for key, value in arguments.items())})"
