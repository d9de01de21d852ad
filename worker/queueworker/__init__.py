"""Background jobs for Python on PostgreSQL. Every job ends in a recorded state, with its real cause."""

from importlib import import_module
from typing import TYPE_CHECKING

from queueworker.errors import (
    DatabaseError,
    DatabaseUnavailable,
    InvalidArguments,
    InvalidCheckpoint,
    InvalidInput,
    InvalidSetting,
    JobFailed,
    NotFound,
    QueueWorkerError,
    RunSuperseded,
    SchemaError,
)

if TYPE_CHECKING:
    from queueworker.jobs.app import App
    from queueworker.jobs.context import Fail, FailedJob, Job, Release, current_job, restart_worker
    from queueworker.jobs.definition import JobDefinition, PreparedJob
    from queueworker.jobs.middleware import CallNext
    from queueworker.jobs.workflows import batch, chain
    from queueworker.rules.new_job import Enqueued
    from queueworker.storage.connections.pool import override_database
else:
    # These load on first use, because every pytest run in the environment imports this package for its plugin.
    _MODULES = (
        "jobs.app",
        "jobs.context",
        "jobs.definition",
        "jobs.middleware",
        "jobs.workflows",
        "rules.new_job",
        "storage.connections.pool",
    )

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
        globals()[name] = value = next(getattr(module, name) for module in modules if hasattr(module, name))
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "App",
    "CallNext",
    "DatabaseError",
    "DatabaseUnavailable",
    "Enqueued",
    "Fail",
    "FailedJob",
    "InvalidArguments",
    "InvalidCheckpoint",
    "InvalidInput",
    "InvalidSetting",
    "Job",
    "JobDefinition",
    "JobFailed",
    "NotFound",
    "PreparedJob",
    "QueueWorkerError",
    "Release",
    "RunSuperseded",
    "SchemaError",
    "batch",
    "chain",
    "current_job",
    "override_database",
    "restart_worker",
]
