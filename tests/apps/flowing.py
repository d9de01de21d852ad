"""Jobs that pass results on, and add members to their batch."""

from dataclasses import dataclass

from queueworker import App, Release, batch, chain, current_job
from tests.support.ledger import Ledger

app = App()


@dataclass
class Page:
    number: int


@app.job(name="read")
def read(number: int) -> Page:
    if number < 0 and not Ledger.of_this_test().entries("mended"):
        raise ValueError(number)
    return Page(abs(number))


@app.job(name="double")
async def double() -> Page:
    [page] = [page async for page in await current_job().inputs_async(Page)]
    return Page(2 * page.number)


@app.job(name="gather")
def gather() -> object:
    return list(current_job().inputs())


@app.job(name="report")
def report() -> None:
    job = current_job()
    members = app.control.list(batch_id=job.batch_id) if job.batch_id else []
    Ledger.of_this_test().write("report", f"{len(members)} {list(job.inputs())}")


@app.job(name="split")
def split() -> None:
    """Its first run ends half way."""
    job = current_job()
    job.add_members([read.prepare(1), read.prepare(1)])
    if job.attempts == 1:
        raise Release
    job.add_members([read.prepare(1), chain(read.prepare(2), double.prepare()), batch([read.prepare(3)]), batch([])])


@app.job(name="unstorable")
def unstorable() -> object:
    return object()
