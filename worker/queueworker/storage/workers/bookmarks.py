"""Where one worker's claims have got to in each of its queues. rescans.py says why that is not enough."""

from collections.abc import Sequence

import msgspec

from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.schema.sources import resolve
from queueworker.storage.workers.claims import COMMON_LANE, Bookmark, ClaimReply
from queueworker.storage.workers.rescans import Rescans

ByQueue = dict[str, dict[str, Bookmark]]  # and by lane

_SLOW_SCAN = 0.2  # seconds
_SCOUT = resolve("SELECT passed::text, seconds FROM routine.scout(%s, %s, %s)")


class Bookmarks:
    def __init__(self, *, has_scout: bool = False) -> None:
        self._has_scout = has_scout
        self.last_lanes: dict[str, str] = {}
        self.scan_seconds = 0.0  # how long it takes to read the queues from their start
        self._by_queue: ByQueue = {}
        self._passed: ByQueue = {}
        self._rescans = Rescans()

    @property
    def need_scout(self) -> bool:
        """Whether a scan from the start is too slow for a claim to make it."""
        return self._has_scout and self.scan_seconds > _SLOW_SCAN

    @property
    def deadline(self) -> float:
        """The seconds to allow a statement that may have to read the queues from their start."""
        return 4 * self.scan_seconds

    def for_next_claim(self) -> ByQueue:
        # No sooner, or the reply to a claim that was under way would move the bookmarks forward again.
        for queue, lanes in self._passed.items():
            self._by_queue.setdefault(queue, {}).update(lanes)
        self._passed = {}
        if not self.need_scout and self._rescans.begin_if_due():
            self._by_queue = {}
        return self._by_queue

    def for_scout(self) -> ByQueue:
        return {queue: dict(lanes) for queue, lanes in self._by_queue.items()}

    def advance(self, reply: ClaimReply) -> None:
        status, known = reply.status, len(self._by_queue)
        now = (0, status.looked_at, 0)
        for queue in status.found_empty:
            self._by_queue.setdefault(queue, {COMMON_LANE: now})
        if reply.jobs:
            self.last_lanes[reply.jobs[0].queue] = status.lane
            self._by_queue.setdefault(reply.jobs[0].queue, {COMMON_LANE: now}).update(status.bookmarks)
        if len(self._by_queue) > known:
            self._rescans.add_cost(status.search_seconds)
            self.scan_seconds = self._rescans.cost

    def go_back(self, passed: ByQueue, scan_seconds: float) -> None:
        self._passed, self.scan_seconds = passed, scan_seconds


def scout(database: Database, queues: Sequence[str], names: Sequence[str], bookmarks: ByQueue) -> tuple[ByQueue, float]:
    """New bookmarks for the lanes in which these have passed a job, and the seconds that it took to find out."""
    params = literals.array(queues), literals.array(names), literals.json(bookmarks)
    [(passed, seconds)] = database.query(_SCOUT, params)
    return msgspec.json.decode(passed, type=ByQueue), seconds
