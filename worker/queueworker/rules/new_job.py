"""A job on its way into the database."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal

from msgspec import Struct

from queueworker.errors import no_attribute

if TYPE_CHECKING:  # typing has defaults only from Python 3.13 on
    from typing_extensions import TypeVar

    R_co = TypeVar("R_co", covariant=True, default=Any)
else:
    from typing import TypeVar

    R_co = TypeVar("R_co", covariant=True)

MAX_ARGS_BYTES = 16 * 1024 * 1024
MAX_KEY_BYTES = 1000
MAX_PRIORITY = 1_000_000_000

# Goes between the arguments of several jobs, to the database and back. JSON cannot contain it.
ARGS_SEPARATOR = b"\x1e"

Occasion = Literal["on_success", "on_failure", "on_finish"]
# A call through the job's code, one that knows only its name, or the tick of a schedule.
Origin = Literal["code", "name", "tick"]


class Placement(Struct, frozen=True, gc=False):
    """Everything about a new job but its arguments."""

    name: str
    queue: str
    priority: int = 0
    run_at: datetime | None = None
    delay: float = 0.0  # from now by the database's clock, when there is no run_at
    unique_key: str | None = None
    meta: str | None = None  # a JSON object of strings
    rule: str | None = None  # a Rule as JSON. It holds while no worker has declared one.
    callers: tuple[int, ...] = ()  # of a unique job: the running jobs that may be enqueueing it
    origin: Origin = "code"


class NewJob(Struct, frozen=True, gc=False):
    placement: Placement
    args: bytes


# Those of the AsyncResult that Celery's .delay() returns.
_RESULT_ATTRIBUTES = {
    **dict.fromkeys(("get", "wait", "result"), "write app.control.wait(enqueued, timeout=…)"),
    **dict.fromkeys(("state", "status", "ready", "successful", "failed"), "read app.control.get(enqueued.id).state"),
    "revoke": "write app.control.cancel(enqueued.id)",
    "task_id": "write .id",
}


class Enqueued(Struct, Generic[R_co], frozen=True, gc=False):
    """The job's id. For a `duplicate` of a unique job nothing was added, and the id is that of its twin.

    The type parameter is what the job's function returns, and so what `control.wait` gives.
    """

    id: int
    duplicate: bool = False

    if not TYPE_CHECKING:  # a type checker that saw __getattr__ would accept any attribute

        def __getattr__(self, name: str) -> object:
            raise no_attribute(self, name, _RESULT_ATTRIBUTES)
