"""A running job adds members to its batch."""

import threading
from collections import Counter, defaultdict
from contextlib import suppress

from queueworker.errors import DatabaseError, InvalidArguments, InvalidSetting, QueueWorkerError, RunSuperseded
from queueworker.jobs.definition import PreparedJob
from queueworker.jobs.workflows import Batch
from queueworker.rules.checkpoints import Position
from queueworker.rules.encoding import ENCODING_ERRORS
from queueworker.rules.fingerprints import not_yet_added
from queueworker.rules.job import ClaimedJob
from queueworker.rules.new_job import NewJob
from queueworker.rules.pipeline import MAX_DEPTH, Growth, NewBatch, lay_out
from queueworker.storage.connections.pool import Pool
from queueworker.storage.producers import enqueue, pipelines


class Members:
    """For one run. It leaves out what earlier runs of the job have added, so a retry does not double the fan-out."""

    def __init__(self, job: ClaimedJob, pool: Pool) -> None:
        self._job = job
        self._pool = pool
        self._added: Counter[int] | None = None  # the fingerprints from all runs
        self._met = defaultdict[object, Counter[int]](Counter)  # those that this run has come to, by call of a step
        self._turn = threading.Lock()

    def add(self, given: Batch, at: Position) -> None:
        if given.sample and given.sample.connection is not None:
            raise InvalidSetting("members are added in a transaction of their own; prepare them without `connection`")
        with self._turn:
            place = self._pool.call(pipelines.membership, self._job, with_earlier=self._added is None)
            if place is None:
                raise self._superseded()
            if place.batch_id is None or place.pipeline_id is None:
                raise QueueWorkerError(f"job {self._job.id} is no member of a batch; enqueue it as batch([…])")
            if (depth := place.depth + given.depth - 1) > MAX_DEPTH:
                raise InvalidArguments(f"batches nest up to {MAX_DEPTH} deep, and with these members it is {depth}")
            if self._added is None:
                self._added = Counter(place.earlier)
            met = self._met[at.call]
            new, fingerprints, known = not_yet_added(given.members, at, _canonical, self._added, met)
            if new:
                growth = Growth(self._job.id, self._job.claim, place.batch_id, place.pipeline_id, fingerprints)
                self._insert(NewBatch(new, {}, None, None, given.depth), growth)
            self._added.update(fingerprints)
            met.update(fingerprints)
            met.update(known)

    def _insert(self, members: NewBatch, growth: Growth) -> None:
        layout = lay_out(members, growth)
        try:
            self._pool.call(enqueue.insert, layout.jobs, layout)
        except DatabaseError as error:
            if error.sqlstate == pipelines.SUPERSEDED:
                raise self._superseded() from None
            raise

    def _superseded(self) -> RunSuperseded:
        return RunSuperseded(
            f"this run no longer has job {self._job.id}, so it cannot add members: "
            "its worker was taken for dead, or the run has ended"
        )


def _canonical(job: NewJob) -> bytes:
    if isinstance(job, PreparedJob):
        with suppress(*ENCODING_ERRORS):  # a set whose items have no order can only be compared as it is written
            return job.arguments.canonical(job.args)
    return bytes(job.args)
