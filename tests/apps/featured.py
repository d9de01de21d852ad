"""Jobs for limits, chains, batches and the control API."""

import asyncio
import os
import time
from decimal import Decimal

from queueworker import App, Release, current_job
from tests.apps.hungry import fill
from tests.support.ledger import Ledger, recorded

app = App()


def work(key: str, seconds: float = 0, account: int = 0, gated: bool = False) -> None:
    with recorded(key) as ledger:
        time.sleep(seconds)
        if gated:
            ledger.wait_at_gate(key)


plain = app.job(name="plain")(work)
only = app.job(name="only", unique=True)(work)
one = app.job(name="one", concurrency_limit=1, tries=1)(work)
two = app.job(name="two", concurrency_limit=2, tries=1)(work)
per_account = app.job(name="per_account", concurrency_limit=1, limit_by="account")(work)
fair = app.job(name="fair", fair_by="account")(work)
paced = app.job(name="paced", rate_limit="4/s", tries=1)(work)
hourly = app.job(name="hourly", queue="slow", rate_limit="1/h")(work)


def fail_until_mended(key: str) -> None:
    with recorded(key) as ledger:
        if not ledger.entries("mended"):
            raise ValueError(key)


broken = app.job(name="broken")(fail_until_mended)
broken_unique = app.job(name="broken_unique", unique=True)(fail_until_mended)


@app.job(name="complete")
def complete(role: str) -> None:
    Ledger.of_this_test().write("completion", f"{role} {current_job().batch_id}")


@app.job(name="hog")
def hog() -> None:
    pages = fill(300)
    Ledger.of_this_test().wait_at_gate(len(pages))


@app.job(name="nap")
async def nap(key: str) -> None:
    with recorded(key) as ledger:
        while not ledger.entries("gate", key):
            await asyncio.sleep(0.02)


@app.job(name="answer")
def answer(kind: str) -> object:
    return {"price": Decimal("9.90"), "object": object(), "huge": "x" * 2**21, "nul": "a\0b"}[kind]


@app.job(name="long", tries=1)
def long() -> None:
    job = current_job()
    with recorded("long") as ledger:
        job.progress(Decimal(1), Decimal(4), note="a quarter")
        while not ledger.entries("gate", "long"):
            if job.stopping:
                raise Release()
            time.sleep(0.02)


@app.on_process_start
def opened() -> None:
    if Ledger.of_this_test().entries("unreachable"):
        raise ConnectionError("the search index is unreachable")
    Ledger.of_this_test().write("opened", os.getpid())


@app.on_process_stop
async def closed() -> None:
    Ledger.of_this_test().write("closed", os.getpid())
