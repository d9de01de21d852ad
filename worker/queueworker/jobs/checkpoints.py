"""The checkpoints of a running job: what earlier runs have saved, and what this one adds."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any, Protocol

import msgspec

from queueworker.errors import InvalidCheckpoint
from queueworker.rules.checkpoints import CURSOR, Checkpoint, Position
from queueworker.rules.encoding import ENCODING_ERRORS, encode, first_flaw
from queueworker.rules.job import ClaimedJob
from queueworker.rules.models import load_model
from queueworker.text import storable
from queueworker.units import MIB

MAX_VALUE_BYTES = MIB
# A resumed run reads all of its steps before it starts.
MAX_STEPS = 10_000
MAX_BYTES_OF_STEPS = 16 * MIB
MAX_NAME_CHARS = 200

# The innermost step that is running: its job's id, its name, and a token that is unique to this call of it.
_in_step: ContextVar[tuple[int, str, object] | None] = ContextVar("queueworker.in_step", default=None)


class Store(Protocol):
    """Reaches the database for a job that brings no connection. Each call returns once the database has answered."""

    def save(self, checkpoint: Checkpoint) -> None: ...
    async def save_async(self, checkpoint: Checkpoint) -> None: ...
    def load(self, job: ClaimedJob) -> dict[str, str]: ...
    async def load_async(self, job: ClaimedJob) -> dict[str, str]: ...


class Checkpoints:
    """The checkpoints of one run. `storage.producers` brings in psycopg, so it is imported only for a `connection`."""

    def __init__(self, job: ClaimedJob, store: Store, earlier: dict[str, str]) -> None:
        self._job = job
        self._store = store
        self._cursor = earlier.pop(CURSOR, "null")
        self._saves = 0
        self._earlier_steps = earlier
        self._steps = len(earlier)
        self._bytes = sum(len(value.encode()) for value in earlier.values())
        self._callers: dict[str, object] = {}  # the token of each step that this run has reached
        self._numbers = count(1)

    @property
    def saved(self) -> Any:
        return msgspec.json.decode(self._cursor)

    @property
    def position(self) -> Position:
        step = _in_step.get()
        name, call = step[1:] if step and step[0] == self._job.id else (None, None)
        return Position(name, call, self._saves)

    def save(self, value: object, connection: object) -> None:
        encoded = _encode(value, "the value").decode()
        self._write(CURSOR, encoded, connection)
        self._cursor = encoded
        self._saves += 1

    async def save_async(self, value: object, connection: object) -> None:
        encoded = _encode(value, "the value").decode()
        await self._write_async(CURSOR, encoded, connection)
        self._cursor = encoded
        self._saves += 1

    def step(self, name: str, function: Callable[[], object], kind: Any, connection: object) -> Any:
        with self._only_once(name, function):
            if name in self._earlier_steps:
                return _decode(name, self._earlier_steps[name], kind)
            if connection is None:
                return self._run(name, function, kind, None)
            from queueworker.storage.producers.checkpoints import explaining_refusal, transaction_on

            with explaining_refusal(self._job.id), transaction_on(connection):
                return self._run(name, function, kind, connection)

    async def step_async(self, name: str, function: Callable[[], object], kind: Any, connection: object) -> Any:
        with self._only_once(name, function):
            if name in self._earlier_steps:
                return _decode(name, self._earlier_steps[name], kind)
            if connection is None:
                return await self._run_async(name, function, kind, None)
            from queueworker.storage.producers.checkpoints import explaining_refusal, transaction_on_async

            with explaining_refusal(self._job.id):
                async with transaction_on_async(connection):
                    return await self._run_async(name, function, kind, connection)

    def _run(self, name: str, function: Callable[[], object], kind: Any, connection: object) -> Any:
        if inspect.isawaitable(value := function()):
            if inspect.iscoroutine(value):
                value.close()
            raise InvalidCheckpoint(f"the function of step {name!r} is async; use `await job.step_async(…)`")
        encoded, result = self._accept(name, value, kind)
        self._write(name, encoded, connection)
        return result

    async def _run_async(self, name: str, function: Callable[[], object], kind: Any, connection: object) -> Any:
        value = function()
        encoded, result = self._accept(name, await value if isinstance(value, Awaitable) else value, kind)
        await self._write_async(name, encoded, connection)
        return result

    @contextmanager
    def _only_once(self, name: str, function: object) -> Iterator[None]:
        """Check a step, and reserve its name for this run. If the step raises, the name can be used again."""
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_CHARS or storable(name) != name:
            raise InvalidCheckpoint(f"a step's name is text of 1 to {MAX_NAME_CHARS} characters, not {name!a:.250}")
        if not callable(function):
            raise InvalidCheckpoint(
                f"step {name!r} was given a {type(function).__name__}; pass a function, as in `lambda: upload(path)`"
            )
        if self._steps >= MAX_STEPS and name not in self._earlier_steps:
            raise InvalidCheckpoint(
                f"step {name!r} is over the limit of {MAX_STEPS:,} steps; in a loop, use `job.save`"
            )
        caller = object()
        if self._callers.setdefault(name, caller) is not caller:  # atomic, because threads may share the job
            raise InvalidCheckpoint(
                f"step {name!r} comes twice in this run; give each its own name, as in f'{name}:{{item.id}}'"
            )
        outer = _in_step.set((self._job.id, name, caller))
        try:
            yield
        except BaseException:
            del self._callers[name]
            raise
        finally:
            _in_step.reset(outer)

    def _accept(self, name: str, value: object, kind: Any) -> tuple[str, Any]:
        """The step's result as JSON, and decoded again. This run gets the decoded one, as a resumed run would."""
        encoded = _encode(value, f"the result of step {name!r}")
        if self._bytes + len(encoded) > MAX_BYTES_OF_STEPS:
            raise InvalidCheckpoint(
                f"with step {name!r}, this job's steps are over the limit of 16 MiB; "
                "store the data elsewhere and return a reference"
            )
        result = _decode(name, encoded, kind)
        self._steps += 1
        self._bytes += len(encoded)
        return encoded.decode(), result

    def _write(self, name: str, value: str, connection: object) -> None:
        if connection is None:
            return self._store.save(self._next(name, value))
        from queueworker.storage.producers.checkpoints import save_on

        return save_on(connection, self._next(name, value))

    async def _write_async(self, name: str, value: str, connection: object) -> None:
        if connection is None:
            return await self._store.save_async(self._next(name, value))
        from queueworker.storage.producers.checkpoints import save_on_async

        return await save_on_async(connection, self._next(name, value))

    def _next(self, name: str, value: str) -> Checkpoint:
        return Checkpoint(self._job.id, self._job.claim, next(self._numbers), name, value)


def _encode(value: object, what: str) -> bytes:
    try:
        encoded = encode(value)
    except ENCODING_ERRORS as error:
        raise InvalidCheckpoint(f"{what} cannot be stored as JSON ({error}); use an id or plain data") from None
    if len(encoded) > MAX_VALUE_BYTES:
        raise InvalidCheckpoint(
            f"{what} takes {len(encoded):,} bytes and the limit is 1 MiB; store the data elsewhere and use a reference"
        )
    if flaw := first_flaw(value, encoded, "value"):
        raise InvalidCheckpoint(f"{what} cannot be stored: {flaw}")
    return encoded


def _decode(name: str, encoded: str | bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(encoded, type=kind, dec_hook=load_model)
    except msgspec.ValidationError as error:
        raise InvalidCheckpoint(f"the result of step {name!r} does not fit its type: {error}") from None
