"""What the Python drivers share: the body of every job, and the command line that the harness calls.

driver setup                            create the schema
driver bulk|one|one_async COUNT         enqueue no-op jobs 0 to COUNT-1, and print the seconds that it took
driver trickle COUNT                    enqueue them with pauses, and print when each call began
driver singly COUNT                     the same, each after the one before has ended
driver waits COUNT                      enqueue async jobs that wait 100 ms
driver flow COUNT                       keep 4,000 async jobs of 1 ms waiting, until COUNT have been enqueued
driver work MODE                        run a worker that is tuned for `drain`, `pickup`, `waits` or `flow`
"""

import asyncio
import inspect
import json
import mmap
import os
import random
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

DSN = os.environ["BENCH_DSN"]
PER_CALL = 1000
WAIT = 0.1
WAITING_AT_ONCE = 500
FLOW_AT_ONCE, FLOW_DEPTH, FLOW_PER_CALL = 256, 4000, 128
PADDING = "x" * 236  # with a job's number and the JSON around them, 256 bytes


def _shared(name: str) -> memoryview:
    with (Path(os.environ["BENCH_LEDGER"]) / name).open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0))


runs, started, ended = _shared("runs"), _shared("started").cast("d"), _shared("ended").cast("d")


def mark(i: int) -> None:
    runs[i] += 1
    started[i] = time.monotonic()


async def wait(i: int) -> None:
    mark(i)
    await asyncio.sleep(WAIT)
    ended[i] = time.monotonic()


async def flow(i: int, padding: str) -> None:
    mark(i)
    await asyncio.sleep(0.001)


async def keep_flowing(count: int, enqueue: Callable[[range], Awaitable[object]]) -> None:
    """The ledger tells how many jobs are waiting, so that no queue has to count them."""
    for first in range(0, count, FLOW_PER_CALL):
        while runs[max(0, first - 2 * FLOW_DEPTH) : first].tobytes().count(0) >= FLOW_DEPTH:
            await asyncio.sleep(0.005)
        await enqueue(range(first, min(first + FLOW_PER_CALL, count)))


async def produce(action: str, count: int, **calls: Callable[[Any], Any]) -> None:
    """`calls` has the peer's functions by action. `one` and `one_async` take a number, the others a range."""
    enqueue = calls.get(action) or calls.get("one_async" if "one" not in calls else "one")
    assert enqueue
    if action == "flow":
        await keep_flowing(count, enqueue)
        return
    ranges = [range(first, min(first + PER_CALL, count)) for first in range(0, count, PER_CALL)]
    first, *rest = ranges if action in ("bulk", "waits") else range(count)
    pauses, sent = random.Random(1), [0.0]

    if inspect.isawaitable(result := enqueue(first)):  # connecting is not timed
        await result
    began = time.monotonic()
    for item in rest:
        while action == "singly" and not ended[len(sent) - 1]:
            await asyncio.sleep(0.05)
        if action in ("trickle", "singly"):
            await asyncio.sleep(pauses.uniform(0.01, 0.03))
            sent.append(time.monotonic())
        if inspect.isawaitable(result := enqueue(item)):
            await result
    timed = count - (len(first) if isinstance(first, range) else 1)
    print(json.dumps({"rate": timed / (time.monotonic() - began), "sent": sent}))


def arguments() -> tuple[str, str]:
    return sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else ""
