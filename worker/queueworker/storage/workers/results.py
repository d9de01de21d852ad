"""Recording how runs ended. The routines are in record.sql."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from operator import attrgetter

from queueworker.rules.job import ClaimedJob
from queueworker.rules.transitions import Transition
from queueworker.storage.connections.database import Database
from queueworker.storage.connections.literals import raw_array, raw_json, raw_matrix
from queueworker.storage.schema.sources import resolve

ReturnValue = tuple[str | None, str | None]  # as JSON, or why it cannot be stored

_RECORD = resolve("""
SELECT routine.succeed($1, $2, $3, $9, $4, make_interval(secs => $5))
     + CASE WHEN $6::json IS NULL THEN 0 ELSE cardinality(routine.settle($6, $9)) END
FROM (SELECT set_config('lock_timeout', $7, true), routine.lock_with_pipelines($8) OFFSET 0) AS beforehand
""").encode()


@dataclass
class Results:
    """What a worker has to report. Successes are parallel lists, since there can be 100,000 a second."""

    succeeded: list[ClaimedJob] = field(default_factory=list)
    started: list[int] = field(default_factory=list)
    ended: list[int] = field(default_factory=list)
    peaks: list[int] = field(default_factory=list)
    returns: list[str | dict[str, str]] = field(default_factory=list)  # JSON, "" for None, or {"error": why}
    transitions: list[Transition] = field(default_factory=list)
    returned_bytes: int = 0

    def __len__(self) -> int:
        return len(self.succeeded) + len(self.transitions)

    def add_successes(
        self, jobs: list[ClaimedJob], started: list[int], ended: list[int], peaks: list[int], values: Sequence[str] = ()
    ) -> None:
        """`values` has what each returned as JSON, or "" for None."""
        self.succeeded += jobs
        self.started += started
        self.ended += ended
        self.peaks += peaks
        self.returns += values or [""] * len(jobs)
        self.returned_bytes += len("".join(values))

    def add_return_value(self, value: ReturnValue) -> None:
        """For the success that was added last."""
        json, problem = value
        self.returns[-1] = {"error": problem} if problem else json or ""
        self.returned_bytes += len(json or "")

    def halves(self) -> tuple["Results", "Results"]:
        halves, middle = (Results(), Results()), len(self) // 2
        for n, job in enumerate(self.succeeded):
            half = halves[n >= middle]
            half.add_successes([job], [self.started[n]], [self.ended[n]], [self.peaks[n]])
            returned = self.returns[n]
            half.add_return_value((returned, None) if isinstance(returned, str) else (None, returned["error"]))
        for n, transition in enumerate(self.transitions, len(self.succeeded)):
            halves[n >= middle].transitions.append(transition)
        return halves

    def ids(self) -> list[int]:
        return list(map(attrgetter("id"), chain(self.succeeded, self.transitions)))

    def claims(self) -> list[int]:
        """That of each job."""
        return list(map(attrgetter("claim"), chain(self.succeeded, self.transitions)))


@dataclass(frozen=True)
class Successes:
    """Results without transitions, for a claim to record."""

    results: Results
    worker_name: str
    keep_succeeded: float

    def parameters(self) -> tuple[bytes | None, ...]:
        """The fields of routine.successes. The last is the clock, so call this just before sending."""
        return *_parameters_of_succeed(self.results, self.worker_name, self.keep_succeeded), raw_json(
            time.monotonic_ns()
        )


def record(database: Database, results: Results, worker_name: str, keep_succeeded: float, patience: float = 2) -> int:
    """Commit the results, and return how many were refused because their claim is no longer in force.

    `patience` is how many seconds it may wait for a lock.
    """
    # Successes and transitions would each lock pipelines in an order of their own.
    lock_first = results.transitions and any(job.batch_id for job in results.succeeded)
    params = (
        *_parameters_of_succeed(results, worker_name, keep_succeeded),
        raw_json(results.transitions) if results.transitions else None,
        raw_json(round(patience * 1000)),
        raw_array(results.ids()) if lock_first else None,
    )
    with database.connection():  # connect before reading the clock
        [(accepted,)] = database.call(_RECORD, (*params, raw_json(time.monotonic_ns())))
    return len(results) - int(accepted)


def _parameters_of_succeed(results: Results, worker_name: str, keep_succeeded: float) -> tuple[bytes | None, ...]:
    return (
        raw_matrix(_spans(results.succeeded)) if results.succeeded else None,
        raw_matrix([results.started, results.ended, results.peaks]) if results.succeeded else None,
        raw_json(results.returns) if any(results.returns) else None,
        worker_name.encode(),
        raw_json(keep_succeeded),
    )


def _spans(jobs: Sequence[ClaimedJob]) -> list[list[int]]:
    """Claims, first ids, last ids and positions (from 1) of the stretches of consecutive ids under one claim."""
    starts = [0, *(n for n, (a, b) in enumerate(pairwise(jobs), 1) if a.id + 1 != b.id or a.claim != b.claim)]
    return [
        [jobs[start].claim for start in starts],
        [jobs[start].id for start in starts],
        [jobs[end - 1].id for end in [*starts[1:], len(jobs)]],
        [start + 1 for start in starts],
    ]
