"""What an idle worker asks, so that it and its peers need not claim. The routines are in idle.sql.

Both read a queue from its start. That is slow behind an old snapshot or on thousands of queues, so both pace themselves.
"""

from collections.abc import Sequence
from time import monotonic

from queueworker.rules.asking import POLL_INTERVAL, Hint
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.literals import raw_array
from queueworker.storage.schema.sources import resolve
from queueworker.storage.workers.rescans import Rescans

_PEEK = resolve("SELECT * FROM routine.peek($1, $2)").encode()
_TELL_PEERS = resolve("SELECT routine.tell_peers($1, $2)").encode()

_POOLED_INTERVAL = 0.16  # no hint comes through a pooler, so a job waits for half of this on average
_PAUSE = 500  # times as long as a peek took
_REST = 30.0  # seconds without peeks, when they have become too slow


class Peeks:
    def __init__(self) -> None:
        self.interval = _POOLED_INTERVAL  # until the first peek
        self._last_seconds = self._rest_until = 0.0

    def may_find_job(self, database: Database, queues: Sequence[str], names: Sequence[str]) -> bool:
        if monotonic() < self._rest_until:
            return True  # a claim has bookmarks
        # Alone, because behind a pooler our settings would cost more than the peek.
        [(any_job, seconds)] = database.call(_PEEK, (raw_array(queues), raw_array(names)), alone=True)
        pause = _PAUSE * min(float(seconds), self._last_seconds)  # one slow peek may be a stall of the server
        self._last_seconds = float(seconds)
        self.interval = min(max(pause, _POOLED_INTERVAL), POLL_INTERVAL) if database.pooled else POLL_INTERVAL
        if pause > 5 * POLL_INTERVAL:
            self._rest_until = monotonic() + _REST
        return any_job == b"t"


def tell_peers(database: Database, hint: Hint, rescans: Rescans) -> None:
    """Without this they all answer the hint, one after another."""
    if rescans.begin_if_due():
        [(seconds,)] = database.call(_TELL_PEERS, (hint.queue.encode(), hint.token.encode()))
        rescans.add_cost(float(seconds))
