"""A running job adds members to its batch."""

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from queueworker.errors import DatabaseError, InvalidArguments, InvalidSetting, QueueWorkerError, RunSuperseded
from queueworker.jobs.definition import PreparedJob
from queueworker.jobs.workflows import Batch
from queueworker.rules.checkpoints import Position
from queueworker.rules.fingerprints import fingerprint, not_yet_added
from queueworker.rules.job import ClaimedJob
from queueworker.rules.new_job import NewJob
from queueworker.rules.pipeline import MAX_DEPTH, Growth, NewBatch, Part, lay_out
from queueworker.storage.connections.pool import Pool
from queueworker.storage.producers import enqueue, pipelines


@dataclass
class _Given:
    """What this run has passed to `add_members` inside one `job.step`, or outside all steps, by fingerprint."""

    counts: Counter[int] = field(default_factory=Counter)
    saves: dict[int, int] = field(default_factory=dict)  # how many times `job.save` had been called before each


class Members:
    """Adds the members of one run. It skips those that earlier runs have added, so a retry does not add them twice."""

    def __init__(self, job: ClaimedJob, pool: Pool) -> None:
        self._job = job
        self._pool = pool
        self._added: Counter[int] | None = None  # fingerprints of what all runs have added, read at the first call
        self._given = defaultdict[object, _Given](_Given)  # one for each call of `job.step`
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
            before = self._given[at.call]
            marks = [fingerprint(member, at.step, _canonical) for member in given.members]
            _refuse_repeats_after_a_save(given.members, marks, before, at.saves)
            if new := not_yet_added(marks, self._added, before.counts):
                members, new_marks = [given.members[index] for index in new], [marks[index] for index in new]
                growth = Growth(self._job.id, self._job.claim, place.batch_id, place.pipeline_id, new_marks)
                self._insert(NewBatch(members, {}, None, None, given.depth), growth)
                self._added.update(new_marks)
            before.counts.update(marks)
            before.saves |= dict.fromkeys(marks, at.saves)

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


def _refuse_repeats_after_a_save(members: Sequence[Part], marks: Sequence[int], before: _Given, saves: int) -> None:
    for member, mark in zip(members, marks, strict=True):
        if before.saves.get(mark, saves) != saves:
            what = f"call of {member.placement.name}" if isinstance(member, NewJob) else "chain or batch"
            raise InvalidArguments(
                f"this job added the same {what} before its last `save`, and a run that resumed there would take the "
                "two for one; give each an argument that differs, such as the position, or add each in its own `step`"
            )


def _canonical(job: NewJob) -> bytes:
    return job.arguments.canonical(job.args) if isinstance(job, PreparedJob) else bytes(job.args)
