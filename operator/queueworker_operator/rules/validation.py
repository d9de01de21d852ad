"""Why a spec that the CRD has accepted cannot be used: our parsers refuse it, or the API server does."""

from http import HTTPStatus

from queueworker.errors import InvalidSetting
from queueworker.units import parse_duration, parse_size
from queueworker_operator.pool import WORKER_CONTAINER, Problem, Spec

# Server-side apply answers a mistyped field with status 500, as it does an outage of etcd. This text tells them apart.
_MALFORMED = "failed to create typed patch object"


def spec_problem(spec: Spec) -> Problem | None:
    """Finds values that match the CRD's patterns and are out of range, such as a duration of 200 years."""
    sizes = {"memory": spec.memory, "recycleMemory": spec.recycle_memory}
    durations = {
        "maxTime": spec.max_time,
        "shutdownTimeout": spec.shutdown_timeout,
        "keepSucceeded": spec.keep_succeeded,
        "autoscaling.targetWait": spec.autoscaling.target_wait if spec.autoscaling else None,
        "autoscaling.scaleDownDelay": spec.autoscaling.scale_down_delay if spec.autoscaling else None,
    }
    for field, value in (sizes | durations).items():
        try:
            if value is not None:
                (parse_size if field in sizes else parse_duration)(value)
        except InvalidSetting as error:
            return Problem("SpecInvalid", f"spec.{field}: {error}. Until then the pool's pods stay as they are.")
    return None


def deployment_problem(status: int | None, message: str) -> Problem | None:
    """Why the API server has refused the pool's Deployment. None if the error is not about the pool, and will pass."""
    if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY) or _MALFORMED in message:
        advice = f"Check spec.template, where the worker's container is named `{WORKER_CONTAINER}`"
        return Problem("DeploymentRejected", f"{advice}: {message}")
    if status == HTTPStatus.FORBIDDEN:
        return Problem(
            "DeploymentRejected", f"A policy, a quota or the operator's role forbids the Deployment: {message}"
        )
    return None
