"""The transaction that figures are read in."""

from collections.abc import Iterator
from contextlib import contextmanager

from queueworker.storage.connections.database import Database


@contextmanager
def one_snapshot(database: Database) -> Iterator[None]:
    """Read everything in the block from one snapshot, so that the figures add up. A nested block joins the outer one.

    It also forces index scans. With statistics from when the queue was empty, the planner would read the whole table.
    """
    if database.in_transaction:
        yield
        return
    with database.transaction():
        database.query(
            """
            SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;
            SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
            SET LOCAL jit = off;
            """
        )
        yield
