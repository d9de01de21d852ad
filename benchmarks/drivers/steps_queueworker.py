"""A workflow of ten steps: as one async job, as one plain job, and as a chain. $BENCH_FORM says which to enqueue."""

import asyncio
import os
import statistics
import time

import common
import psycopg

from queueworker import App, chain, current_job

STEPS = 10

app = App(common.DSN)


async def work_async(n: int) -> int:
    return n + 1


@app.job(name="async")
async def steps_async(i: int) -> None:
    common.mark(i)
    job = current_job()
    for n in range(STEPS):
        await job.step_async(f"step-{n}", lambda n=n: work_async(n))
    common.ended[i] = time.monotonic()


@app.job(name="plain")
def steps(i: int) -> None:
    common.mark(i)
    job = current_job()
    for n in range(STEPS):
        job.step(f"step-{n}", lambda n=n: n + 1)
    common.ended[i] = time.monotonic()


@app.job(name="link")
def link(i: int, n: int) -> int:
    if n == 0:
        common.mark(i)
    elif n == STEPS - 1:
        common.ended[i] = time.monotonic()
    return n + 1


@app.job(name="saves")
def saves(rounds: int = 1000) -> dict[str, float]:
    """The median milliseconds of a save, and of a small transaction with and without one."""
    job, times = current_job(), {"alone": [], "commit": [], "both": []}
    with psycopg.connect(common.DSN) as connection:
        connection.execute("CREATE TABLE imported (n integer)")
        for n in range(rounds):
            for kind, samples in times.items():
                began = time.monotonic()
                if kind == "alone":
                    job.save(n)
                else:
                    connection.execute("INSERT INTO imported VALUES (%s)", (n,))
                    if kind == "both":
                        job.save(n, connection=connection)
                    connection.commit()
                samples.append(1000 * (time.monotonic() - began))
    return {kind: statistics.median(samples) for kind, samples in times.items()}


def enqueue(i: int) -> None:
    if (form := os.environ["BENCH_FORM"]) == "chain":
        chain(*(link.prepare(i, n) for n in range(STEPS))).enqueue()
    else:
        app.definitions[form].enqueue(i)


if __name__ == "__main__":
    action, count = common.arguments()
    asyncio.run(common.produce(action, int(count), one=enqueue))
