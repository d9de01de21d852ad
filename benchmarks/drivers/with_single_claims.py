"""Jobs that a worker claims one by one."""

import time

import common

from queueworker import App

app = App(common.DSN)
once = app.job(name="once", at_most_once=True)(common.mark)


@app.job(name="slow")
def slow(i: int) -> None:
    common.mark(i)
    time.sleep(0.085 + i * 7 % 31 / 1000)  # of different lengths, or they would end together and share their claims
