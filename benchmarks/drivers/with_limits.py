"""Our driver plus limited and fair jobs, which live apart so that the other benchmarks run with no rule declared."""

import time

import common
from with_queueworker import app


@app.job(name="serial", concurrency_limit=1)
def serial(i: int) -> None:
    common.mark(i)


@app.job(name="keyed", concurrency_limit=1, limit_by="key")
def keyed(i: int, key: int) -> None:
    common.mark(i)


@app.job(name="paced", rate_limit="500/s")
def paced(i: int) -> None:
    common.mark(i)


@app.job(name="roomy", rate_limit="100000/h")
def roomy(i: int) -> None:
    common.mark(i)


@app.job(name="fair", fair_by="key")
def fair(i: int, key: int, seconds: float = 0) -> None:
    common.mark(i)
    if seconds:
        time.sleep(seconds)
