"""A mixed load that uses every feature, and a record of what the database answered."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count

from queueworker import DatabaseUnavailable, batch, chain
from tests.apps import chaos as jobs
from tests.chaos.ledger import Identity

STANDING_SCHEDULES = (1, 2, 3)  # the keys of their ticks
PASSING_SCHEDULES = 100  # the key of a schedule that lasts a few rounds is this plus its mark
CROWD = 12  # jobs of one `fair_by` key, which a newcomer does not wait for


@dataclass
class Call:
    """One call to the database, of which the checker needs to know when it was made."""

    kind: str
    mark: int
    began: float
    ended: float = math.inf  # without an answer, it may or may not have been committed
    ids: Sequence[int] = ()  # the jobs that it changed
    key: int = 0  # of a schedule's ticks, or the version that a debounced job was given


class Load:
    def __init__(self, seed: int) -> None:
        self.committed: set[Identity] = set()
        self.twins: set[int] = set()  # the ids that were given for duplicates
        self.batches: list[Identity] = []
        self.calls: list[Call] = []
        self._random = random.Random(seed)
        self._marks = count(1)
        self._mark = 0
        self._passing_schedules: list[int] = []

    def add_these(self, *prepared, mark: int = 0) -> list[int]:
        enqueued = jobs.app.enqueue_many(prepared)
        self.committed.update((job.id, mark) for job in enqueued if not job.duplicate)
        self.twins.update(job.id for job in enqueued if job.duplicate)
        return [job.id for job in enqueued]

    def add(self, quick_jobs: int) -> None:
        """One round: that many quick jobs, and a few of every other kind."""
        self._mark = next(self._marks)
        pause = self._random.uniform(0.01, 0.1)
        with suppress(DatabaseUnavailable), self._cancelling_a_job(), self._pausing("io"):
            self._add_single_jobs(quick_jobs, pause)
            self._add_pipelines(pause)
            self._change_schedules()
            self._hurry_retry_and_delete()
            with self._call("debounce", key=3):  # by now the job of the first two calls may be running
                self._enqueue(self._job(jobs.debounced, 3))

    def add_slow_jobs(self) -> None:
        """Jobs that start ahead of any backlog, and end one by one within two seconds."""
        self._mark = next(self._marks)
        kinds = [jobs.plain, jobs.plain, jobs.once, jobs.limited, *[jobs.waiting] * 4]
        with suppress(DatabaseUnavailable):
            self._enqueue(*(self._job(job.options(priority=1), self._random.uniform(0.1, 2)) for job in kinds))

    def fill_the_rate(self, seconds: int) -> None:
        """The rounds alone come too slowly to reach the rate limit."""
        self._mark = next(self._marks)
        kinds = self._random.choices([jobs.rated, jobs.rated_too], k=seconds * jobs.RATE_PER_SECOND)
        with suppress(DatabaseUnavailable):
            self._enqueue(*map(self._job, kinds))

    def _add_single_jobs(self, quick_jobs: int, pause: float) -> None:
        job, pick, meta = self._job, self._random.choice, {"mark": str(self._mark)}
        delay_ms, tries = round(pause * 10_000), jobs.FLAKY_RUNS - 1
        prepared = [
            job(jobs.plain, pause * 5),
            job(jobs.delayed.options(delay=delay_ms / 1000), key=delay_ms),
            *(job(jobs.unique, pause, key=pick(range(3))) for _ in range(4)),
            *(job(jobs.one_per_key, pause, key=pick(range(2))) for _ in range(3)),
            job(jobs.continued, 3),
            *(job(jobs.debounced, version) for version in (1, 2)),
            *(job(kind, pause) for kind in (jobs.once, jobs.rated, *[jobs.limited, jobs.limited_async] * 2)),
            *(job(jobs.fair, 0.02, key=key) for key in [*[0] * CROWD, self._mark]),
            *(job(jobs.waiting, pause * 3) for _ in range(10)),
            *map(job, (jobs.released, jobs.resuming, jobs.stepping, jobs.mended)),
            *(job(jobs.perishable, pick([0, pause])) for _ in range(3)),
            job(jobs.expiring_call.options(expires=jobs.EXPIRES, priority=-1)),
            job(jobs.lasting_call.options(expires="1d", priority=-1)),
            pick([job(jobs.flaky.options(meta=meta)), job(jobs.flaky.options(meta=meta, tries=tries), key=tries)]),
            pick([job(jobs.raising), job(jobs.crashing), job(jobs.too_slow.options(timeout=pick([None, 0.1])), 30)]),
            pick([job(jobs.alone), job(jobs.hog), *[job(jobs.tidy.options(timeout=0.2))] * 3, *[job(jobs.plain)] * 3]),
            *(job(jobs.value, key) for key in range(quick_jobs // 10)),
            *(job(jobs.plain) for _ in range(quick_jobs - quick_jobs // 10)),
        ]
        with self._call("enqueue"), self._call("debounce", key=2):
            self._enqueue(*prepared)

    def _add_pipelines(self, pause: float) -> None:
        job, pick = self._job, self._random.choice
        self._committed(*chain(job(jobs.plain, pause), job(jobs.waiting, pause), job(jobs.plain)).enqueue())

        members = [*(job(jobs.plain) for _ in range(20)), job(pick([jobs.raising, jobs.released]))]
        enqueued = batch(members, allowed_failures=pick([0, None]), on_finish=job(jobs.completion)).enqueue()
        self.batches.append((enqueued.id, self._mark))
        if self._mark % 4 == 0:
            jobs.app.control.cancel_batch(enqueued.id)

        pair = batch([job(jobs.value, 2), job(jobs.value, 3)], name="inputs")
        middle = batch([chain(job(jobs.echo), job(jobs.echo)), pair, job(jobs.splitting)], name="inputs")
        first, _, last = chain(job(jobs.value, 1), middle, job(jobs.echo, key=1)).enqueue()
        self._committed(first, last)

        inner = batch([chain(job(jobs.plain), job(jobs.released)), job(jobs.plain, pause)], name="nested")
        outer = batch([inner, job(jobs.plain)], name="nested", on_success=job(jobs.plain))
        first, _, last = chain(job(jobs.plain.options(delay=2)), outer, job(jobs.plain)).enqueue()
        self._committed(first, last)
        jobs.app.control.cancel(first.id, state="scheduled")  # and with it all the rest
        jobs.app.control.retry(first.id)

    def _change_schedules(self) -> None:
        """Setting a standing one again must not add a tick."""
        self._passing_schedules.append(PASSING_SCHEDULES + self._mark)
        for key in (*STANDING_SCHEDULES, self._passing_schedules[-1]):
            with self._call("set schedule", key=key):
                jobs.app.schedules.set(f"tick:{key}", jobs.tick.prepare(key=key), every=jobs.TICK_SECONDS)
        if len(self._passing_schedules) > 3:
            with self._call("remove schedule", key=self._passing_schedules.pop(0)) as call:
                jobs.app.schedules.remove(f"tick:{call.key}")

    def _hurry_retry_and_delete(self) -> None:
        [job_id] = self._enqueue(self._job(jobs.hurried.options(delay="1d")))
        with self._call("run_now") as call:
            call.ids = jobs.app.control.run_now(job_id).changed
        with self._call("retry") as call:
            call.ids = jobs.app.control.retry(name="mended", state="failed").changed
        [job_id] = self._enqueue(self._job(jobs.deleted.options(priority=1)))  # so the delete races with a claim
        with self._call("delete") as call:
            call.ids = jobs.app.control.delete(job_id).changed

    @contextmanager
    def _cancelling_a_job(self) -> Iterator[None]:
        """It is enqueued first and cancelled last, so that it is often running by then."""
        [job_id] = self._enqueue(self._job(jobs.unwanted.options(priority=1)))
        yield
        with self._call("cancel") as call:
            call.ids = jobs.app.control.cancel(job_id).changed

    @contextmanager
    def _pausing(self, queue: str) -> Iterator[None]:
        try:
            with self._call("pause"):
                jobs.app.control.pause(queue)
            yield
        finally:
            with self._call("resume"):
                jobs.app.control.resume(queue)

    @contextmanager
    def _call(self, kind: str, key: int = 0) -> Iterator[Call]:
        self.calls.append(call := Call(kind, self._mark, time.monotonic(), key=key))
        yield call
        call.ended = time.monotonic()

    def _job(self, job, *args, **kwargs):
        return job.prepare(*args, **kwargs, mark=self._mark)

    def _enqueue(self, *prepared) -> list[int]:
        return self.add_these(*prepared, mark=self._mark)

    def _committed(self, *enqueued) -> None:
        self.committed.update((job.id, self._mark) for job in enqueued)


def wait_for_the_last_job(stage, timeout):
    """Jobs that are still unfinished then are the checker's to report."""
    unfinished = """
        SELECT count(*) FROM queueworker.job
        WHERE name NOT IN ('tick', 'beat') AND run_at < now() + interval '1 hour'  -- or its run_now was lost
        """
    deadline = time.monotonic() + timeout
    stage.sql.rows("DELETE FROM queueworker.paused_queue")  # in case the last resume was lost
    while (stage.tend() or stage.sql.value(unfinished)) and time.monotonic() < deadline:
        time.sleep(0.2)
    # The schedules would go on adding jobs between the checker's readings.
    stage.sql.rows("INSERT INTO queueworker.paused_queue (queue) VALUES ('default')")
    time.sleep(0.5)
