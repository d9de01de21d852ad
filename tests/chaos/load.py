"""A mixed load, and a list of what the database has said it committed."""

import random
import time
from contextlib import suppress
from itertools import count

from queueworker import DatabaseUnavailable, batch, chain
from tests.apps import chaos as jobs
from tests.chaos.ledger import Identity


class Load:
    def __init__(self, seed: int) -> None:
        self.committed: set[Identity] = set()
        self.committed_at: dict[int, float] = {}  # by mark: when the first of its jobs were there
        self.twins: set[int] = set()  # the ids that were given for duplicates
        self.batches: list[Identity] = []
        self._random = random.Random(seed)
        self._marks = count(1)

    def add_these(self, *prepared, mark: int = 0) -> list[int]:
        enqueued = jobs.app.enqueue_many(prepared)
        self.committed.update((job.id, mark) for job in enqueued if not job.duplicate)
        self.committed_at.setdefault(mark, time.monotonic())
        self.twins.update(job.id for job in enqueued if job.duplicate)
        return [job.id for job in enqueued]

    def add(self, quick_jobs: int) -> None:
        """That many quick jobs, and a few of the other kinds. What a fault cuts off may or may not be committed."""
        pick, pause, mark = self._random.choice, self._random.uniform(0.01, 0.1), next(self._marks)

        def call(job, *args, **kwargs):
            return job.prepare(*args, **kwargs, mark=mark)

        others = [
            call(jobs.plain, pause * 5),
            call(jobs.plain.options(delay=pause * 10)),
            call(jobs.unique, pause, key=pick(range(3))),
            call(jobs.continued, 3),
            *(call(jobs.debounced, pause * 3) for _ in range(2)),
            *(call(job, pause) for job in (jobs.once, jobs.rated, jobs.limited, jobs.limited, jobs.limited)),
            *(call(jobs.waiting, pause * 3) for _ in range(10)),
            call(jobs.released),
            call(jobs.resuming),
            *(call(jobs.perishable, pick([0, pause])) for _ in range(3)),
            pick([call(jobs.raising), call(jobs.crashing), call(jobs.too_slow.options(timeout=pick([None, 0.1])), 30)]),
            call(pick([jobs.alone, jobs.hog, *[jobs.plain] * 6])),
        ]
        with suppress(DatabaseUnavailable):
            self.add_these(*others, *(call(jobs.plain) for _ in range(quick_jobs)), mark=mark)
            jobs.app.control.run_now(*self.add_these(call(jobs.plain.options(delay=1)), mark=mark))
            for key in (1, 2, 3):  # setting one again must not add a tick
                jobs.app.schedules.set(f"tick:{key}", jobs.tick.prepare(key=key), every=jobs.TICK_SECONDS)
            steps = chain(call(jobs.plain, pause), call(jobs.waiting, pause), call(jobs.plain)).enqueue()
            self.committed.update((job.id, mark) for job in steps)
            members = [*(call(jobs.plain) for _ in range(20)), call(pick([jobs.raising, jobs.released]))]
            enqueued = batch(members, allowed_failures=pick([0, None]), on_finish=call(jobs.completion)).enqueue()
            self.batches.append((enqueued.id, mark))
            inner = batch([chain(call(jobs.plain), call(jobs.released)), call(jobs.plain, pause)], name="nested")
            outer = batch([inner, call(jobs.plain)], name="nested", on_success=call(jobs.plain))
            first, _, last = chain(call(jobs.plain.options(delay=2)), outer, call(jobs.plain)).enqueue()
            self.committed.update((job.id, mark) for job in (first, last))
            jobs.app.control.cancel(first.id, state="scheduled")  # and with it all the rest
            jobs.app.control.retry(first.id)
            self.add_these(call(jobs.debounced, pause * 3), mark=mark)  # by now the first may be running

    def add_slow_jobs(self) -> None:
        """Jobs that start ahead of any backlog, and end one by one within two seconds."""
        mark, kinds = next(self._marks), [jobs.plain, jobs.plain, jobs.once, jobs.limited, *[jobs.waiting] * 4]
        slow = (job.options(priority=1).prepare(self._random.uniform(0.1, 2), mark=mark) for job in kinds)
        with suppress(DatabaseUnavailable):
            self.add_these(*slow, mark=mark)


def wait_for_the_last_job(stage, timeout):
    """Jobs that are still unfinished then are the checker's to report."""
    unfinished = "SELECT count(*) FROM queueworker.job WHERE name <> 'tick'"
    deadline = time.monotonic() + timeout
    while (stage.tend() or stage.sql.value(unfinished)) and time.monotonic() < deadline:
        time.sleep(0.2)
    # The schedules would go on adding jobs between the checker's readings.
    stage.sql.rows("INSERT INTO queueworker.paused_queue (queue) VALUES ('default')")
    time.sleep(0.5)
