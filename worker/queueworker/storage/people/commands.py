"""Changing jobs, batches and queues by hand. It goes through interface/control.sql."""

from typing import Literal, get_args

from queueworker.errors import DatabaseError
from queueworker.storage.connections.database import DEADLOCK, Database
from queueworker.storage.people.selection import MATCHES, Selection, parameters

Action = Literal["retry", "cancel", "delete", "run_now"]

# The filter is checked by the statement that acts on it, so that a job has no round trip in which to stop matching.
_STATEMENTS = {
    action: f"SELECT queueworker.{action}(ARRAY(SELECT id FROM queueworker.any_job WHERE {MATCHES}))"
    for action in get_args(Action)
}


def apply(database: Database, action: Action, selection: Selection) -> list[int]:
    """For a selection with ids. Returns those of the jobs that it changed."""
    retries = 5
    while True:
        try:
            [(changed,)] = database.query(_STATEMENTS[action], parameters(selection))
            return list(changed)
        except DatabaseError as error:
            # A worker locks the jobs that it ends in the order in which they ended, which no order of ours can match.
            if error.sqlstate != DEADLOCK or not retries:
                raise
            retries -= 1


def follow_up(database: Database) -> bool:
    """Go on with a change that was too large for one statement. Returns whether there was one."""
    statement = "SELECT queueworker.sweep_batches(1) FROM queueworker.batch WHERE loose_ends IS NOT NULL LIMIT 1"
    return bool(database.query(statement))


def cancel_batch(database: Database, batch_id: int) -> None:
    """From now on no member is claimed. `upkeep.sweep_batches` does the rest."""
    database.query("SELECT queueworker.cancel_batch(%s::bigint)", (batch_id,))


def pause(database: Database, queue: str) -> bool:
    statement = "INSERT INTO queueworker.paused_queue (queue) VALUES (%s) ON CONFLICT DO NOTHING RETURNING queue"
    return bool(database.query(statement, (queue,)))


def resume(database: Database, queue: str) -> bool:
    statement = "DELETE FROM queueworker.paused_queue WHERE queue = %s RETURNING queueworker.wake(queue)"
    return bool(database.query(statement, (queue,)))


def paused_queues(database: Database) -> list[str]:
    return [queue for (queue,) in database.query("SELECT queue FROM queueworker.paused_queue ORDER BY queue")]
