"""A job of every kind. Each writes its start and end to a ledger, so that the checker need not trust our tables.

A failover makes ids repeat. So each job also has a `mark`, the round of the load that enqueued it.
"""

import asyncio
import ctypes
import functools
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg

from queueworker import App, DatabaseUnavailable, Release, current_job

app = App()

CONCURRENCY_LIMIT = 2
TICK_SECONDS = 2
RATE_PER_SECOND = 5
EXPIRES = 0.3
PAGES = 4
HOG_MIB = 400

# Made once for each start of a worker, because a restarted container has the same name and the same pids again.
_LIFE = secrets.token_hex(3)


@functools.cache
def _ledger(_pid: int) -> int:
    return os.open(os.environ["CHAOS_LEDGER"], os.O_WRONLY | os.O_APPEND)


def _note(event: str, mark: int) -> None:
    pid, worker = os.getpid(), os.environ["QUEUEWORKER_POD_NAME"]
    line = f"{event} {current_job().id} {mark} {worker} {_LIFE} {pid} {time.monotonic():.6f}"
    # A kill can tear a write that spans two pages, which lines of 128 bytes never do.
    os.write(_ledger(pid), f"{line:127}\n".encode())


@contextmanager
def recorded(mark: int) -> Iterator[None]:
    _note("start", mark)
    yield
    _note("end", mark)


def _sleeper(name: str, **options):
    @app.job(name=name, **options)
    def job(seconds: float = 0, key: int = 0, mark: int = 0) -> int | None:
        with recorded(mark):
            if seconds:
                time.sleep(seconds)
        return mark if seconds else None  # quick jobs keep to the path for jobs without a value

    return job


plain = _sleeper("plain")
unique = _sleeper("unique", unique=lambda key: key)
debounced = _sleeper("debounced", debounce=0.02, debounce_max=0.5)
once = _sleeper("once", at_most_once=True)
alone = _sleeper("alone", alone=True)
limited = _sleeper("limited", concurrency_limit=CONCURRENCY_LIMIT, limit_group="chaos", fair_by="mark")
rated = _sleeper("rated", rate_limit=f"{RATE_PER_SECOND}/s")
too_slow = _sleeper("too_slow", timeout=0.2)
tick = _sleeper("tick", cron=f"*/{TICK_SECONDS} * * * * *")
perishable = _sleeper("perishable", expires=EXPIRES)
page = _sleeper("page", fair_by="key")
completion = _sleeper("completion")


@app.job(name="waiting", queue="io")
async def waiting(seconds: float, mark: int = 0) -> int:
    with recorded(mark):
        await asyncio.sleep(seconds)
    return mark


@app.job(name="continued", unique=lambda: "one")
def continued(pages: int, mark: int = 0) -> None:
    with recorded(mark):
        if pages > 1:
            with suppress(DatabaseUnavailable):
                continued.enqueue(pages - 1, mark)
        time.sleep(0.05)


@app.job(name="resuming", tries=1000, lost_connection_delay=0.5)
def resuming(mark: int = 0) -> None:
    """Its own writes are `page` jobs, whose keys count up from what its step has drawn."""
    job = current_job()
    with recorded(mark), psycopg.connect(os.environ["QUEUEWORKER_DSN"], connect_timeout=2) as connection:
        first = job.step("draw", lambda: secrets.randbelow(10**9))
        for n in range(job.saved or 0, PAGES):
            page.options(connection=connection).enqueue(key=first + n, mark=mark)
            job.save(n + 1, connection=connection)
            time.sleep(0.05)
            connection.commit()


@app.job(name="released")
def released(mark: int = 0) -> None:
    with recorded(mark):
        if current_job().attempts == 1:
            raise Release(0.1)


@app.job(name="raising", retry_on=ConnectionError)
def raising(mark: int = 0) -> None:
    with recorded(mark):
        raise ValueError("on purpose")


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
