"""Changing jobs, batches and queues by hand. The SQL functions are in interface/06_control.sql."""

from typing import Literal, get_args

from queueworker.errors import DatabaseError
from queueworker.storage.connections.database import DEADLOCK, Database
from queueworker.storage.people.selection import MATCHES, Selection, parameters

Action = Literal["retry", "cancel", "delete", "run_now"]

# One statement both checks the filter and acts, so a job cannot stop matching between two round trips.
_STATEMENTS = {
    action: f"SELECT queueworker.{action}(ARRAY(SELECT id FROM queueworker.any_job WHERE {MATCHES}))"
    for action in get_args(Action)
}


def apply(database: Database, action: Action, selection: Selection) -> list[int]:
    """Act on the jobs of `selection.ids` that match the rest of the selection. Returns the ids that changed."""
    retries = 5
    while True:
        try:
            [(changed,)] = database.query(_STATEMENTS[action], parameters(selection))
            return list(changed)
        except DatabaseError as error:
            # A worker locks jobs in the order in which they ended. We cannot use that order, so deadlocks do happen.
            if error.sqlstate != DEADLOCK or not retries:
                raise
            retries -= 1


def follow_up(database: Database) -> bool:
    """Continue a change to a pipeline that was too large for one statement. Returns False when none is left."""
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
