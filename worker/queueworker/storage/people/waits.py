"""The facts about why jobs wait, from interface/13_waits.sql. Times are in seconds from now."""

from collections import defaultdict
from collections.abc import Collection

import msgspec
from msgspec import Struct, structs

from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.snapshot import one_snapshot
from queueworker.storage.figures.stats import QueueStats, exact_up_to, queue_stats
from queueworker.storage.schema.interface_calls import ask

MOST_AHEAD = 10_000
_CHUNK = 5000  # keeps the statements of a very long list well within their deadline
# Fewer than the autoscaler reads, because someone is waiting for the page.
SAMPLE_PAGES = 1000


class Workers(Struct, frozen=True):
    """The live workers of a job's queue."""

    taking: int = 0  # that take jobs, of whatever names
    able: int = 0  # that would take this job
    halted: int = 0  # that know its name, and withhold it because it fails in their release
    stopping: int = 0  # that know its name, and take no more jobs


class Room(Struct, frozen=True):
    """A job's limits, and how much room its key has under them."""

    concurrency: int | None = None
    rate_count: int | None = None
    rate_window: float | None = None
    group: str | None = None
    key: dict[str, str | None] = {}  # the start of each value as JSON, unless the arguments are too large to read
    places: int | None = None  # free under the concurrency limit
    starts: int | None = None  # left under the rate limit
    holders: list[int] = []  # some of the running jobs, if no place is left
    next_start_in: float | None = None
    ahead: int | None = None  # jobs before it in its line, up to MOST_AHEAD; counted only when one job is asked about


class Awaited(Struct, frozen=True):
    """The job or batch that a dependent job waits for."""

    job_id: int | None = None
    batch_id: int | None = None
    name: str | None = None
    state: str | None = None
    members: int = 0
    ended: int = 0
    occasion: str | None = None  # if it is a completion job of that batch


class Wait(Struct, frozen=True):
    id: int
    name: str
    queue: str
    workers: Workers
    waits_for: str | None = None
    due_in: float = 0
    expires: float | None = None  # after it is due
    paused: bool = False
    isolate: bool = False
    was_locked: bool = False  # it is unique, and some transaction has locked its row, perhaps long ago
    in_transaction: bool = False  # a duplicate in an open transaction holds it now
    last_outcome: str | None = None
    debounce: float | None = None
    debounce_ends_in: float | None = None
    twin_id: int | None = None  # of a successor: the job that has its unique key
    awaited: Awaited | None = None
    room: Room | None = None


class Held(Struct, frozen=True):
    """The jobs of one queue that `QueueStats` leaves out, or counts under another state than a list of jobs shows."""

    parked: int = 0  # left out, and listed as ready
    dependent: int = 0  # left out, and listed as scheduled
    successors: int = 0  # those whose time has come: counted as waiting, and listed as scheduled
    expired: int = 0  # counted as waiting, and listed as cancelled
    prefetched: int = 0  # counted and listed as running
    sampled: bool = False  # `parked` or `expired` is an estimate


class _Count(Struct, frozen=True):
    queue: str
    kind: str  # a field of Held
    jobs: int
    estimated: bool


def waits(database: Database, ids: Collection[int]) -> list[Wait]:
    wanted = sorted(ids)
    chunks = (literals.array(wanted[first : first + _CHUNK]) for first in range(0, len(wanted), _CHUNK))
    with one_snapshot(database):
        found = [wait for chunk in chunks for wait in ask(database, list[Wait], "waits", chunk)]
    # This check locks a job for a moment, and workers skip a locked job. So leave out all that cannot be held.
    suspects = [wait.id for wait in found if wait.was_locked and wait.due_in <= 0]
    held = ask(database, set[int], "held_by_duplicates", literals.array(suspects)) if suspects else set()
    return [structs.replace(wait, in_transaction=wait.id in held) for wait in found]


def counts(database: Database, queues: Collection[str]) -> tuple[dict[str, QueueStats], dict[str, Held]]:
    """Both are by queue, and from one snapshot, so that they can be added."""
    params = literals.array(list(queues)), exact_up_to(len(queues)), exact_up_to(1), SAMPLE_PAGES
    with one_snapshot(database):
        stats = queue_stats(database, queues, SAMPLE_PAGES)
        found = ask(database, list[_Count], "held_jobs", *params)
    by_queue = defaultdict[str, dict[str, int]](dict)
    for count in found:
        by_queue[count.queue][count.kind] = count.jobs
    # These two kinds are sampled for all queues together, so even a queue's zero may be an estimate.
    sampled = any(count.estimated and count.kind in ("parked", "expired") for count in found)
    return stats, {queue: msgspec.convert({**by_queue[queue], "sampled": sampled}, Held) for queue in queues}
