"""What code inside a job can see and ask for."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

import msgspec
from msgspec import Struct

from queueworker.errors import QueueWorkerError
from queueworker.jobs.checkpoints import Checkpoints, Store
from queueworker.rules.call_options import OURS, users_part
from queueworker.rules.checkpoints import Position
from queueworker.rules.job import ClaimedJob
from queueworker.text import storable
from queueworker.units import Duration, parse_duration

if TYPE_CHECKING:  # they bring in psycopg, which is most of what our import would cost
    from queueworker.jobs.inputs import Inputs
    from queueworker.jobs.members import Members
    from queueworker.jobs.producer import Producer
    from queueworker.jobs.workflows import Member

T = TypeVar("T")

_first_use = threading.RLock()
_COMPLETES = f"{OURS}batch"  # a completion job from schema version 1 has its batch's id under this key of its meta


class Host(Protocol):
    """The process that a job runs in."""

    @property
    def stopping(self) -> bool: ...
    @property
    def store(self) -> Store: ...
    @property
    def producer(self) -> Producer: ...
    def progress(self, job_id: int, fraction: float, note: str | None) -> None: ...


class Job(Struct, gc=False):
    """The job that is running."""

    _claimed: ClaimedJob
    _host: Host
    _restart: bool = False
    _stopped: bool = False  # by a timeout or a cancel
    _over: bool = False  # its code has returned or raised
    _threads: tuple[int, ...] = ()  # the threads that are running its code, other than the main thread
    _checkpoints: Checkpoints | None = None  # made on first use, unless earlier runs have saved some
    _members: Members | None = None

    @property
    def id(self) -> int:
        return self._claimed.id

    @property
    def name(self) -> str:
        return self._claimed.name

    @property
    def queue(self) -> str:
        return self._claimed.queue

    @property
    def attempts(self) -> int:
        """The number of this try, from 1. Runs that were free of charge are not counted."""
        return self._claimed.attempts + 1

    @property
    def args(self) -> dict[str, Any]:
        """The arguments by name, as they are stored."""
        return msgspec.json.decode(self._claimed.args, type=dict[str, Any])

    @property
    def meta(self) -> dict[str, str]:
        """What the functions of `@app.meta` returned when the job was enqueued, and the `meta` of its call."""
        return users_part(self._claimed.meta or {})

    @property
    def batch_id(self) -> int | None:
        """The batch that the job is a member or a completion job of."""
        meta = self._claimed.meta or {}
        return int(meta[_COMPLETES]) if _COMPLETES in meta else self._claimed.batch_id

    @property
    def stopping(self) -> bool:
        """Whether the worker has begun to shut down. From then on `raise Release()` costs no try."""
        return self._host.stopping

    def progress(self, done: float, total: float = 1, note: str | None = None) -> None:
        """Say how far the job is. It never waits for the database, so it can be called in a tight loop."""
        fraction = min(max(float(done) / float(total), 0.0), 1.0) if total else 1.0
        self._host.progress(self.id, round(fraction, 3), note and storable(note[:200]))

    @property
    def saved(self) -> Any:
        """What this run or an earlier one last gave to `save`, as plain JSON data. At first it is None."""
        return self._use_checkpoints().saved

    def save(self, value: object, *, connection: object = None) -> None:
        """Keep `value` for later runs. With a `connection` it commits in that transaction, and without one at once."""
        self._use_checkpoints().save(value, connection)

    async def save_async(self, value: object, *, connection: object = None) -> None:
        await self._use_checkpoints().save_async(value, connection)

    @overload
    def step(self, name: str, function: Callable[[], object], *, type: type[T], connection: object = None) -> T: ...
    @overload
    def step(self, name: str, function: Callable[[], object], *, type: Any = Any, connection: object = None) -> Any: ...
    def step(self, name: str, function: Callable[[], object], *, type: Any = Any, connection: object = None) -> Any:
        """Call `function`, unless an earlier run has finished this step. Returns the result, rebuilt as `type`."""
        return self._use_checkpoints().step(name, function, type, connection)

    @overload
    async def step_async(
        self, name: str, function: Callable[[], Awaitable[object]], *, type: type[T], connection: object = None
    ) -> T: ...
    @overload
    async def step_async(
        self, name: str, function: Callable[[], Awaitable[object]], *, type: Any = Any, connection: object = None
    ) -> Any: ...
    async def step_async(
        self, name: str, function: Callable[[], Awaitable[object]], *, type: Any = Any, connection: object = None
    ) -> Any:
        return await self._use_checkpoints().step_async(name, function, type, connection)

    @overload
    def inputs(self, type: type[T]) -> Inputs[T]: ...
    @overload
    def inputs(self, type: Any = Any) -> Inputs[Any]: ...
    def inputs(self, type: Any = Any) -> Inputs[Any]:
        """The results of what the job has waited for, in the order given, each rebuilt as `type`."""
        from queueworker.jobs.inputs import Inputs

        return Inputs(self._host.producer.pool, self.id, type)

    @overload
    async def inputs_async(self, type: type[T]) -> Inputs[T]: ...
    @overload
    async def inputs_async(self, type: Any = Any) -> Inputs[Any]: ...
    async def inputs_async(self, type: Any = Any) -> Inputs[Any]:
        import asyncio

        return await asyncio.to_thread(self.inputs, type)

    def add_members(self, members: Iterable[Member]) -> None:
        """Add jobs, chains or batches to the batch that this job is a member of, unless an earlier run has."""
        from queueworker.jobs.definition import refuse_other_databases
        from queueworker.jobs.members import Members
        from queueworker.jobs.workflows import batch

        with _first_use:
            self._members = self._members or Members(self._claimed, self._host.producer.pool)
        given = batch(members)  # before the position is read, because a generator of members may use checkpoints
        refuse_other_databases([given.sample] if given.sample else [], self._host.producer)
        self._members.add(given, self._checkpoints.position if self._checkpoints else Position())

    async def add_members_async(self, members: Iterable[Member]) -> None:
        import asyncio

        await asyncio.to_thread(self.add_members, list(members))

    def _use_checkpoints(self) -> Checkpoints:
        if self._checkpoints:
            return self._checkpoints
        with _first_use:  # threads may share the job
            self._checkpoints = self._checkpoints or Checkpoints(self._claimed, self._host.store, {})
            return self._checkpoints

    def __repr__(self) -> str:
        return f"<Job {self.name} #{self.id}>"


class FailedJob(Struct, frozen=True, kw_only=True):
    """What an `on_failure` hook is given. The arguments are as stored, since they may be why the job failed."""

    id: int
    name: str
    queue: str
    args: dict[str, Any]
    attempts: int
    failure_reason: str
    error: str | None


running: ContextVar[Job] = ContextVar("queueworker.running")


def current_job() -> Job:
    try:
        return running.get()
    except LookupError:
        raise QueueWorkerError(
            "no job is running here: the function was called directly and not by a worker, "
            "or from a thread that was started without contextvars.copy_context().run"
        ) from None


def restart_worker() -> None:
    """Have this job's process replaced once the job has ended. Does nothing when the function is called directly."""
    if job := running.get(None):
        job._restart = True


class Release(Exception):
    """Raise it to run the job again after `delay`. That costs a try, but does not count as an exception."""

    def __init__(self, delay: Duration = 0) -> None:
        self.delay = parse_duration(delay)
        super().__init__(f"released for {self.delay:g} s")


class Fail(Exception):
    """Raise it to fail the job at once, however many tries remain."""
