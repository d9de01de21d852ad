"""The statements that enqueue a pipeline, whatever connection they go over. They call interface/pipelines.sql."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from queueworker.rules.job import ClaimedJob
from queueworker.rules.new_job import Enqueued, NewJob
from queueworker.rules.pipeline import LaidBatch, Layout, Link
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.literals import raw_array, raw_json
from queueworker.storage.producers.statements import Rows, Statement, add_jobs, chunks, decode_added

SUPERSEDED = "QW021"

_ROWS_PER_STATEMENT = 10_000
_MEMBERS_PER_LIST = 2000  # a page of inputs reads one whole list of members, so lists are kept short
_MEMBERS_PER_STATEMENT = 200_000

_RESERVE = b"SELECT queueworker.reserve_ids($1::text::integer)::text"
_ADD_LINKED = b"SELECT queueworker.add_linked_jobs($1::text::json)::text"
_ADD_BATCHES = b"SELECT queueworker.add_batches($1::text::json, $2::text::json)::text"
_SEAL = b"SELECT queueworker.seal_pipeline($1::text::bigint, $2::text::bigint[], $3::text::bigint[])::text"
_GROW = b"SELECT queueworker.grow_batch($1::text::bigint, $2::text::bigint, $3::text::bigint)::text"

Record = dict[str, object]


class Membership(Struct, frozen=True):
    """The batch that a running job is a member of, and so can add members to. `batch_id` is None if there is none."""

    batch_id: int | None
    pipeline_id: int | None
    depth: int
    earlier: list[int]  # the fingerprints of the members that it has added


def membership(database: Database, job: ClaimedJob, *, with_earlier: bool) -> Membership | None:
    """Returns None if the run no longer has its job."""
    [(answer,)] = database.query(
        "SELECT queueworker.batch_of_member(%s, %s, %s)::text", (job.id, job.claim, with_earlier)
    )
    return msgspec.json.decode(answer or "null", type=Membership | None)


class PipelineEnqueueing:
    """The Operation that enqueues a pipeline. Later statements use the ids that earlier ones have returned.

    The layout gives each part a number: 1, 2, … for jobs, and -1, -2, … for batches.
    """

    def __init__(self, jobs: Sequence[NewJob], layout: Layout) -> None:
        self._jobs = jobs
        self._layout = layout
        # Each part's id by its number. A batch's id is negated too, and a duplicate of a unique job has no entry.
        self._ids: dict[int | None, int] = {}
        self._received: list[int | None] = []

    @property
    def needs_transaction(self) -> bool:
        return bool(self._layout.batches) or len(list(chunks(self._jobs))) > 1

    @property
    def enqueued(self) -> list[Enqueued]:
        return [Enqueued(abs(self._ids[number])) for number in self._layout.outermost]

    def receive(self, rows: Rows) -> None:
        for added in (decode_added(text) for (text,) in rows if text):
            self._received += [None] if added.duplicate else added.ids

    def statements(self) -> Iterator[Statement]:
        """Jobs that wait for others get their ids last, so that a list by id shows jobs in the order that they run."""
        layout, growth = self._layout, self._layout.growth
        self._ids, self._received = {-1: -growth.batch_id} if growth else {}, []
        new_batches = range(-1 - bool(growth), -1 - len(layout.batches), -1)
        if new_batches:
            yield _RESERVE, (raw_json(len(new_batches)),)
            self._assign(new_batches, -1)
        pipeline = growth.pipeline_id if growth else self._batch_id(-1)

        plain, linked = self._sort_jobs(pipeline)
        for batch, numbers in plain.items():
            for chunk in chunks([self._jobs[number - 1] for number in numbers]):
                yield add_jobs(chunk, raw_json(self._batch_id(batch)))
            self._assign(numbers, 1)
        yield from self._add_linked(linked, pipeline)

        members = [[self._ids[number] for number in laid.members if number in self._ids] for laid in layout.batches]
        yield from self._add_batches(members, new_batches, pipeline)
        if growth:
            yield _GROW, (raw_json(growth.job_id), raw_json(growth.claim), raw_json(len(members[0])))
        empty = [-self._ids[batch] for batch in new_batches if not members[-batch - 1]]
        nested = [numbers for batch, numbers in plain.items() if self._batch_id(batch) != pipeline]
        if empty or nested:
            ids = [self._ids[number] for numbers in nested for number in numbers if number in self._ids]
            yield _SEAL, (raw_json(pipeline), raw_array(empty), raw_array(ids))

    def _sort_jobs(self, pipeline: int | None) -> tuple[dict[int, list[int]], list[int]]:
        """Split the jobs' numbers into plain ones, by batch, and linked ones.

        Plain jobs are inserted by `add_jobs`, as outside a pipeline. That is faster for the members of a flat batch,
        and only `add_jobs` looks for the twin of a unique job. All others go through `add_linked_jobs`.
        """
        layout, first = self._layout, -1 if self._batch_id(-1) == pipeline else None
        plain, linked = defaultdict(list), []
        for number, link in enumerate(layout.links, 1):
            has_links = link.after or number in layout.next
            if link.batch and not has_links and (link.batch == first or self._is_unique(number)):
                plain[link.batch].append(number)
            else:
                linked.append(number)
        return plain, linked

    def _add_linked(self, numbers: Sequence[int], pipeline: int | None) -> Iterator[Statement]:
        for some in _slices(numbers, _MEMBERS_PER_STATEMENT):
            yield _RESERVE, (raw_json(len(some)),)
        self._assign(numbers, 1)
        each_number = iter(numbers)
        for chunk in chunks([self._jobs[number - 1] for number in numbers]):
            records = [self._job_record(job, next(each_number), pipeline) for job in chunk]
            yield _ADD_LINKED, (raw_json(records),)

    def _add_batches(self, members: list[list[int]], new: Sequence[int], pipeline: int | None) -> Iterator[Statement]:
        batches: list[Record] = []
        lists: list[Record] = []
        size = 0
        for index, (laid, parts) in enumerate(zip(self._layout.batches, members, strict=True)):
            number = -index - 1
            if number in new:
                batches.append(self._batch_record(laid, number, len(parts), pipeline))
            elif growth := self._layout.growth:
                marks = {"added_by": growth.job_id, "fingerprints": raw_array(growth.fingerprints).decode()}
                lists.append({"batch_id": growth.batch_id, "parts": "{}"} | marks)
            for some in _slices(parts, _MEMBERS_PER_LIST):
                lists.append({"batch_id": self._batch_id(number), "parts": raw_array(some).decode()})
                if (size := size + len(some)) >= _MEMBERS_PER_STATEMENT:
                    yield _ADD_BATCHES, (raw_json(batches), raw_json(lists))
                    batches, lists, size = [], [], 0
            if len(batches) >= _ROWS_PER_STATEMENT or index == len(members) - 1:
                yield _ADD_BATCHES, (raw_json(batches), raw_json(lists))
                batches, lists, size = [], [], 0

    def _job_record(self, job: NewJob, number: int, pipeline: int | None) -> Record:
        link, placement = self._layout.links[number - 1], job.placement
        return self._links(number, link, pipeline) | {
            "batch_id": self._batch_id(link.batch),
            "name": placement.name,
            "queue": placement.queue,
            "priority": placement.priority,
            "run_at": placement.run_at and placement.run_at.isoformat(),
            "delay": placement.delay,
            "meta": placement.meta,
            "rule": placement.rule,
            "args": job.args.decode(),
        }

    def _batch_record(self, laid: LaidBatch, number: int, total: int, pipeline: int | None) -> Record:
        return self._links(number, laid.link, pipeline) | {
            "parent_id": self._batch_id(laid.link.batch),
            "name": laid.name,
            "allowed_failures": laid.allowed_failures,
            "total": total,
            "completions": {occasion: self._ids[first] for occasion, first in laid.completions.items()},
        }

    def _links(self, number: int, link: Link, pipeline: int | None) -> Record:
        return {
            "id": abs(self._ids[number]),
            "pipeline_id": pipeline,
            "occasion": link.occasion,
            "after_id": self._ids.get(link.after),
            "next_id": self._ids.get(self._layout.next.get(number)),
        }

    def _assign(self, numbers: Sequence[int], sign: int) -> None:
        """Give these parts the ids received since the last call. `sign` is 1 for jobs and -1 for batches."""
        self._ids.update((number, sign * it) for number, it in zip(numbers, self._received, strict=True) if it)
        self._received = []

    def _batch_id(self, number: int | None) -> int | None:
        return -self._ids[number] if number in self._ids else None

    def _is_unique(self, number: int) -> bool:
        return self._jobs[number - 1].placement.unique_key is not None


def _slices(numbers: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (numbers[first : first + size] for first in range(0, len(numbers), size))
