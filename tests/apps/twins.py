"""Unique and debounced jobs."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import psycopg

from queueworker import App, current_job
from tests.support.ledger import recorded

app = App()


def work(key: str, note: str = "", gated: bool = False) -> None:
    with recorded(f"{key}{note}") as ledger:
        if gated:
            ledger.wait_at_gate(key)


only = app.job(name="only", unique=lambda key: key)(work)
limited = app.job(name="limited", unique=lambda key: key, concurrency_limit=1)(work)
freed = app.job(name="freed", unique=lambda key: key, unique_until="started")(work)
hourly = app.job(name="hourly", debounce="1h")(work)
latest = app.job(name="latest", debounce="1h", debounce_max="90m", unique=lambda key: key)(work)
quick = app.job(name="quick", debounce=0.2, debounce_max=0.4, unique=lambda key: key)(work)


@app.job(name="pages", unique=lambda way: way, tries=2, backoff=0)
def pages(way: str, page: int = 1) -> None:
    with recorded(f"{way} {page}") as ledger:
        if page == 2:
            return
        if way == "connection":
            with psycopg.connect(os.environ["QUEUEWORKER_DSN"]) as connection:
                pages.options(connection=connection).enqueue(way, 2)
        elif way == "thread":
            with ThreadPoolExecutor() as threads:
                threads.submit(pages.enqueue, way, 2).result()
        else:
            pages.enqueue(way, 2)
        ledger.wait_at_gate("pages")
        if way == "fails" or (way == "retried" and current_job().attempts == 1):
            raise ValueError(way)


@app.job(name="async_pages", unique=lambda: "one")
async def async_pages(page: int = 1) -> None:
    with recorded(f"async {page}") as ledger:
        if page == 1:
            await async_pages.enqueue_async(2)
            await asyncio.to_thread(ledger.wait_at_gate, "pages")
