"""`wait` gives what the job's function returns, to a type checker and at run time."""

import asyncio
from contextlib import closing
from datetime import date
from decimal import Decimal

import msgspec
import pytest
from mypy import api

from queueworker import App, Enqueued, InvalidSetting
from queueworker.control import Control
from tests.support.processes import ROOT

PROGRAM = """
from typing import Any, assert_type
from queueworker import App, Enqueued, current_job

app = App()

@app.job
def plain(n: int) -> list[int]: return [n]

@app.job(tries=2)
async def later() -> str: return ""

bare: Enqueued = plain.enqueue(1)
assert_type(app.control.wait(1), Any)
assert_type(app.control.wait(1, type=dict[str, int]), dict[str, int])
assert_type(app.control.wait(plain.enqueue(1)), list[int])
assert_type(app.control.wait(plain.enqueue(1), type=bytes), bytes)
assert_type(app.control.wait(later.options(delay=1).enqueue(), timeout="1s"), str)
assert_type(current_job().step("a", lambda: 1, type=int), int)
app.control.wait(1, type=int | None)

async def main() -> None:
    assert_type(await app.control.wait_async(1, type=int), int)
    assert_type(await app.control.wait_async(await plain.enqueue_async(1)), list[int])
    assert_type(await app.control.wait_async(await later.enqueue_async()), str)
"""


def test_a_type_checker_knows_the_result(tmp_path, monkeypatch):
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.chdir(ROOT)  # for the cache that `make lint` has filled

    report, errors, status = api.run([str(tmp_path / "program.py")])

    assert status == 0, report + errors


def test_what_enqueue_returns_is_waited_for_as_the_annotated_type(job_queue):
    with closing(App()) as app, closing(Control.connect()) as without_code:

        @app.job
        def price() -> Decimal:
            return Decimal("4.50")

        @app.job
        async def days() -> "list[date]":
            return [date(2030, 1, 2)]

        first, second = price.enqueue(), days.enqueue()
        job_queue.drain(app)

        assert app.control.wait(first) == without_code.wait(first, type=Decimal) == Decimal("4.50")
        assert app.control.wait(first.id) == "4.50"
        assert asyncio.run(app.control.wait_async(second)) == [date(2030, 1, 2)]
        assert (first, msgspec.to_builtins(first)) == (Enqueued(first.id), {"id": first.id, "duplicate": False})
        with pytest.raises(InvalidSetting, match="pass `type=`"):
            without_code.wait(first)
