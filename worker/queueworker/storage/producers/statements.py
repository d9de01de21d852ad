"""The statements that enqueue some jobs, whatever connection they go over. They call interface/03_producers.sql."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, repeat
from operator import attrgetter

import msgspec
from msgspec import Struct

from queueworker.rules.new_job import ARGS_SEPARATOR, Enqueued, NewJob, Placement
from queueworker.storage.connections.literals import raw_array, raw_json

Statement = tuple[bytes, Sequence[bytes | None]]
Rows = Iterable[Sequence[str | bytes]]

# These keep each statement well within the client's deadline of 10 s.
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
_ADD_MIXED = b"SELECT queueworker.add_mixed_jobs($1::text::json, $2::text::json, $3::text::bigint)::text"
# For when some of the jobs may meet a twin, or one name comes with two rules.
_ADD_IN_TURN = b"""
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


class _Added(Struct, gc=False):
    ids: list[int]
    duplicate: bool = False


decode_added = msgspec.json.Decoder(_Added).decode


class Enqueueing:
    """The Operation that enqueues jobs which are not in a pipeline."""

    def __init__(self, jobs: Sequence[NewJob]) -> None:
        self.enqueued: list[Enqueued] = []  # in order
        self._chunks = list(chunks(jobs))

    @property
    def needs_transaction(self) -> bool:
        return len(self._chunks) > 1

    def statements(self) -> Iterator[Statement]:
        self.enqueued = []
        return map(add_jobs, self._chunks)

    def receive(self, rows: Rows) -> None:
        for (text,) in rows:
            added = decode_added(text)
            self.enqueued += map(Enqueued, added.ids, repeat(added.duplicate))


def add_jobs(chunk: Sequence[NewJob], batch_id: bytes | None = None) -> Statement:
    groups = list(_groups(chunk))
    if len(groups) > 1:
        records = raw_json([_record(*group) for group in groups])
        rules = {placement.name: placement.rule for placement, _ in groups}
        if all(
            each.unique_key is None and each.origin == "code" and each.rule == rules[each.name] for each, _ in groups
        ):
            return _ADD_MIXED, (records, raw_json(rules), batch_id)
        return _ADD_IN_TURN, (records, batch_id)
    [(placement, args)] = groups
    if placement.unique_key is None:
        return _ADD_ALIKE if placement.origin == "code" else _ADD_BY_NAME, (*_params(placement, args), batch_id)
    key, origin = placement.unique_key.encode(), placement.origin.encode()
    return _ADD_UNIQUE, (*_params(placement, args), batch_id, key, raw_array(placement.callers), origin)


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


def _record(placement: Placement, args: bytes) -> dict[str, object]:
    return msgspec.structs.asdict(placement) | {"args": args.decode()}


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def chunks(jobs: Sequence[NewJob]) -> Iterator[Sequence[NewJob]]:
    """The jobs in pieces that each fit one statement."""
    for first in range(0, len(jobs), _JOBS_PER_STATEMENT):
        yield from _halved_until_small(jobs[first : first + _JOBS_PER_STATEMENT])


def _halved_until_small(jobs: Sequence[NewJob]) -> Iterator[Sequence[NewJob]]:
    if len(jobs) == 1 or sum([len(job.args) for job in jobs]) <= _BYTES_PER_STATEMENT:
        yield jobs
    else:
        yield from _halved_until_small(jobs[: len(jobs) // 2])
        yield from _halved_until_small(jobs[len(jobs) // 2 :])


def _groups(jobs: Iterable[NewJob]) -> Iterator[tuple[Placement, bytes]]:
    """Consecutive jobs that differ only in their arguments are inserted together. A unique job is inserted alone."""
    for placement, alike in groupby(jobs, attrgetter("placement")):
        each = [job.args for job in alike]
        for args in [ARGS_SEPARATOR.join(each)] if placement.unique_key is None else each:
            yield placement, args
