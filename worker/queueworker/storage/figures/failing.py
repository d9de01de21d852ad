"""Jobs that keep failing in a pool."""

from collections.abc import Collection
from dataclasses import dataclass

from queueworker.storage.connections import literals
from queueworker.storage.connections.database import Database
from queueworker.storage.figures.bounds import JobId, Name
from queueworker.storage.schema.interface_calls import ask

BURST_LASTS = 300  # seconds


@dataclass(frozen=True)
class FailingJob:
    name: Name
    revision: Name
    cause: Name  # of its last failure: an exception's class, or an outcome
    job_id: JobId  # of that failure
    halted: bool  # True if it fails only on the new pods of a rollout, False for a burst of failures


def failing_jobs(database: Database, pools: Collection[str]) -> dict[str, FailingJob]:
    """By pool: the job that has halted its rollout, or else the one with the latest burst in the last 5 minutes."""
    return ask(database, dict[str, FailingJob], "failing_jobs", literals.array(list(pools)), BURST_LASTS)
