"""A pipeline as a tree for people to read. Of a large one it reads only a few steps, and says what it left out."""

from dataclasses import dataclass

from queueworker.rules.checkpoints import CURSOR
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.snapshot import one_snapshot
from queueworker.storage.people import browse, parts
from queueworker.storage.people.browse import NEWEST, BatchInfo, JobSummary
from queueworker.storage.people.parts import Link
from queueworker.storage.people.selection import Selection

REACH = 6  # steps on each side of the one that a chain is shown for
MEMBERS = 3
CHECKPOINTS = 8
# Once the tree has this many steps, a batch shows only the member that contains the job that was asked about.
ENOUGH_STEPS = 40
_OCCASIONS = ("on_success", "on_failure", "on_finish")


@dataclass(frozen=True)
class JobStep:
    """A step of a chain that is one job."""

    job: JobSummary
    checkpoints: list[str]  # the names of the latest, oldest first
    earlier_checkpoints: int


@dataclass(frozen=True)
class BatchStep:
    """A step of a chain that is a batch. Its members and completion jobs are chains again."""

    batch: BatchInfo
    members: list["Chain"]  # a few: the one that was asked about, then failed and unfinished ones
    completions: dict[str, "Chain"]

    @property
    def other_members(self) -> int:
        return max(0, self.batch.total - len(self.members))


@dataclass(frozen=True)
class Chain:
    """One step or more. `earlier` and `later` say that there are, or were, steps beyond these."""

    steps: list[JobStep | BatchStep]
    earlier: bool
    later: bool


def draw(database: Database, part: int) -> Chain | None:
    """The pipeline around a job, or around a batch by its negated id. None for a job that stands alone."""
    with one_snapshot(database):
        drawing = _Drawing(database)
        links = parts.chain_around(database, part, REACH)
        while links and (around := links[0].batch_id) and (outer := parts.chain_around(database, -around, REACH)):
            drawing.way_in[around], links = links, outer
        if not links or (links[0].part > 0 and not links[0].previous and not links[0].next):
            return None
        return drawing.chain(links)


class _Drawing:
    def __init__(self, database: Database) -> None:
        self.way_in: dict[int, list[Link]] = {}  # by batch: the chain within it that leads to what was asked about
        self._database = database
        self._steps = 0

    def chain(self, links: list[Link]) -> Chain:
        self._steps += len(links)
        ids = tuple(link.part for link in links if link.part > 0)
        jobs = {job.id: job for job in browse.page(self._database, Selection(ids=ids), NEWEST, len(links)).jobs}
        saved = parts.saved_steps(self._database, ids, CHECKPOINTS)

        def job_step(job_id: int) -> JobStep:
            count, names = saved.get(job_id, (0, []))
            return JobStep(
                jobs[job_id], ["saved value" if name == CURSOR else name for name in names], count - len(names)
            )

        steps = [job_step(link.part) if link.part > 0 else self._batch(-link.part) for link in links]
        return Chain(steps, earlier=bool(links[0].previous), later=bool(links[-1].next))

    def _batch(self, batch_id: int) -> BatchStep:
        [batch] = browse.batches(self._database, batch_id + 1, 1)
        found = [self.way_in[batch_id]] if batch_id in self.way_in else []
        if self._steps < ENOUGH_STEPS:
            firsts = [part for _, _, part in parts.completions(self._database, [batch_id])]
            for part in firsts + parts.sample_members(self._database, batch_id, MEMBERS):
                if sum(not links[0].occasion for links in found) >= MEMBERS:
                    break
                if all(link.part != part for links in found for link in links):
                    links = parts.chain_around(self._database, part, REACH)
                    if links and _is_new(links, found):
                        found.append(links)
        completions = {links[0].occasion: links for links in found if links[0].occasion}
        members = sorted((links for links in found if not links[0].occasion), key=lambda links: abs(links[0].part))
        return BatchStep(
            batch,
            [self.chain(links) for links in members],
            {occasion: self.chain(completions[occasion]) for occasion in _OCCASIONS if occasion in completions},
        )


def _is_new(links: list[Link], found: list[list[Link]]) -> bool:
    """False if `links` is part of a chain that was already found, starting from another of its steps."""
    occasion = links[0].occasion
    return not any(set(links) & set(other) or (occasion and other[0].occasion == occasion) for other in found)
