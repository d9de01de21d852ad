"""A workflow of ten steps in Absurd. A client has one connection, so a process runs several clients."""

import asyncio
import subprocess
import sys
import time
from pathlib import Path

import common
import uvloop
from absurd_sdk import Absurd, AsyncAbsurd

STEPS = 10
CLIENTS = 8
AT_ONCE = 10  # in each client


def workflow(i, context):
    common.mark(i)
    for n in range(STEPS):
        context.step(f"step-{n}", lambda n=n: n + 1)
    common.ended[i] = time.monotonic()


async def work_async(n):
    return n + 1


async def workflow_async(i, context):
    common.mark(i)
    for n in range(STEPS):
        await context.step(f"step-{n}", lambda n=n: work_async(n))
    common.ended[i] = time.monotonic()


async def drain():
    clients = [AsyncAbsurd(common.DSN) for _ in range(CLIENTS)]
    for client in clients:
        client.register_task(name="workflow")(workflow_async)
    await asyncio.gather(*(client.start_worker(concurrency=AT_ONCE) for client in clients))


def plain_client():
    client = Absurd(common.DSN)
    client.register_task(name="workflow")(workflow)
    return client


match common.arguments():
    case "setup", _:
        subprocess.run([Path(sys.executable).with_name("absurdctl"), "init", "-d", common.DSN], check=True)
        plain_client().create_queue()
    case "work", "drain":
        uvloop.run(drain())
    case "work", _:
        plain_client().start_worker(poll_interval=0.01)
    case action, count:
        producer = plain_client()
        asyncio.run(common.produce(action, int(count), one=lambda i: producer.spawn("workflow", i)))
