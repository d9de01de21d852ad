"""Saving and reading checkpoints on a worker's connection. The routines are in checkpoints.sql."""

from collections.abc import Sequence

import msgspec

from queueworker.rules.checkpoints import Checkpoint, Fate
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.literals import raw_json
from queueworker.storage.schema.sources import resolve

_SAVE = resolve("SELECT routine.save_checkpoints($1)").encode()
_LOAD = "SELECT name, value FROM queueworker.checkpoint WHERE job_id = %s::bigint"

_decode_fates = msgspec.json.Decoder(list[Fate]).decode


def save(database: Database, checkpoints: Sequence[Checkpoint]) -> list[Fate]:
    """In one commit. It is safe to repeat."""
    [(fates,)] = database.call(_SAVE, (raw_json(checkpoints),))
    return _decode_fates(fates)


def load(database: Database, job_id: int) -> dict[str, str]:
    return {row[0]: row[1] for row in database.query(_LOAD, (job_id,))}
