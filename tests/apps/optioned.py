"""Jobs for the options of one call, and for expiry."""

import asyncio
import time

from queueworker import App, current_job
from tests.support.ledger import Ledger

app = App()
app.meta(lambda: {"source": "app", "region": "eu"})


@app.job(name="sleeps", timeout="1h")
def sleeps(seconds: float) -> dict[str, str]:
    time.sleep(seconds)
    return current_job().meta


@sleeps.on_failure
def slow_hook(job) -> dict[str, str]:
    time.sleep(0.5)
    return current_job().meta


@app.job(name="awaits", timeout="1h")
async def awaits(seconds: float) -> None:
    await asyncio.sleep(seconds)


@app.job(name="hurried", timeout=0.1)
def hurried(seconds: float) -> None:
    time.sleep(seconds)


@app.job(name="flaky", retry_on=ConnectionError, tries=4, backoff=0)
def flaky(bug: bool = False) -> None:
    raise KeyError if bug else ConnectionError


@app.job(name="blocks_the_loop")
async def blocks_the_loop() -> None:
    Ledger.of_this_test().write("start", "blocker")
    Ledger.of_this_test().wait_at_gate("blocker")


@app.job(name="perishable", expires="1h")
async def perishable(key: str) -> None:
    Ledger.of_this_test().write("start", key)
