"""The App: a set of jobs, their defaults and their database."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, overload

from queueworker.errors import InvalidSetting, no_attribute
from queueworker.jobs.advice import APP_ATTRIBUTES
from queueworker.jobs.context import FailedJob
from queueworker.jobs.definition import Hook, JobDefinition, PreparedJob, common_connection
from queueworker.jobs.middleware import Middleware, check_middleware
from queueworker.jobs.options import JobOptions, check, resolve
from queueworker.jobs.producer import Producer
from queueworker.jobs.schedules import Schedules
from queueworker.jobs.script_names import possible_names
from queueworker.jobs.signatures import check_hook, result_type
from queueworker.rules.names import check_job_name
from queueworker.rules.new_job import Enqueued
from queueworker.storage.connections.sources import Dsn

if TYPE_CHECKING:
    from queueworker.control import Control

P = ParamSpec("P")
R = TypeVar("R")
M = TypeVar("M", bound=Middleware)
H = TypeVar("H", bound=Callable[[], object])
Source = TypeVar("Source", bound=Callable[[], Mapping[str, str]])


class App:
    """A set of jobs and their database. Job options that are given here are the defaults of all its jobs.

    It connects on first use. `dsn` is a connection string, or a function that is called for one at each connect.
    Without `dsn`, it uses $QUEUEWORKER_DSN, or else the file that $QUEUEWORKER_DSN_FILE names.
    """

    def __init__(self, dsn: Dsn | None = None, *, pool_size: int = 8, **defaults: Unpack[JobOptions]) -> None:
        if inspect.iscoroutinefunction(dsn):
            raise InvalidSetting("App: dsn is an async function; give a plain one, which is never run on an event loop")
        if not (dsn is None or isinstance(dsn, str) or callable(dsn)):
            raise InvalidSetting(f"App: dsn is a {type(dsn).__name__}; give a string, or a function that returns one")
        if isinstance(dsn, str) and all(map(str.isidentifier, dsn.split("."))):  # as in Celery("billing")
            raise InvalidSetting(
                "App: the first argument is a connection string, and not a name for the app; "
                "write App() to use $QUEUEWORKER_DSN"
            )
        if pool_size < 1:
            raise InvalidSetting(f"App: pool_size is {pool_size}; it must be 1 or more")
        try:
            self.defaults = check(defaults, beside=("dsn", "pool_size"))
        except InvalidSetting as error:
            raise InvalidSetting(f"App: {error}") from None
        for timing in self.defaults.keys() & {"cron", "every"}:
            raise InvalidSetting(f"App: {timing} would schedule every job; give it to @app.job")
        self.middlewares: list[Middleware] = list(self.defaults.pop("middleware", ()))
        self.definitions: dict[str, JobDefinition[..., Any]] = {}
        self.start_hooks: list[Callable[[], object]] = []
        self.stop_hooks: list[Callable[[], object]] = []
        self.failure_hooks: list[Callable[[FailedJob], object]] = []
        self.extra_queues: list[str] = []  # a worker serves these by default, besides the queues of the jobs
        self.producer = Producer(dsn, pool_size)

    if not TYPE_CHECKING:  # a type checker that saw __getattr__ would accept any attribute

        def __getattr__(self, name: str) -> object:
            raise no_attribute(self, name, APP_ATTRIBUTES)

    @property
    def control(self) -> "Control":
        """For looking at jobs and changing them, on the app's own connections."""
        from queueworker.control import Control  # it brings in psycopg

        return Control(self.producer.pool, self._result_type)

    def _result_type(self, name: str) -> Any:
        """Raises KeyError for a job of another app. For a job of a script, any of its `possible_names` will do."""
        in_scripts = (job for job in self.definitions.values() if name in possible_names(job.function))
        if job := self.definitions.get(name) or next(in_scripts, None):
            return result_type(job.function)
        raise KeyError(name)

    @property
    def schedules(self) -> Schedules:
        """For setting and removing schedules at run time."""
        return Schedules(self.producer)

    @overload
    def job(self, function: Callable[P, R], /) -> JobDefinition[P, R]: ...

    @overload
    def job(
        self, /, *, name: str | None = None, **options: Unpack[JobOptions]
    ) -> Callable[[Callable[P, R]], JobDefinition[P, R]]: ...

    def job(
        self, function: Callable[..., Any] | None = None, /, *, name: str | None = None, **options: Unpack[JobOptions]
    ) -> object:
        """Make a function a job. Its name, "module.function" by default, is what the database stores."""

        def define(function: Callable[P, R]) -> JobDefinition[P, R]:
            if not callable(function):
                raise InvalidSetting(f"@app.job takes options by name, such as @app.job(name={function!r})")
            names = possible_names(function) if name is None else [name]
            job_name = check_job_name(names[0])
            try:
                definition = JobDefinition(function, job_name, resolve(self.defaults, options), self.producer)
                self._add(definition)
            except InvalidSetting as error:
                raise InvalidSetting(f"job {job_name}: {error}") from None
            self.producer.script_names.add(names)
            return definition

        return define if function is None else define(function)

    def middleware(self, middleware: M) -> M:
        """Wrap every run of every job in `middleware(job, call_next)`. The first one added is the outermost."""
        self.middlewares.append(check_middleware(middleware))
        return middleware

    def on_failure(self, hook: Hook) -> Hook:
        """Run `hook` in a worker after every final failure of any job, before that job's own hook."""
        check_hook(hook, "@app.on_failure")
        self.failure_hooks.append(hook)
        return hook

    def on_process_start(self, hook: H) -> H:
        """Run `hook` in each job process before its first job."""
        self.start_hooks.append(hook)
        return hook

    def on_process_stop(self, hook: H) -> H:
        """Run `hook` in each job process that is replaced or shut down, but not in one that is killed."""
        self.stop_hooks.append(hook)
        return hook

    def meta(self, source: Source) -> Source:
        """Call `source` whenever a job is prepared. The strings that it returns arrive as `job.meta`."""
        self.producer.meta_sources.append(source)
        return source

    def enqueue_many(self, jobs: Iterable[PreparedJob], *, connection: object = None) -> list[Enqueued]:
        """Enqueue all of the jobs or none. The results are in the same order."""
        prepared = list(jobs)
        return self.producer.insert(prepared, common_connection(prepared, connection, self.producer))

    async def enqueue_many_async(self, jobs: Iterable[PreparedJob], *, connection: object = None) -> list[Enqueued]:
        prepared = list(jobs)
        return await self.producer.insert_async(prepared, common_connection(prepared, connection, self.producer))

    def close(self) -> None:
        """Close the app's own connections. It opens new ones if it is used again."""
        self.producer.close()

    def _add(self, definition: JobDefinition[..., Any]) -> None:
        other = self.definitions.get(definition.name)
        # The same function may come twice: its module was reloaded, or was both imported and run as a script.
        if other and _source(other.function) != _source(definition.function):
            raise InvalidSetting("another job has this name; give one of them name=")
        if (limit := definition.settings.policy.limit) and limit.limit_group:
            for name, member in self.definitions.items():
                if name != definition.name and limit.disagrees_with(member.settings.policy.limit):
                    raise InvalidSetting(
                        f"{name} is in the limit_group {limit.limit_group!r} too, with other limits; give them the "
                        "same concurrency_limit, rate_limit and limit_by. A single limit_by argument may differ in name"
                    )
        self.definitions[definition.name] = definition


def _source(function: Callable[..., Any]) -> object:
    """The function's file and line. Functions that a factory makes share those, so each of them stands for itself."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    from_factory = "<locals>" in getattr(function, "__qualname__", "")
    return (Path(code.co_filename).resolve(), code.co_firstlineno) if code and not from_factory else function
