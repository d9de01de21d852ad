"""Reads what the jobs of tests/apps/chaos.py wrote about themselves."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

# A job's id and its mark. An id alone can be two jobs, one before a failover and one after.
Identity = tuple[int, int]
# The mark of a row of queueworker.jobs. A hook has the negated id of the job that failed, and a tick has 0.
MARK = "coalesce((args ->> 'mark')::bigint, -(args ->> 'id')::bigint, 0)"


class Note(NamedTuple):
    word: str
    value: int
    time: float


@dataclass(slots=True)
class Run:
    worker: str
    life: str  # which start of that worker
    pid: int
    start: float
    end: float | None = None
    notes: tuple[Note, ...] = ()
    undone: bool = False  # a failover lost its claim or its result

    def noted(self, word: str) -> list[Note]:
        return [note for note in self.notes if note.word == word]


def read_runs(lines: Iterable[str]) -> dict[Identity, list[Run]]:
    """Each job's runs, in the order in which they started."""
    runs_by_job: dict[Identity, list[Run]] = defaultdict(list)
    unended: dict[tuple[str, str, str], Run] = {}
    for word, job_id, mark, worker, life, pid, number, value, time in map(str.split, lines):
        if word == "start":
            unended[life, pid, number] = run = Run(worker, life, int(pid), float(time))
            runs_by_job[int(job_id), int(mark)].append(run)
        elif word == "end":
            unended.pop((life, pid, number)).end = float(time)
        else:
            unended[life, pid, number].notes += (Note(word, int(value), float(time)),)
    return runs_by_job
