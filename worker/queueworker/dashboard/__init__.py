"""The web dashboard: pages rendered on the server from `queueworker.control`. Needs the `dashboard` extra."""

from queueworker.errors import QueueWorkerError

try:
    from queueworker.dashboard.app import create_dashboard
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("jinja2", "markupsafe", "starlette"):
        raise
    raise QueueWorkerError(
        f"the dashboard needs {error.name}, which is not installed; install QueueWorker with its `dashboard` extra: "
        "pip install '/path/to/queueworker[dashboard]'"
    ) from None

__all__ = ["create_dashboard"]
