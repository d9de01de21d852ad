"""A job of every kind. Each writes its start and end to a ledger, so that the checker need not trust our tables.

A failover makes ids repeat. So each job also has a `mark`, the round of the load that enqueued it.
"""

import asyncio
import ctypes
import functools
import itertools
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psycopg

from queueworker import App, DatabaseUnavailable, Fail, Release, current_job

app = App(lost_connection_delay=0.5)

CONCURRENCY_LIMIT = 2
RATE_PER_SECOND = 5
TICK_SECONDS = 2
DEBOUNCE = 0.05
EXPIRES = 0.3
PAGES = 4
FLAKY_RUNS = 3
TIDYING_SECONDS = 0.7  # longer than the default timeout_grace
HOG_MIB = int(os.environ.get("CHAOS_HOG_MIB", "400"))

# Made once for each start of a worker, because a restarted container has the same name and the same pids again.
_LIFE = secrets.token_hex(3)
_run_numbers = itertools.count()


@functools.cache
def _ledger(_pid: int) -> int:
    return os.open(os.environ["CHAOS_LEDGER"], os.O_WRONLY | os.O_APPEND)


@contextmanager
def recorded(mark: int) -> Iterator[Callable[..., None]]:
    """Writes the start and the end. The run can add notes of its own, each a word and a number."""
    pid, worker = os.getpid(), os.environ["QUEUEWORKER_POD_NAME"]
    run = f"{current_job().id} {mark} {worker} {_LIFE} {pid} {next(_run_numbers)}"

    def note(word: str, value: int = 0) -> None:
        line = f"{word} {run} {value} {time.monotonic():.6f}"
        # A kill can tear a write that spans two pages, which lines of 128 bytes never do.
        os.write(_ledger(pid), f"{line:127}\n".encode())

    note("start")
    yield note
    note("end")


def _sleeper(name: str, **options):
    @app.job(name=name, **options)
    def job(seconds: float = 0, key: int = 0, mark: int = 0) -> int | None:
        with recorded(mark):
            if seconds:
                time.sleep(seconds)
        return mark if seconds else None  # quick jobs keep to the path for jobs without a value

    return job


def _async_sleeper(name: str, **options):
    @app.job(name=name, queue="io", **options)
    async def job(seconds: float, mark: int = 0) -> int:
        with recorded(mark):
            await asyncio.sleep(seconds)
        return mark

    return job


def _doze(seconds: float) -> None:
    """Unlike one long sleep, this can be stopped in a thread too."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        time.sleep(0.02)


plain = _sleeper("plain")
waiting = _async_sleeper("waiting")
unique = _sleeper("unique", unique=lambda key: key)
once = _sleeper("once", at_most_once=True)
alone = _sleeper("alone", alone=True)
too_slow = _sleeper("too_slow", timeout=0.2)
perishable = _sleeper("perishable", expires=EXPIRES)
completion = _sleeper("completion")
page = _sleeper("page", fair_by="key")

limited = _sleeper("limited", concurrency_limit=CONCURRENCY_LIMIT, limit_group="places", fair_by="mark")
limited_async = _async_sleeper("limited_async", concurrency_limit=CONCURRENCY_LIMIT, limit_group="places")
one_per_key = _sleeper("one_per_key", concurrency_limit=1, limit_by="key")
rated = _sleeper("rated", rate_limit=f"{RATE_PER_SECOND}/s", limit_group="rate")
rated_too = _sleeper("rated_too", rate_limit=f"{RATE_PER_SECOND}/s", limit_group="rate")
fair = _sleeper("fair", fair_by="key")

tick = _sleeper("tick", cron=f"*/{TICK_SECONDS} * * * * *")
beat = _sleeper("beat", every=TICK_SECONDS)

# These differ from `plain` only by what the load does with them.
delayed = _sleeper("delayed")
hurried = _sleeper("hurried")
deleted = _sleeper("deleted")
expiring_call = _sleeper("expiring_call")
lasting_call = _sleeper("lasting_call", expires=EXPIRES)


@app.job(name="debounced", debounce=DEBOUNCE, debounce_max=0.5, unique=lambda mark: mark)
def debounced(version: int, mark: int = 0) -> None:
    with recorded(mark) as note:
        note("version", version)
        time.sleep(0.15)


@app.job(name="continued", unique=lambda: "one")
def continued(pages: int, mark: int = 0) -> None:
    with recorded(mark):
        if pages > 1:
            with suppress(DatabaseUnavailable):
                continued.enqueue(pages - 1, mark)
        time.sleep(0.05)


@app.job(name="resuming", tries=1000)
def resuming(mark: int = 0) -> None:
    """Its own writes are `page` jobs. Their keys count up from what its first step has drawn."""
    job = current_job()
    with recorded(mark), psycopg.connect(os.environ["QUEUEWORKER_DSN"], connect_timeout=2) as connection:
        write = functools.partial(page.options(connection=connection).enqueue, mark=mark)
        first = job.step("draw", lambda: secrets.randbelow(10**9))
        for n in range(job.saved or 0, PAGES):
            write(key=first + n)
            job.save(n + 1, connection=connection)
            time.sleep(0.05)
            connection.commit()
        job.step("last page", lambda: write(key=first + PAGES).id, connection=connection)


@app.job(name="stepping")
def stepping(mark: int = 0) -> None:
    """Its checkpoints go through the supervisor. It stops halfway once, so that it has to resume."""
    job = current_job()
    with recorded(mark) as note:
        note("drew", job.step("draw", lambda: secrets.randbelow(10**9)))
        note("resumed", job.saved or 0)
        for n in range(job.saved or 0, PAGES):
            job.save(n + 1)
            note("saved", n + 1)
            if job.attempts == 1 and n == 1:
                raise Release(0.1)


@app.job(name="value")
def value(key: int, mark: int = 0) -> list[int]:
    with recorded(mark):
        return [mark, key]


@app.job(name="echo")
def echo(key: int = 0, mark: int = 0) -> list[object]:
    with recorded(mark):
        return list(current_job().inputs())


@app.job(name="splitting")
def splitting(mark: int = 0) -> str:
    """Adds the values 4, 5 and 6 to its batch. Its first run stops between an addition and the save for it."""
    job = current_job()
    with recorded(mark):
        job.add_members([value.prepare(4, mark)])
        for key in range(job.saved or 5, 7):
            job.add_members([value.prepare(key, mark)])
            if job.attempts == 1:
                raise Release(0.1)
            job.save(key + 1)
    return "split"


@app.job(name="released")
def released(mark: int = 0) -> None:
    with recorded(mark):
        if current_job().attempts == 1:
            raise Release(0.1)


@app.job(name="flaky", retry_on=ConnectionError, backoff=0.05)
def flaky(key: int = 0, mark: int = 0) -> None:
    """`key` repeats the `tries` of the call, if it gave any."""
    job = current_job()
    with recorded(mark) as note:
        note("meta", int(job.meta.get("mark", -1)))
        if job.attempts < FLAKY_RUNS:
            raise ConnectionError("on purpose")


@app.job(name="raising", retry_on=ConnectionError)
def raising(mark: int = 0) -> None:
    with recorded(mark):
        raise ValueError("on purpose")


@app.job(name="mended")
def mended(mark: int = 0) -> None:
    """Fails, and succeeds when it is retried by hand."""
    job = current_job()
    with recorded(mark):
        if not job.saved:
            job.save(1)
            raise Fail("on purpose")


@app.job(name="unwanted")
def unwanted(mark: int = 0) -> None:
    """Runs long enough to be cancelled."""
    with recorded(mark):
        _doze(8)


@app.job(name="tidy", timeout_grace=20)
def tidy(mark: int = 0) -> None:
    """Its timeout comes with the call."""
    with recorded(mark) as note:
        try:
            _doze(30)
        finally:
            note("tidying")
            time.sleep(TIDYING_SECONDS)
            note("tidied")


@app.job(name="crashing")
def crashing(mark: int = 0) -> None:
    with recorded(mark):
        ctypes.string_at(0)


@app.job(name="hog")
def hog(mark: int = 0) -> None:
    with recorded(mark):
        pages = [b"\x01" * 2**20 for _ in range(HOG_MIB)]
        time.sleep(30 if pages else 0)  # until the guard, which may be frozen, has seen it


@app.on_failure
def hook(job) -> None:
    with recorded(-job.id):
        pass
