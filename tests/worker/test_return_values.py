"""A return value travels on the process's board while there is room, and else as a message."""

import pytest

from queueworker.runtime.ipc.board import Board

APP = """
import os
from queueworker import App

app = App()

def value(n):
    if n % 500 == 7:
        return "x" * 300_000  # more than a board holds
    return [None, {"n": n, "note": None}, "é" * (n % 900), 0, "", [float("nan")]][n % 6]

@app.job(name="plain")
def plain(n: int):
    return value(n)

@app.job(name="async")
async def asynchronous(n: int):
    return value(n)

@app.job(name="crash")
def crash(n: int):
    return os._exit(1) if n == 300 else n
"""


def drain(project, sql, workers, name, count, **flags):
    project.write("mine.py", APP)
    enqueue = "SELECT queueworker.enqueue(%s, jsonb_build_object('n', n)) FROM generate_series(0, %s - 1) n"
    sql.rows(enqueue, name, count)
    workers.drain("mine:app", env=project.environment, concurrency=1, **flags)
    return sql.rows("SELECT result::jsonb, error, attempts FROM queueworker.finished_job ORDER BY id")


@pytest.mark.parametrize(
    ("name", "flags"), [("plain", {"max_jobs": 0}), ("plain", {"threads": 8}), ("async", {"async_concurrency": 50})]
)
def test_each_job_gets_its_own_value(project, sql, workers, name, flags):
    jobs = drain(project, sql, workers, name, 2400, **flags)

    for n, job in enumerate(jobs):
        expected = (
            "x" * 300_000 if n % 500 == 7 else [None, {"n": n, "note": None}, "é" * (n % 900), 0, "", None][n % 6]
        )
        assert job.result == expected
        assert ("JSON cannot hold" in (job.error or "")) == (n % 6 == 5 and n % 500 != 7)
    assert len(jobs) == 2400


def test_values_outlive_a_crash_of_their_process(project, sql, workers):
    jobs = drain(project, sql, workers, "crash", 301)

    assert [(job.result, job.attempts) for job in jobs[:300]] == [(n, 1) for n in range(300)]


def test_a_full_board_refuses_a_value_until_the_supervisor_has_made_room():
    board, value = Board(), "x" * 50_000
    board.reset()

    for first in (1, 4, 7):  # the second and third rounds wrap around
        assert [board.add_success(first + n, 1, 2, value.encode()) for n in range(3)] == [True, True, False]
        assert board.take_successes() == ([first, first + 1], [1, 1], [2, 2], [value, value])
        assert board.take_successes() is None
