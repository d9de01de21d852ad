"""Errors that a user can cause or has to act on. Each message stands alone and never holds a password."""


class QueueWorkerError(Exception):
    """Base of all our errors. The command line prints these without a traceback."""


class InvalidSetting(QueueWorkerError, ValueError):
    """An option, flag or connection string breaks a rule."""


class InvalidArguments(QueueWorkerError, TypeError, ValueError):
    """A job's arguments do not fit its function or cannot be stored. Nothing was enqueued."""


class InvalidCheckpoint(QueueWorkerError, ValueError):
    """A step's name or a value to save breaks a rule. Nothing was saved."""


class InvalidInput(QueueWorkerError):
    """A result that a job asks for in `inputs` could not be stored, has been deleted, or does not fit the type."""


class RunSuperseded(QueueWorkerError):
    """A run tried to save or to add members after it had lost its job. Nothing was written, and the run should end."""


class NotFound(QueueWorkerError, LookupError):
    """There is no job or batch with that id."""


class JobFailed(QueueWorkerError):
    """The job that was waited for has failed or was cancelled. If it was cancelled, `failure_reason` is None."""

    def __init__(self, message: str, failure_reason: str | None = None, error: str | None = None) -> None:
        super().__init__(message)
        self.failure_reason = failure_reason
        self.error = error


class SchemaError(QueueWorkerError):
    """The database's queueworker schema is missing, or too old or too new for this code."""


class DatabaseError(QueueWorkerError):
    """The database refused a statement."""

    def __init__(self, message: str, sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


class DatabaseUnavailable(DatabaseError):
    """The database could not be reached, or stopped answering. A write may or may not have been committed."""


class AccessDenied(DatabaseUnavailable):
    """The server refused the user, the password or the database name, so waiting will not help."""


def no_attribute(owner: object, name: str, celerys: dict[str, str]) -> AttributeError:
    """`celerys` says what to write in place of each of Celery's names."""
    advice = f"; that is Celery's name. Here, {celerys[name]}" if name in celerys else ""
    return AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}{advice}")
