"""What the CRD's patterns let through and our parsers do not, such as a duration of centuries."""

from queueworker.errors import InvalidSetting
from queueworker.units import parse_duration, parse_size
from queueworker_operator.pool import Problem, Spec


def spec_problem(spec: Spec) -> Problem | None:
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
