"""Which other jobs a retry, a cancel or a delete changes, because they follow the jobs that were chosen.

It walks the pipelines without changing or locking anything, so it is a forecast: jobs go on ending meanwhile.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from queueworker.storage.connections.database import Database
from queueworker.storage.connections.snapshot import one_snapshot
from queueworker.storage.people import parts
from queueworker.storage.people.commands import Action
from queueworker.storage.people.parts import Followers, Link
from queueworker.units import counted

MOST_COUNTED = 10_000
_CHUNK = 50_000
_FOLLOWED = ("failed_step", "cancelled_step")


@dataclass(frozen=True)
class Consequences:
    """How many other jobs would change too. Counting stops at 10,000, so that number means 10,000 or more."""

    retried: int = 0
    cancelled: int = 0
    deleted: int = 0  # cancelled steps that were only kept for a retry

    @property
    def summary(self) -> str:
        """Such as "2 other jobs of the same pipeline will be retried too." Empty if no other job changes."""
        fates = {
            "of the same pipeline will be retried too": self.retried,
            "further on in the pipeline will be cancelled": self.cancelled,
            "kept only for a retry will be deleted later": self.deleted,
        }
        return " ".join(
            f"{'At least ' if count >= MOST_COUNTED else ''}{counted(count, 'other job')} {fate}."
            for fate, count in fates.items()
            if count
        )


def forecast(database: Database, action: Action, ids: Sequence[int]) -> Consequences:
    def linked(*, finished: bool) -> list[tuple[Link, str | None]]:
        chunks = (ids[first : first + _CHUNK] for first in range(0, len(ids), _CHUNK))
        found = chain.from_iterable(parts.linked_jobs(database, chunk, finished=finished) for chunk in chunks)
        return [(link, state) for link, state in found if state != "succeeded"]

    with one_snapshot(database):
        unfinished = [link for link, _ in linked(finished=False)] if action in ("cancel", "delete") else []
        ended = linked(finished=True) if action in ("retry", "delete") else []
        if not unfinished and not ended:
            return Consequences()
        if action == "retry":
            walk = _Walk(database, "cancelled", ids)
            walk.resume(Counter(link.batch_id for link, state in ended if state == "failed" and not link.occasion))
            return Consequences(retried=walk.count(link for link, _ in ended))
        # Deleting a finished job does not change its batch's counts. It affects only the later steps of its chain.
        broken = [link for link, _ in ended if link.next]
        cancelled = _Walk(database, "dependent", ids).count(unfinished + broken)
        later = [link.next for link in broken if link.next]
        kept = parts.following_steps(database, later, "cancelled", MOST_COUNTED + len(ids)) if later else []
        deleted = {link.part for link in kept}.difference(ids)
        return Consequences(cancelled=cancelled, deleted=min(len(deleted), MOST_COUNTED))


class _Walk:
    """Collects the jobs that follow the chosen ones: later steps, the members of later batches, and completion jobs."""

    def __init__(self, database: Database, kind: Followers, chosen: Sequence[int]) -> None:
        self._database, self._kind, self._chosen = database, kind, set(chosen)
        self._limit = MOST_COUNTED + len(chosen)
        self._found: set[int] = set()
        self._seen: set[int] = set()

    def resume(self, retried_failures: Counter[int | None]) -> None:
        """Add the members that come back because their batch no longer has too many failures."""
        excess = parts.excess_failures(self._database, [batch_id for batch_id in retried_failures if batch_id])
        mended = [batch_id for batch_id, too_many in excess.items() if retried_failures[batch_id] >= too_many]
        self._add(parts.jobs_within(self._database, mended, (*_FOLLOWED, "allowed_failures"), self._limit))

    def count(self, start: Iterable[Link]) -> int:
        links = list(start)
        while links and len(self._found) < MOST_COUNTED:
            links = self._after(links)
        return min(len(self._found), MOST_COUNTED)

    def _after(self, links: Sequence[Link]) -> list[Link]:
        database, retry = self._database, self._kind == "cancelled"
        ends = {(link.batch_id, link.occasion) for link in links if link.batch_id and not link.next}
        firsts = parts.completions(database, {batch_id for batch_id, occasion in ends if not occasion})
        # A cancel affects only the batch's on_success job. A retry reopens the batch, and so affects all three.
        reached = {part for _, occasion, part in firsts if retry or occasion == "on_success"}
        reached |= {link.next for link in links if link.next}
        entered = {-part for part in reached if part < 0}
        left = {batch_id for batch_id, occasion in ends if occasion != "on_failure"}

        steps = parts.following_steps(
            database, {part for part in reached if part > 0} - self._seen, self._kind, self._limit
        )
        self._add(link.part for link in steps)
        if entered:
            self._add(parts.jobs_within(database, entered, _FOLLOWED if retry else (), self._limit))
        batches = [link for link in parts.batch_links(database, entered | left) if link.part not in self._seen]
        self._seen.update(link.part for link in steps + batches)
        return steps + batches

    def _add(self, job_ids: Iterable[int]) -> None:
        self._found.update(job_id for job_id in job_ids if job_id not in self._chosen)
