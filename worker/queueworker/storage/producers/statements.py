"""The statements that enqueue some jobs, whatever connection they go over. They call interface/producers.sql."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import groupby, repeat
from operator import attrgetter

import msgspec
from msgspec import Struct

from queueworker.rules.new_job import ARGS_SEPARATOR, Enqueued, NewBatch, NewJob, Placement
from queueworker.storage.connections.literals import raw_json

Statement = tuple[bytes, Sequence[bytes | None]]
Rows = Iterable[Sequence[str | bytes]]

# A statement must end well within the client's deadline.
_JOBS_PER_STATEMENT = 10_000
_BYTES_PER_STATEMENT = 8 * 1024 * 1024

# Every value is sent as text. The casts say so for asyncpg, which would otherwise want the type of the column.
_PLACED = b"""$1, $2, $3::text::integer,
    coalesce($4::text::timestamptz, statement_timestamp() + make_interval(secs => $5::text::double precision)), $6"""
_ADD_ALIKE = b"SELECT queueworker.add_jobs(%b, $7, $9::text::bigint, $8::text::jsonb)::text" % _PLACED
_ADD_BY_NAME = b"SELECT queueworker.add_jobs(%b, $7, $9::text::bigint, $8::text::jsonb, true)::text" % _PLACED
_ADD_UNIQUE = (
    b"""SELECT queueworker.add_unique_job(
    %b, $10, $7, $9::text::bigint, $8::text::jsonb, $11::text::bigint[], $12 = 'tick'
)::text"""
    % _PLACED
)
_ADD_MIXED = b"""
SELECT CASE WHEN unique_key IS NULL
    THEN queueworker.add_jobs(name, queue, priority, due, args, meta, $2::text::bigint, rule::jsonb, origin <> 'code')
    ELSE queueworker.add_unique_job(
        name, queue, priority, due, args, unique_key, meta, $2::text::bigint, rule::jsonb, callers, origin = 'tick'
    )
END::text
FROM json_to_recordset($1::text::json) AS g (
    name text, queue text, priority integer, run_at timestamptz, delay double precision, unique_key text,
    meta text, rule text, args text, callers bigint[], origin text
), coalesce(run_at, statement_timestamp() + make_interval(secs => delay)) AS due
"""
_ADD_CHAIN = (
    b"""
WITH head AS MATERIALIZED (SELECT queueworker.add_jobs(%b, $7, NULL, $8::text::jsonb) AS added)
SELECT added::text FROM head
UNION ALL
SELECT queueworker.add_steps((added -> 'ids' ->> 0)::bigint, $9::text::json)::text FROM head
"""
    % _PLACED
)
_ADD_STEPS = b"SELECT queueworker.add_steps($1::text::bigint, $2::text::json)::text"
_OPEN_BATCH = b"SELECT queueworker.open_batch($1, $2::text::bigint)::text"
_ADD_COMPLETION = b"SELECT queueworker.add_completion_job($1::text::bigint, $2, $3::text::json)::text"
_SEAL_BATCH = b"SELECT queueworker.seal_batch($1::text::bigint, $2::text::bigint)::text"


class _Added(Struct, gc=False):
    ids: list[int]
    duplicate: bool = False


_decode_added = msgspec.json.Decoder(_Added).decode


class Enqueueing:
    """Send each of its `statements` and give the rows to `receive`, since the next may need an id from them."""

    def __init__(self, jobs: Sequence[NewJob], batch: NewBatch | None = None) -> None:
        self.enqueued: list[Enqueued] = []  # in order; with a batch, only its own id
        self._chunks = list(_chunks(jobs))
        self._batch = batch

    @property
    def needs_transaction(self) -> bool:
        return self._batch is not None or len(self._chunks) > 1

    def statements(self) -> Iterator[Statement]:
        self.enqueued = []
        return self._for_batch(self._batch) if self._batch else self._for_jobs(None)

    def receive(self, rows: Rows) -> None:
        for (text,) in rows:
            added = _decode_added(text)
            self.enqueued += map(Enqueued, added.ids, repeat(added.duplicate))

    def _for_batch(self, batch: NewBatch) -> Generator[Statement, None, None]:
        allowed = None if batch.allowed_failures is None else raw_json(batch.allowed_failures)
        yield _OPEN_BATCH, (_bytes(batch.name), allowed)
        batch_id = raw_json(self.enqueued.pop().id)
        yield from self._for_jobs(batch_id)
        members = sum(not member.duplicate for member in self.enqueued)
        for occasion, job in batch.completions.items():
            yield _ADD_COMPLETION, (batch_id, occasion.encode(), raw_json(_record(job.placement, job.args)))
        self.enqueued = []
        yield _SEAL_BATCH, (batch_id, raw_json(members))

    def _for_jobs(self, batch_id: bytes | None) -> Generator[Statement, None, None]:
        for chunk in self._chunks:
            first = chunk[0]
            if first.placement.follows:
                yield _ADD_STEPS, (raw_json(self.enqueued[-1].id), _steps(chunk))
            elif chunk[-1].placement.follows:
                yield _ADD_CHAIN, (*_params(first.placement, first.args), _steps(chunk[1:]))
            else:
                yield _add(list(_groups(chunk)), batch_id)


def _add(groups: Sequence[tuple[Placement, bytes]], batch_id: bytes | None) -> Statement:
    if len(groups) > 1:
        return _ADD_MIXED, (raw_json([_record(*group) for group in groups]), batch_id)
    [(placement, args)] = groups
    if placement.unique_key is None:
        return _ADD_ALIKE if placement.origin == "code" else _ADD_BY_NAME, (*_params(placement, args), batch_id)
    callers = b"{%b}" % raw_json(placement.callers)[1:-1]
    key, origin = placement.unique_key.encode(), placement.origin.encode()
    return _ADD_UNIQUE, (*_params(placement, args), batch_id, key, callers, origin)


def _params(placement: Placement, args: bytes) -> tuple[bytes | None, ...]:
    return (
        placement.name.encode(),
        placement.queue.encode(),
        raw_json(placement.priority),
        _bytes(placement.run_at.isoformat() if placement.run_at else None),
        raw_json(placement.delay),
        args,
        _bytes(placement.meta),
        _bytes(placement.rule),
    )


def _steps(jobs: Sequence[NewJob]) -> bytes:
    return raw_json([_record(job.placement, job.args) for job in jobs])


def _record(placement: Placement, args: bytes) -> dict[str, object]:
    return msgspec.structs.asdict(placement) | {"args": args.decode()}


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def _chunks(jobs: Sequence[NewJob]) -> Iterator[Sequence[NewJob]]:
    first = size = 0
    for index, job in enumerate(jobs):
        if size >= _BYTES_PER_STATEMENT or index - first == _JOBS_PER_STATEMENT:
            yield jobs[first:index]
            first, size = index, 0
        size += len(job.args)
    if jobs:
        yield jobs[first:]


def _groups(jobs: Iterable[NewJob]) -> Iterator[tuple[Placement, bytes]]:
    """Neighbours that differ only in their arguments are one insert. A unique job is always its own."""
    for placement, alike in groupby(jobs, attrgetter("placement")):
        each = [job.args for job in alike]
        for args in [ARGS_SEPARATOR.join(each)] if placement.unique_key is None else each:
            yield placement, args
