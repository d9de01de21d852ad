"""Jobs that save their progress."""

import asyncio
import os
import random
import signal
import time
from dataclasses import dataclass
from datetime import date

import psycopg

from queueworker import App, Release, RunSuperseded, current_job
from tests.support.ledger import Ledger

app = App()

ROWS = 630


@dataclass
class Receipt:
    day: date


def note(key: str) -> Receipt:
    Ledger.of_this_test().write("step", key)
    return Receipt(date(2030, 1, 2))


def connect() -> psycopg.Connection:
    return psycopg.connect(os.environ["QUEUEWORKER_DSN"])


@app.job(tries=25, backoff=0)
def import_rows(seed: int) -> None:
    """Its first twenty runs are killed, each at another point between the writes, the save and the commit."""
    job = current_job()
    fuse = random.Random(seed + job.attempts).randrange(1, 36) if job.attempts <= 20 else -1

    def burn() -> None:
        nonlocal fuse
        if not (fuse := fuse - 1):
            os.kill(os.getpid(), signal.SIGKILL)

    with connect() as connection:
        for first in range(job.saved or 0, ROWS, 3):
            connection.execute("INSERT INTO imported SELECT generate_series(%s::int, %s::int)", (first, first + 2))
            burn()
            job.save(first + 3, connection=connection)
            burn()
            connection.commit()
            burn()


@app.job
def two_runs(key: str) -> list[str]:
    job = current_job()
    receipt = job.step("first", lambda: note(key), type=Receipt)
    assert job.step("large", lambda: key * 200_000) == key * 200_000
    if job.saved is None:
        job.save(repr(receipt))
        raise Release
    return [job.saved, repr(receipt)]


@app.job
async def two_runs_async(key: str) -> list[str]:
    job = current_job()
    receipt = await job.step_async("first", lambda: asyncio.to_thread(note, key), type=Receipt)
    assert job.step("on the loop", lambda: key) == await asyncio.to_thread(job.step, "in a thread", lambda: key)
    if job.saved is None:
        await job.save_async(repr(receipt))
        raise Release
    return [job.saved, repr(receipt)]


@app.job
def saves_at_gate(key: str) -> None:
    ledger = Ledger.of_this_test()
    ledger.write("start", key)
    ledger.wait_at_gate(key)
    ledger.write("saving", key)
    try:
        current_job().save(key)
    except RunSuperseded:
        ledger.write("refused", key)
    else:
        ledger.write("saved", key)


@app.job(timeout=1)
def saves_for_ever() -> None:
    while True:
        current_job().save([time.time(), "x" * 500_000])


@app.job(oom_queue="large")
def ill_fated() -> None:
    """It meets a deploy, then runs out of memory, then has a bug."""
    job, ledger = current_job(), Ledger.of_this_test()
    job.step("first", lambda: note("first"))
    job.save((job.saved or 0) + 1)
    if job.saved == 1:
        ledger.write("start", "deploy")
        ledger.wait_at_gate("never")
    elif job.saved < 4:
        raise MemoryError if job.saved == 2 else ValueError
