"""Shrinking the queue's tables once they are far larger than they need to be. The routines are in shrinking.sql."""

from queueworker.errors import DatabaseError
from queueworker.storage.connections.database import LOCK_TIMEOUT, Database
from queueworker.storage.schema.sources import resolve

_LEAST_ROOM = 500_000  # jobs; a smaller table is not worth a lock
_MOST_JOBS = 50_000

_SHOULD_SHRINK = resolve("SELECT routine.should_shrink(%s, %s, %s)")
_REWRITE = resolve("SET LOCAL statement_timeout = '500ms'; SELECT routine.rewrite('{}')")


def shrink(database: Database, worker_id: str, least_room: int = _LEAST_ROOM) -> bool:
    """Returns whether it did. It leaves tables that are in use, and raises if one takes too long to copy."""
    [(should,)] = database.query(_SHOULD_SHRINK, (worker_id, least_room, _MOST_JOBS))
    if not should:
        return False
    try:
        for table in ("claim", "job"):  # job comes last, since its size is what calls for another try
            database.query(_REWRITE.format(table))
    except DatabaseError as error:
        if error.sqlstate == LOCK_TIMEOUT:
            return False
        raise
    return True
