"""QueueWorker as shipped. The harness starts its workers with `queueworker work`."""

import time
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import common

from queueworker import App

app = App(common.DSN)
noop = app.job(name="noop")(common.mark)
wait = app.job(name="wait")(common.wait)
flow = app.job(name="flow")(common.flow)


@app.job(name="answer")
def answer(i: int) -> dict[str, int]:
    common.mark(i)
    return {"id": i}


@app.job(name="nothing")
def nothing(i: int) -> None:
    pass


@app.job(name="sleep")
def sleep(i: int, seconds: float) -> None:
    common.mark(i)
    time.sleep(seconds)
    common.ended[i] = time.monotonic()


@app.job(name="carry")
def carry(i: int, payload: str) -> None:
    common.mark(i)


@dataclass
class Line:
    product: UUID
    quantity: int
    price: Decimal


@dataclass
class Order:
    placed: datetime
    lines: list[Line]


@app.job(name="typed")
def typed(i: int, order: Order) -> None:
    common.mark(i)


@app.job(name="unique", unique=True)
def unique(i: int) -> None:
    common.mark(i)


@app.job(name="fail")
def fail(i: int) -> None:
    common.mark(i)
    raise ValueError(i)


if __name__ == "__main__":
    import uvloop  # the loop that pgqueuer's producer gets too

    action, count = common.arguments()
    uvloop.run(
        common.produce(
            action,
            int(count),
            bulk=lambda ids: app.enqueue_many(noop.prepare(i) for i in ids),
            waits=lambda ids: app.enqueue_many(wait.prepare(i) for i in ids),
            flow=lambda ids: app.enqueue_many_async(flow.prepare(i, common.PADDING) for i in ids),
            one=noop.enqueue,
            one_async=noop.enqueue_async,
        )
    )
