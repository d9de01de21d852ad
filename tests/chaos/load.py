"""A mixed load, and a list of what the database has said it committed."""

import random
import time
from contextlib import suppress

from queueworker import DatabaseUnavailable, batch, chain
from tests.apps import chaos as jobs


class Load:
    def __init__(self, seed: int) -> None:
        self.committed: set[int] = set()
        self.batches: list[int] = []
        self._random = random.Random(seed)

    def add_these(self, *prepared) -> None:
        self.committed.update(job.id for job in jobs.app.enqueue_many(prepared))

    def add(self, quick_jobs: int) -> None:
        """That many quick jobs, and a few of the other kinds. What a fault cuts off may or may not be committed."""
        pick, pause = self._random.choice, self._random.uniform(0.01, 0.1)
        others = [
            jobs.plain.prepare(pause * 5),
            jobs.plain.options(delay=pause * 10).prepare(),
            jobs.unique.prepare(pause, key=pick(range(3))),
            *(job.prepare(pause) for job in (jobs.once, jobs.rated, jobs.limited, jobs.limited, jobs.limited)),
            *(jobs.waiting.prepare(pause * 3) for _ in range(10)),
            jobs.released.prepare(),
            pick([jobs.raising.prepare(), jobs.crashing.prepare(), jobs.too_slow.prepare(30)]),
            pick([jobs.alone.prepare(), jobs.hog.prepare(), *[jobs.plain.prepare()] * 6]),
        ]
        with suppress(DatabaseUnavailable):
            self.add_these(*others, *(jobs.plain.prepare() for _ in range(quick_jobs)))
            steps = chain(jobs.plain.prepare(pause), jobs.waiting.prepare(pause), jobs.plain.prepare()).enqueue()
            self.committed.update(job.id for job in steps)
            members = [*(jobs.plain.prepare() for _ in range(20)), pick([jobs.raising, jobs.released]).prepare()]
            self.batches.append(
                batch(members, allowed_failures=pick([0, None]), on_finish=jobs.completion.prepare()).enqueue().id
            )


def wait_for_the_last_job(stage, timeout):
    """Jobs that are still unfinished then are the checker's to report."""
    unfinished = "SELECT count(*) FROM queueworker.job WHERE name <> 'tick'"
    deadline = time.monotonic() + timeout
    while (stage.tend() or stage.sql.value(unfinished)) and time.monotonic() < deadline:
        time.sleep(0.2)
    # The schedule would go on adding jobs between the checker's readings.
    stage.sql.rows("INSERT INTO queueworker.paused_queue (queue) VALUES ('default')")
    time.sleep(0.5)
