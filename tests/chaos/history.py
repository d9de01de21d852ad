"""All that is known of a chaos run, as plain data: the ledger, the faults, the load's calls and the final rows.

Every time is on the monotonic clock, which all processes of one machine share.
"""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tests.chaos.faults import LEASE, SLACK, Fault
from tests.chaos.ledger import MARK, Identity, Run
from tests.chaos.load import Call, Load


@dataclass(slots=True)
class Job:
    id: int
    mark: int
    name: str
    state: str = "succeeded"
    failure_reason: str | None = None
    attempts: int = 1
    worker: str | None = None
    queue: str = "default"
    next_id: int | None = None
    in_pipeline: bool = False
    unique_key: str | None = None
    result: Any = None
    key: int = 0  # its argument of that name
    sleeps: bool = False
    created_at: float = 0
    claimed_at: float | None = None


@dataclass
class Batch:
    """One that is not nested, and has a completion job."""

    id: int
    total: int
    succeeded: int
    completion: int
    members: list[int]


@dataclass
class Pipeline:
    """One with nested batches, whose first step the load cancels and retries."""

    id: int
    jobs: list[int]
    succeeded: bool
    has_a_cause: bool = False  # one of its jobs has failed or stayed cancelled
    is_counted: bool = True


@dataclass
class History:
    jobs: dict[int, Job]
    ledger: dict[Identity, list[Run]]
    load: Load
    faults: list[Fault] = field(default_factory=list)
    threaded: set[str] = field(default_factory=set)  # the workers whose plain jobs share processes
    outcomes: dict[int, list[str]] = field(default_factory=dict)  # of each job's unsuccessful runs
    checkpoints: dict[tuple[int, str], int] = field(default_factory=dict)  # by job and step
    batches: list[Batch] = field(default_factory=list)
    pipelines: list[Pipeline] = field(default_factory=list)
    listed_twice: list[int] = field(default_factory=list)
    accepted_after_rescue: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.failovers = [fault for fault in self.faults if fault.loss]
        self.vanished = {job: name for fault in self.failovers for job, name in fault.loss.vanished.items()}
        for fault in self.failovers:
            for job in fault.loss.changed:
                for run in self.ledger.get(job, []):
                    run.undone |= _is_undone(job, run, fault)
        self._by_name = defaultdict(list)
        for job in self.jobs.values():
            self._by_name[job.name].append(job)

    def named(self, *names: str) -> list[Job]:
        return [job for name in names for job in self._by_name[name]]

    def runs(self, job: Job) -> list[Run]:
        return self.ledger.get((job.id, job.mark), [])

    def kept_runs(self, *jobs: Job) -> list[Run]:
        """Those that no failover has undone."""
        return [run for job in jobs for run in self.runs(job) if not run.undone]

    def first_end(self, job: Job) -> float:
        return min((run.end for run in self.runs(job) if run.end), default=math.inf)

    def calls(self, kind: str) -> list[Call]:
        return [call for call in self.load.calls if call.kind == kind]

    def kept_calls(self, kind: str) -> list[Call]:
        """Those that were answered, and that no failover can have lost."""
        answered = (call for call in self.calls(kind) if call.ended < math.inf)
        return [call for call in answered if not self.may_be_lost(call.began, call.ended)]

    def may_be_lost(self, began: float, ended: float) -> bool:
        """Whether a commit between these times may have missed a standby that then took over."""
        return any(began < fault.ended and ended > fault.loss.behind_since for fault in self.failovers)

    def rounds_that_lost(self, name: str) -> set[int]:
        """The marks of the jobs of this name whose enqueue a failover lost."""
        return {mark for (_, mark), lost in self.vanished.items() if lost == name}

    def long_silences(self, worker: str) -> list[Fault]:
        return [fault for fault in self.faults if fault.worker == worker and fault.may_outlast_the_lease]

    def was_frozen(self, run: Run) -> bool:
        return any(
            fault.began <= (run.end or run.start) and run.start <= fault.ended + SLACK
            for fault in self.faults
            if fault.worker == run.worker and fault.kind.startswith("freeze")
        )

    def was_out_of_touch(self, worker: str, began: float, ended: float) -> bool:
        """Whether a fault may have kept news from that worker between these times."""
        return any(f.worker in (worker, None) and f.began <= ended and began <= f.ended + SLACK for f in self.faults)


def _is_undone(job: Identity, run: Run, failover: Fault) -> bool:
    """For a job of which the standby missed a commit: whether that may be this run's claim or result."""
    # A job that a worker held when the primary died can still start, until that worker's lease would end.
    claimed_before = run.start < failover.ended + (LEASE if job in failover.loss.held else 0)
    return claimed_before and (run.end or math.inf) + SLACK > failover.loss.behind_since


# OFFSET 0 makes PostgreSQL parse each job's arguments once.
_JOBS = f"""
    SELECT id, {MARK} AS mark, name, state, failure_reason, attempts, worker, queue, next_id, in_pipeline, unique_key,
           result::jsonb, coalesce((args ->> 'key')::int, 0) AS key,
           coalesce((args ->> 'seconds')::float > 0, false) AS sleeps,
           date_part('epoch', created_at) - %s AS created_at, date_part('epoch', started_at) - %s AS claimed_at
    FROM (SELECT id, args::jsonb, name, state, failure_reason, attempts, worker, queue, next_id, in_pipeline,
                 unique_key, result, created_at, started_at FROM queueworker.any_job OFFSET 0) AS parsed
    """
_OUTCOMES = "SELECT job_id, array_agg(outcome ORDER BY finished_at) FROM queueworker.runs GROUP BY job_id"
_CHECKPOINTS = "SELECT job_id, name, value FROM queueworker.checkpoint"
_BATCHES = """
    SELECT b.id, b.total, b.succeeded, (b.completions ->> 'on_finish')::bigint AS completion, members.ids
    FROM queueworker.batch b
    JOIN (SELECT batch_id, array_agg(id) AS ids FROM queueworker.jobs GROUP BY 1) AS members ON batch_id = b.id
    WHERE b.name IS NULL
    """
_PIPELINES = """
    SELECT pipeline_id, array_agg(id ORDER BY id), bool_and(state = 'succeeded') AS succeeded,
           bool_or(state <> 'succeeded' AND cancelled_by IS NULL) AS has_a_cause,
           (SELECT bool_and(succeeded = total AND outcome = 'succeeded') FROM queueworker.batch b
            WHERE coalesce(b.pipeline_id, b.id) = j.pipeline_id) AS is_counted
    FROM queueworker.finished_job j
    WHERE pipeline_id IN (SELECT id FROM queueworker.batch WHERE name = 'nested') GROUP BY pipeline_id
    """
_LISTED_TWICE = "SELECT id FROM queueworker.jobs GROUP BY id HAVING count(*) > 1"
_ACCEPTED_AFTER_RESCUE = """
    SELECT j.id FROM queueworker.jobs j JOIN queueworker.runs r ON r.job_id = j.id
    WHERE j.state = 'succeeded' AND r.outcome = 'worker_lost' AND j.worker = r.worker AND j.started_at < r.finished_at
    """


def read_history(stage: Any, load: Load) -> History:
    """From the stage of tests/chaos or that of tests/cluster."""
    rows, clock_offset = stage.sql.rows, time.time() - time.monotonic()
    return History(
        # The jobs are read first, so that whatever has ended is also in the ledger.
        jobs={row[0]: Job(*row) for row in rows(_JOBS, clock_offset, clock_offset)},
        ledger=stage.read_ledger(),
        load=load,
        faults=list(stage.faults),
        threaded=stage.threaded,
        outcomes=dict(rows(_OUTCOMES)),
        checkpoints={(job_id, name): int(value) for job_id, name, value in rows(_CHECKPOINTS)},
        batches=[Batch(*row) for row in rows(_BATCHES)],
        pipelines=[Pipeline(*row) for row in rows(_PIPELINES)],
        listed_twice=[job_id for (job_id,) in rows(_LISTED_TWICE)],
        accepted_after_rescue=[job_id for (job_id,) in rows(_ACCEPTED_AFTER_RESCUE)],
    )
