"""Reading the results of what a running job has waited for. The routines are in inputs.sql."""

from dataclasses import dataclass

import msgspec

from queueworker.errors import DatabaseError, InvalidInput
from queueworker.rules.new_job import ARGS_SEPARATOR
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.literals import raw_json
from queueworker.storage.schema.sources import resolve

Place = tuple[int, int]  # a member list, and a place in it
START: Place = (0, 0)

PAGE = 10_000
_PAGE_BYTES = 2 * 1024 * 1024
_MISSING = "QW020"
_READ = resolve("SELECT head, coalesce(results, '') FROM routine.inputs($1, $2, $3, $4, $5)").encode()

_decode_head = msgspec.json.Decoder(tuple[int, list[int], Place | None]).decode


@dataclass(frozen=True)
class Page:
    total: int  # on all pages
    parts: list[int]  # the id of the job that each result is from, or the negated id of the batch
    results: list[bytes]  # as JSON
    next: Place | None


def read(database: Database, job_id: int, place: Place) -> Page:
    try:
        [(head, results)] = database.call(_READ, [raw_json(value) for value in (job_id, *place, PAGE, _PAGE_BYTES)])
    except DatabaseError as error:
        if error.sqlstate == _MISSING:
            raise InvalidInput(f"cannot read the inputs of job {job_id}: {error.__cause__}") from None
        raise
    total, parts, following = _decode_head(head)
    return Page(total, parts, results.split(ARGS_SEPARATOR) if parts else [], following)
