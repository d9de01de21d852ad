"""What workers do for the tables besides running jobs. The routines are in upkeep.sql."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.schema.sources import resolve
from queueworker.storage.workers.rescans import Rescans

CHUNK = 2000  # jobs that one statement changes
_START = "-infinity"

_PROMOTE = resolve("SELECT bookmark::text, seconds, promoted, next_due FROM routine.promote(%s, %s, %s)")
_PRUNE = resolve("SELECT bookmark::text, seconds, pruned FROM routine.prune(%s, %s)")
_EXPIRE = resolve("SELECT bookmark::text, seconds, expired FROM routine.expire(%s, %s)")


@dataclass
class Bookmark:
    """Where a duty left off in its index."""

    position: str = _START
    rescans: Rescans = field(default_factory=Rescans)

    def query(self, database: Database, sql: str, params: Sequence[object]) -> list[Any]:
        rescan = self.rescans.begin_if_due()
        [(self.position, seconds, *rest)] = database.query(sql, (*params, _START if rescan else self.position))
        if rescan:
            self.rescans.add_cost(seconds)
        return rest


def promote(database: Database, queues: Sequence[str], bookmark: Bookmark | None = None) -> tuple[int, float | None]:
    """Let claims see the jobs whose time has come. Returns how many, and the seconds until there are more."""
    params = (literals.array(queues), max(CHUNK // len(queues), 200))
    promoted, next_due = (bookmark or Bookmark()).query(database, _PROMOTE, params)
    return promoted, next_due


def prune(database: Database, bookmark: Bookmark | None = None) -> bool:
    """Delete ended jobs whose time is up. Returns whether there may be more."""
    [pruned] = (bookmark or Bookmark()).query(database, _PRUNE, (CHUNK,))
    return bool(pruned and pruned >= CHUNK)


def expire(database: Database, bookmark: Bookmark | None = None) -> int:
    """Cancel up to CHUNK jobs that have not started in time. Returns how many."""
    [expired] = (bookmark or Bookmark()).query(database, _EXPIRE, (CHUNK,))
    return int(expired)


def sweep_batches(database: Database) -> bool:
    """Cancel unclaimed members of cancelled batches. Returns whether there were any."""
    [(swept,)] = database.query("SELECT queueworker.sweep_batches(%s)", (CHUNK,))
    return bool(swept)
