"""Reads what the jobs of tests/apps/chaos.py wrote about themselves."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(slots=True)
class Run:
    worker: str
    life: str  # which start of that worker
    pid: int
    start: float
    end: float | None = None


def read_runs(lines: Iterable[str]) -> dict[int, list[Run]]:
    """Each job's runs, in the order in which they started."""
    runs_by_job: dict[int, list[Run]] = defaultdict(list)
    for event, job_id, worker, life, pid, time in map(str.split, lines):
        runs = runs_by_job[int(job_id)]
        if event == "start":
            runs.append(Run(worker, life, int(pid), float(time)))
        else:
            next(run for run in reversed(runs) if (run.life, run.pid) == (life, int(pid))).end = float(time)
    return runs_by_job
