"""What an idle worker asks, so that it and its peers need not claim. The routines are in idle.sql.

Both statements read a queue from its start. That is slow behind an old snapshot or on thousands of queues, so the
longer one takes, the less often it is sent.
"""

from collections.abc import Sequence
from time import monotonic

from queueworker.rules.asking import POLL_INTERVAL, Hint
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.literals import raw_array
from queueworker.storage.schema.sources import resolve
from queueworker.storage.workers.rescans import Rescans

_PEEK = resolve("SELECT routine.peek($1, $2)").encode()
_TELL_PEERS = resolve("SELECT routine.tell_peers($1, $2)").encode()

_POOLED_INTERVAL = 0.17  # seconds. No hint comes through a pooler, so a job waits half of this on average.
_PAUSE = 500  # after a peek of 1 ms, wait 0.5 s
_SLOW_PEEK = 0.01  # seconds. After two such peeks the worker polls with claims, which start at a bookmark...
_REST = 30.0  # ...for this many seconds.


class Peeks:
    """An idle worker polls with a peek, which only reads, and claims if the peek sees a job."""

    def __init__(self) -> None:
        self.interval = _POOLED_INTERVAL  # until the first peek
        self._last_seconds = self._rest_until = 0.0

    def may_find_job(self, database: Database, queues: Sequence[str], names: Sequence[str]) -> bool:
        if monotonic() < self._rest_until:
            return True
        # Without our settings: behind a pooler, making them for each peek would cost more than the peek.
        [(record,)] = database.call(_PEEK, (raw_array(queues), raw_array(names)), alone=True)
        any_job, seconds = record.strip(b"()").split(b",")  # asking for two columns would cost a tenth more
        cost = min(float(seconds), self._last_seconds)  # one slow peek may be a stall of the server
        self._last_seconds = float(seconds)
        self.interval = min(max(_PAUSE * cost, _POOLED_INTERVAL), POLL_INTERVAL) if database.pooled else POLL_INTERVAL
        if cost > _SLOW_PEEK:
            self._rest_until = monotonic() + _REST
        return any_job == b"t"


def tell_peers(database: Database, hint: Hint, rescans: Rescans) -> None:
    """Give the all-clear if the queue is empty. When this is skipped, the peers all claim, one after another."""
    if rescans.begin_if_due():
        [(seconds,)] = database.call(_TELL_PEERS, (hint.queue.encode(), hint.token.encode()))
        rescans.add_cost(float(seconds))
