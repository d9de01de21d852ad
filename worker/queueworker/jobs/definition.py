"""A function that has been made a job, and the ways to enqueue it."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from enum import Enum
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Generic, Never, ParamSpec, TypeVar

import msgspec
from msgspec.structs import replace

from queueworker.errors import InvalidArguments, InvalidSetting, no_attribute
from queueworker.jobs.advice import CALL_OPTIONS, JOB_ATTRIBUTES
from queueworker.jobs.arguments import Arguments
from queueworker.jobs.context import FailedJob
from queueworker.jobs.keys import key_function
from queueworker.jobs.middleware import check_fit
from queueworker.jobs.options import Options, check_priority, refuse_unknown
from queueworker.jobs.own_runs import OwnRuns
from queueworker.jobs.signatures import check_hook, check_job_function
from queueworker.rules.call_options import stored_meta
from queueworker.rules.names import check_queue
from queueworker.rules.new_job import Enqueued, NewJob, Placement
from queueworker.rules.schedules import Schedule, schedule_of
from queueworker.units import Duration, parse_duration

if TYPE_CHECKING:
    from queueworker.jobs.producer import Producer

P = ParamSpec("P")
R = TypeVar("R")
Hook = TypeVar("Hook", bound=Callable[[FailedJob], object])


class PreparedJob(NewJob, frozen=True, gc=False):
    """A checked call that is not yet enqueued. It is for `App.enqueue_many`, `chain` and `batch`."""

    producer: Producer
    connection: Any
    own_meta: str | None  # only what `.options()` gave; the placement's meta also has what `@app.meta` added
    arguments: Arguments


def common_connection(jobs: Sequence[PreparedJob], connection: object, producer: Producer | None = None) -> object:
    """Check that the jobs can be enqueued together, and return the connection that they or the caller name, if any.

    `producer` is the one that will insert them. The default is that of the first job.
    """
    if not set(map(type, jobs)) <= {PreparedJob}:
        raise InvalidArguments("jobs are given as what `.prepare(…)` returns, as in job.prepare(i) for i in ids")
    if jobs:
        refuse_other_databases(jobs, producer or jobs[0].producer)
    connections = {id(job.connection): job.connection for job in jobs if job.connection is not None}
    if connection is not None:
        connections[id(connection)] = connection
    if len(connections) > 1:
        raise InvalidSetting("these jobs are enqueued in one transaction, but name different connections")
    return next(iter(connections.values()), None)


def refuse_other_databases(jobs: Sequence[PreparedJob], producer: Producer) -> None:
    """A job that is stored in another app's database would wait there for ever, since no worker there knows it."""
    for other, job in {job.producer: job for job in jobs if job.producer is not producer}.items():
        from queueworker.storage.connections.dsn import location  # it brings in psycopg

        here, there = location(producer.dsn), location(other.dsn)
        if here and there and here != there:
            raise InvalidSetting(
                f"{job.placement.name} belongs to an app on {there}, so it cannot be enqueued into {here}; "
                "enqueue it separately, with its own app. If that is one database, give both apps the same dsn"
            )


class Enqueuer(Generic[P, R]):
    """A job with the options of one call to `.options()`."""

    def __init__(self, definition: JobDefinition[P, R], placement: Placement, connection: object) -> None:
        self._definition = definition
        self._placement = placement
        self._connection = connection

    if not TYPE_CHECKING:  # a type checker that saw __getattr__ would accept any attribute

        def __getattr__(self, name: str) -> object:
            raise no_attribute(self, name, JOB_ATTRIBUTES)

    def options(
        self,
        *,
        connection: object = None,
        queue: str | None = None,
        priority: int | None = None,
        delay: Duration | None = None,
        run_at: datetime | None = None,
        timeout: Duration | None = None,
        tries: int | None = None,
        expires: Duration | None = None,
        meta: Mapping[str, str] | None = None,
        **unknown: Never,
    ) -> Enqueuer[P, R]:
        """With a `connection`, the job commits or rolls back with that connection's transaction."""
        try:
            if unknown:
                raise refuse_unknown(next(iter(unknown)), CALL_OPTIONS)
            placement = _place(self._placement, queue, priority, delay, run_at)
            placement = replace(placement, meta=stored_meta(placement.meta, meta, timeout, tries, expires))
        except InvalidSetting as error:
            raise InvalidSetting(f"cannot enqueue {self._placement.name}: {error}") from None
        return Enqueuer(self._definition, placement, self._connection if connection is None else connection)

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> PreparedJob:
        definition, placement = self._definition, self._placement
        arguments, producer = definition.arguments, definition.producer
        encoded = arguments.encode(arguments.by_name(args, kwargs))
        if definition.settings.unique:
            placement = replace(placement, unique_key=definition.unique_key(encoded), callers=definition.runs.callers())
        if producer.meta_sources:
            placement = replace(placement, meta=producer.meta(placement.meta))
        return PreparedJob(placement, encoded, producer, self._connection, self._placement.meta, arguments)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Enqueued[R]:
        return self._definition.producer.insert([self.prepare(*args, **kwargs)], self._connection)[0]

    async def enqueue_async(self, /, *args: P.args, **kwargs: P.kwargs) -> Enqueued[R]:
        return (await self._definition.producer.insert_async([self.prepare(*args, **kwargs)], self._connection))[0]


class JobDefinition(Enqueuer[P, R]):
    """What `@app.job` returns. Calling it runs the function here and now."""

    def __init__(self, function: Callable[P, R], name: str, settings: Options, producer: Producer) -> None:
        check_job_function(function)
        check_fit(function, settings.middleware)
        settings = _fit_to(function, settings)
        rule = msgspec.json.encode(settings.policy.rule).decode() if settings.policy.rule else None
        super().__init__(self, Placement(name, settings.queue, settings.priority, rule=rule), None)
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = name
        self.settings = settings
        self.producer = producer
        self.runs = OwnRuns()
        self._unique_key_of = key_function("unique", settings.unique, function) if callable(settings.unique) else None
        self.hook: Callable[[FailedJob], object] | None = None

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<JobDefinition {self.name}>"

    def on_failure(self, hook: Hook) -> Hook:
        """Run `hook` in a worker after every final failure of this job, whatever caused it."""
        if self.hook:
            raise InvalidSetting(f"job {self.name} already has an on_failure hook; call the second from the first")
        check_hook(hook, f"job {self.name}")
        self.hook = hook
        return hook

    @functools.cached_property
    def arguments(self) -> Arguments:
        # Built on first use. At import, an annotation may name a class that is defined further down.
        return Arguments(self.name, self.function)

    def schedule(self) -> Schedule:
        """The schedule that `cron` or `every` declares. `@app.meta` describes a caller, so a tick gets none of it."""
        settings, placement = self.settings, self._placement
        if settings.unique:
            placement = replace(placement, unique_key=self.unique_key(b"{}"))
        return schedule_of(NewJob(placement, b"{}"), settings.cron, settings.timezone, settings.every)

    def unique_key(self, encoded: bytes) -> str:
        if self._unique_key_of:
            return self._unique_key_of(self.arguments.decode(encoded))
        return hashlib.sha256(self.arguments.canonical(encoded)).hexdigest()


def _fit_to(function: Callable[..., Any], settings: Options) -> Options:
    """Check the options that name the function's parameters, such as `limit_by`, and add those parameters' defaults.

    The database computes keys from stored arguments, which lack the ones that the caller left out.
    """
    parameters = inspect.signature(function).parameters
    required = [name for name, p in parameters.items() if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    if (settings.cron or settings.every) and required:
        raise InvalidSetting(
            f"its schedule enqueues it without arguments, so `{required[0]}` needs a default; "
            "for a schedule with arguments, use app.schedules.set"
        )

    def with_defaults(option: str, names: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := [name for name in names if name not in parameters]:
            raise InvalidSetting(f"{option} names `{unknown[0]}`, and the arguments are ({', '.join(parameters)})")
        defaults = {name: None if name in required else parameters[name].default for name in names}
        return dict(msgspec.json.decode(msgspec.json.encode(defaults, enc_hook=_default_as_text)))

    policy = settings.policy
    if policy.limit:
        policy = replace(policy, limit=replace(policy.limit, key_args=with_defaults("limit_by", policy.limit.key_args)))
    if policy.fair_args:
        policy = replace(policy, fair_args=with_defaults("fair_by", policy.fair_args))
    if policy.debounce:
        simple = [name for name, p in parameters.items() if isinstance(p.default, str | int | float | Enum | None)]
        policy = replace(policy, debounce_defaults=with_defaults("debounce", dict.fromkeys(simple)))
    return dataclasses.replace(settings, policy=policy)


def _default_as_text(value: object) -> str:
    """A path becomes the same text as in stored arguments, so passing the default gives the same key as omitting it."""
    return str(value) if isinstance(value, PurePath) else repr(value)


def _place(
    placement: Placement, queue: str | None, priority: int | None, delay: Duration | None, run_at: datetime | None
) -> Placement:
    if queue is not None:
        placement = replace(placement, queue=check_queue(queue))
    if priority is not None:
        placement = replace(placement, priority=check_priority(priority))
    if delay is not None and run_at is not None:
        raise InvalidSetting("both delay and run_at are given; give one")
    if delay is not None:
        placement = replace(placement, delay=parse_duration(delay), run_at=None)
    if run_at is not None:
        if not isinstance(run_at, datetime) or run_at.utcoffset() is None:
            raise InvalidSetting(
                f"run_at is {run_at!r}, not a datetime with a time zone; use datetime.now(UTC) or pass tzinfo="
            )
        placement = replace(placement, delay=0.0, run_at=run_at)
    return placement
