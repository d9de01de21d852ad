"""Ordinary jobs. Each notes its run in the ledger under the `key` that it was given."""

import ctypes
import logging

from queueworker import App, current_job, restart_worker
from tests.support.ledger import Ledger, recorded

app = App()

LEAK_LIMIT_MIB = 200
_leaked: list[bytes] = []


@app.job
def note(key: int | str) -> None:
    with recorded(key):
        pass


@app.job(queue="mail")
def mail(key: int | str) -> None:
    with recorded(key):
        pass


@app.job(name="renamed")
def original_name(key: str) -> None:
    with recorded(key):
        pass


@app.job
def wait_at_gate(key: int | str) -> None:
    with recorded(key) as ledger:
        ledger.wait_at_gate(key)


@app.job
def leak(key: int, megabytes: int) -> None:
    with recorded(key):
        if len(_leaked) + megabytes <= LEAK_LIMIT_MIB:
            _leaked.extend(b"\x01" * 2**20 for _ in range(megabytes))


@app.job
def ask_for_restart(key: str) -> None:
    with recorded(key):
        restart_worker()


@app.job
def follow_up(key: str) -> None:
    note.enqueue(key)


@app.job
def introduce_itself() -> None:
    Ledger.of_this_test().write("current job", current_job().id)


@app.job
def say(text: str) -> None:
    logging.getLogger(__name__).info(text)


@app.job
def fail(message: str) -> None:
    raise ValueError(message)


@fail.on_failure
def note_failure(job) -> None:
    Ledger.of_this_test().write("hook", f"{job.id} {job.failure_reason} {job.args['message']}")


@app.job
def segfault() -> None:
    ctypes.string_at(0)
