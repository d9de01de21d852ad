"""A workflow of ten steps in DBOS, taken from a queue. It talks to nothing but the database."""

import asyncio
import os
import threading
import time

import common
from dbos import DBOS, DBOSClient

STEPS = 10
AT_ONCE = 16


@DBOS.step()
def work(n):
    return n + 1


@DBOS.workflow(name="workflow")
def workflow(i):
    common.mark(i)
    for n in range(STEPS):
        work(n)
    common.ended[i] = time.monotonic()


def launch():
    DBOS(
        config={
            "name": "bench",
            "system_database_url": common.DSN,
            "application_version": "1",
            "executor_id": str(os.getpid()),  # or a process would recover the other's workflows
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )
    DBOS.launch()
    DBOS.register_queue("bench", worker_concurrency=AT_ONCE, polling_interval_sec=0.01)


match common.arguments():
    case "setup", _:
        launch()
        DBOS.destroy()
    case "work", _:
        launch()
        threading.Event().wait()
    case action, count:
        client = DBOSClient(system_database_url=common.DSN)
        options = {"workflow_name": "workflow", "queue_name": "bench", "app_version": "1"}
        asyncio.run(common.produce(action, int(count), one=lambda i: client.enqueue_async(options, i)))
        client.destroy()
