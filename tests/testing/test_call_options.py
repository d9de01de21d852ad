"""The plugin's worker heeds what a real one does."""

import asyncio

from queueworker import App
from queueworker.testing import JobQueue


def test_a_drain_heeds_retry_on_expiry_and_the_options_of_a_call(job_queue: JobQueue) -> None:
    app = App()

    @app.job(retry_on=OSError)
    async def call(seconds: float, bug: bool = False) -> None:
        await asyncio.sleep(seconds)
        raise KeyError if bug else OSError

    rationed = app.job(name="rationed", rate_limit="1/h", expires="30m")(lambda: None)
    calls = call.options(tries=3).enqueue(0), call.enqueue(0, bug=True), call.options(timeout=0.01).enqueue(60)
    ids = [job.id for job in (*calls, rationed.enqueue(), rationed.enqueue())]

    job_queue.drain(app, fast_forward=True, raise_errors=False)

    ended = [(job.failure_reason or job.state, job.attempts) for job in map(app.control.get, ids)]
    assert ended == [("exception", 3), ("exception", 1), ("timeout", 1), ("succeeded", 1), ("cancelled", 0)]
