"""Compares the ledger, the faults and the database's final word with what docs/guide/life-of-a-job.md promises."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Any

from tests.apps.chaos import CONCURRENCY_LIMIT, EXPIRES, PAGES, RATE_PER_SECOND, TICK_SECONDS
from tests.chaos.ledger import MARK, Identity, Run
from tests.chaos.load import Load
from tests.chaos.stage import LEASE, Fault, Stage

MEANT_TO_FAIL = {"raising": "exception", "crashing": "crashed", "too_slow": "timeout", "hog": "oom_killed"}
# Results are committed within 50 ms, but not on a machine as loaded as this makes it.
SLACK = 2.0
# After these, a worker's jobs may be given to another. A cut, or an outage of the database, is no such excuse.
LOSES_JOBS = ("kill", "kill supervisor", "stop", "freeze", "refuse", "hang")
# After these, the worker may still be running them.
LEAVES_JOBS_RUNNING = ("freeze", "refuse", "hang")

_CHECKPOINTS = "SELECT job_id, name, value FROM queueworker.checkpoint"
_KEYS_OF_PAGES = f"SELECT {MARK}, array_agg((args ->> 'key')::int) FROM queueworker.jobs WHERE name = 'page' GROUP BY 1"


class Checker:
    def __init__(self, stage: Stage, load: Load) -> None:
        self._faults, self._sql, self._load = stage.faults, stage.sql, load
        self._threaded = stage.threaded
        # Read first, so that whatever has ended is also in the ledger.
        self._rows = self._sql.rows(
            f"""
            SELECT id, {MARK} AS mark, name, state, failure_reason, worker, next_id, unique_key,
                   result, (args ->> 'seconds')::float > 0 AS sleeps
            FROM queueworker.jobs
            """
        )
        self.jobs = {job.id: job for job in self._rows}
        self._ledger = stage.read_ledger()
        self.runs = {job.id: runs for job in self._rows if (runs := self._ledger.get((job.id, job.mark)))}
        self._failovers = [fault for fault in self._faults if fault.loss]
        self.vanished = {job: name for fault in self._failovers for job, name in fault.loss.vanished.items()}
        for fault in self._failovers:
            for job in fault.loss.changed:
                for run in self._ledger.get(job, []):
                    run.undone |= _is_undone(job, run, fault)

    def summary(self) -> str:
        repeated = Counter(job.name for job in self._rows if len(self.runs.get(job.id, [])) > 1)
        return (
            f"jobs: {dict(Counter(job.state for job in self._rows))}\n"
            f"faults: {dict(Counter(fault.kind for fault in self._faults))}\n"
            f"ran more than once: {dict(repeated)}\n"
            f"of those, after a whole run: {sum(any(run.end for run in runs[:-1]) for runs in self.runs.values())}\n"
            f"lost in failovers: {len(self.vanished)} jobs, of whose ids {self.repeated_ids()} were given out again, "
            f"and {sum(run.undone for runs in self.runs.values() for run in runs)} runs of other jobs"
        )

    def repeated_ids(self) -> int:
        return sum(job_id in self.jobs for job_id, _ in self.vanished)

    def problems(self) -> list[str]:
        checks = (self._endings, self._repeats, self._overlaps, self._late_results, self._limits, self._followers)
        return [problem for check in (*checks, self._checkpoints, self._expiries) for problem in check()]

    def _endings(self) -> Iterator[str]:
        accounted_for = {(job.id, job.mark) for job in self._rows} | self.vanished.keys()
        yield from (f"lost: job {job}" for job in (self._load.committed | self._ledger.keys()) - accounted_for)
        yield from (f"lost: job {job_id}" for job_id in self._load.twins - {job_id for job_id, _ in accounted_for})
        yield from (f"two states: job {n}" for n, rows in Counter(job.id for job in self._rows).items() if rows > 1)
        for job in self._rows:
            runs = self.runs.get(job.id, [])
            if job.state in ("ready", "running", "scheduled"):
                yield from [f"stuck: {job}"] if job.name != "tick" else []
            elif job.state == "succeeded" and not any(run.end for run in runs):
                yield f"succeeded without running to its end: {job}"
            elif job.result != (job.mark if job.state == "succeeded" and job.sleeps else None):
                yield f"has a result that is not its own: {job}"
            elif job.state == "failed" and not self._may_fail(job, runs):
                yield f"failed through no fault of its own: {job}, {runs}"

    def _may_fail(self, job: Any, runs: list[Run]) -> bool:
        if job.failure_reason == MEANT_TO_FAIL.get(job.name):
            return True
        struck = [fault for fault in self._faults if fault.worker == job.worker]
        match job.failure_reason:
            case "crashed":  # the kill may have come just before the job's first line
                killed = {fault.pid for fault in struck if fault.kind == "kill process"}
                return bool(killed) and (not runs or runs[-1].pid in killed or runs[-1].worker != job.worker)
            case "interrupted":
                return job.name == "once" and bool(struck or any(fault.worker is None for fault in self._faults))
            case "worker_lost":
                return self._sql.outcomes(job.id).count("worker_lost") >= 2
        return False

    def _repeats(self) -> Iterator[str]:
        for job_id, runs in self.runs.items():
            name, repeated = self.jobs[job_id].name, [run for run in runs[:-1] if not run.undone]
            unexplained = [run for run in repeated if not self._may_repeat(name, run)]
            # A release is a retry, and a hog may first be only a suspect.
            allowed = int(name in ("released", "hog"))
            if name == "resuming":  # it has a connection of its own to lose
                allowed = self._sql.outcomes(job_id).count("lost_connection")
            if len(unexplained) > allowed or (name == "once" and repeated):
                yield f"repeated: {name} job {job_id}, {runs}, {self._sql.outcomes(job_id)}"

    def _may_repeat(self, name: str, run: Run) -> bool:
        until = (run.end or float("inf")) + SLACK
        for fault in self._faults:
            if fault.began > until or fault.ended + LEASE < run.start:
                continue
            if fault.worker == run.worker and fault.kind in LOSES_JOBS:
                return True
            # It shared the process that was killed, or has tries to spare for a crash.
            if fault.pid == run.pid and (name in ("waiting", "resuming") or run.worker in self._threaded):
                return True
            if fault.worker is None:
                if name == "limited" and run.end is None:
                    return True
                until = max(until, fault.ended + SLACK)  # its result could not be delivered before
        return run.worker in self._threaded and self._died_beside_a_culprit(run)

    def _died_beside_a_culprit(self, run: Run) -> bool:
        return any(
            other is not run
            and (other.life, other.pid) == (run.life, run.pid)
            and not (run.end and run.end < other.start)
            for job_id, runs in self.runs.items()
            if self.jobs[job_id].name in ("crashing", "too_slow", "hog")
            for other in runs
        )

    def _overlaps(self) -> Iterator[str]:
        excused = {fault.worker for fault in self._faults if fault.kind in LEAVES_JOBS_RUNNING}
        for job_id, runs in self.runs.items():
            pairs = pairwise(run for run in runs if not run.undone)
            if any(run.end and run.end > later.start and run.worker not in excused for run, later in pairs):
                yield f"ran twice at once: job {job_id}, {runs}"
        by_key = defaultdict(list)
        for job in self._rows:
            if job.name in ("unique", "continued", "debounced"):
                by_key[job.name, job.unique_key] += (run for run in self.runs.get(job.id, []) if not run.undone)
        for key, runs in by_key.items():
            for run, later in pairwise(sorted(runs, key=lambda run: run.start)):
                if run.end and run.end > later.start and run.worker not in excused:
                    yield f"two jobs with the key {key} ran at once: {run}, {later}"

    def _late_results(self) -> Iterator[str]:
        late = self._sql.rows(
            """
            SELECT j.id FROM queueworker.jobs j JOIN queueworker.runs r ON r.job_id = j.id
            WHERE j.state = 'succeeded' AND r.outcome = 'worker_lost' AND j.worker = r.worker
              AND j.started_at < r.finished_at
            """
        )
        yield from (f"a result was accepted after its job had been rescued: job {job_id}" for (job_id,) in late)

    def _checkpoints(self) -> Iterator[str]:
        """A job's writes are exactly those that its checkpoints stand for, however its runs ended."""
        keys = dict(self._sql.rows(_KEYS_OF_PAGES))
        saved = {(row[0], row[1]): int(row[2]) for row in self._sql.rows(_CHECKPOINTS)}
        for job in (job for job in self._rows if job.name == "resuming"):
            first, pages = saved.get((job.id, "draw"), 0), saved.get((job.id, ""), 0)
            if sorted(keys.get(job.mark, [])) != list(range(first, first + pages)):
                yield f"its writes and its checkpoints disagree: {job}"
            if job.state == "succeeded" and pages != PAGES:
                yield f"lost a checkpoint: {job}"

    def _expiries(self) -> Iterator[str]:
        """Of the jobs that have had no run before, since only those expire."""
        query = "SELECT id FROM queueworker.jobs WHERE name = 'perishable' EXCEPT SELECT job_id FROM queueworker.runs"
        for job in (self.jobs[job_id] for (job_id,) in self._sql.rows(query)):
            deadline = self._load.committed_at.get(job.mark, math.inf) + EXPIRES
            for run in self.runs.get(job.id, []):
                if job.state == "cancelled" and not run.undone:
                    yield f"ran and yet expired: {job}"
                if run.start > deadline + SLACK and not self._was_frozen(run):
                    yield f"started after it had expired: {job}"

    def _limits(self) -> Iterator[str]:
        limited = [run for run in self._runs_of("limited") if run.end and not self._was_frozen(run)]
        events = sorted([*((run.start, 1) for run in limited), *((run.end, -1) for run in limited)])
        running = 0
        for time, change in events:
            if (running := running + change) > CONCURRENCY_LIMIT:
                yield f"concurrency limit broken at {time}"
        # The limit counts claims, and a start comes a little later, so one window's worth may slip into the next.
        starts = sorted(run.start for run in self._runs_of("rated") if not self._was_frozen(run))
        for index, start in enumerate(starts):
            if bisect_left(starts, start + 10) - index > 11 * RATE_PER_SECOND:
                yield f"rate limit broken at {start}"

    def _followers(self) -> Iterator[str]:
        """Hooks, completion jobs, next steps and ticks: each once, and none early."""
        hooks = Counter(
            row[0]
            for row in self._sql.rows(
                "SELECT (args->>'id')::bigint FROM queueworker.jobs WHERE name LIKE '%:on_failure'"
            )
        )
        failed = Counter(job.id for job in self._rows if job.state == "failed" and not job.name.endswith(":on_failure"))
        yield from (f"not one hook: job {job_id}" for job_id in (hooks - failed) | (failed - hooks))

        batches = self._sql.rows(
            """
            SELECT b.id, b.total, b.succeeded, (b.completions ->> 'on_finish')::bigint AS completion, members.ids
            FROM queueworker.batch b
            JOIN (SELECT batch_id, array_agg(id) AS ids FROM queueworker.jobs GROUP BY 1) AS members ON batch_id = b.id
            WHERE b.name IS NULL
            """
        )
        sound = {(batch.id, self.jobs[batch.ids[0]].mark) for batch in batches if self._is_sound(batch)}
        # A round of the load has one batch, which is committed together with its completion job.
        lost_rounds = {mark for (_, mark), name in self.vanished.items() if name == "completion"}
        for batch_id, mark in set(self._load.batches) - sound:
            if mark not in lost_rounds:
                yield f"batch {batch_id} is miscounted or was completed early"
        if sum(job.name == "completion" for job in self._rows) != len(batches):
            yield "not one completion job for each batch"

        for job in self._rows:
            if job.next_id and (later := self.runs.get(job.next_id)):
                ends = [run.end for run in self.runs.get(job.id, []) if run.end]
                # Before a failover it may have succeeded, and afterwards not.
                has_succeeded = job.state == "succeeded" or all(run.undone for run in later)
                if not has_succeeded or not ends or later[0].start < min(ends):
                    yield f"step {job.next_id} ran out of turn"
        yield from self._pipelines()
        yield from self._ticks()

    def _pipelines(self) -> Iterator[str]:
        """Those with nested batches, whose first step the load cancels and retries."""
        for pipeline in self._sql.rows(
            """
            SELECT pipeline_id AS id, array_agg(id ORDER BY id) AS ids, bool_and(state = 'succeeded') AS succeeded,
                   bool_or(state <> 'succeeded' AND cancelled_by IS NULL) AS has_a_cause,
                   (SELECT bool_and(succeeded = total AND outcome = 'succeeded') FROM queueworker.batch b
                    WHERE coalesce(b.pipeline_id, b.id) = j.pipeline_id) AS is_counted
            FROM queueworker.finished_job j
            WHERE pipeline_id IN (SELECT id FROM queueworker.batch WHERE name = 'nested') GROUP BY pipeline_id
            """
        ):
            if not pipeline.has_a_cause and not (pipeline.succeeded and pipeline.is_counted):
                yield f"pipeline {pipeline.id} did not finish after its retry"
            first, *members, completion, last = pipeline.ids
            for earlier, later in pairwise([[first], members, [completion], [last]] if pipeline.succeeded else []):
                ended = max(min(run.end for run in self.runs[job_id] if run.end) for job_id in earlier)
                if any(run.start < ended for job_id in later for run in self.runs[job_id] if not run.undone):
                    yield f"pipeline {pipeline.id} ran out of turn"

    def _ticks(self) -> Iterator[str]:
        """Of the schedule in code, and of those set at run time, which differ by their key."""
        for key, times in self._sql.rows(
            "SELECT args ->> 'key', array_agg(date_part('epoch', created_at) ORDER BY created_at) "
            "FROM queueworker.jobs WHERE name = 'tick' GROUP BY 1"
        ):
            # Each job needs a period of its own. A slow worker can add one just after its period has ended.
            for (first, earlier), (last, later) in combinations(enumerate(times), 2):
                if later - earlier < (last - first - 2) * TICK_SECONDS:
                    yield f"too many ticks of schedule {key} between {earlier} and {later}"
                    break

    def _is_sound(self, batch: Any) -> bool:
        succeeded = [job_id for job_id in batch.ids if self.jobs[job_id].state == "succeeded"]
        last_end = max((min(run.end for run in self.runs[job_id] if run.end) for job_id in succeeded), default=0)
        in_turn = all(run.start > last_end for run in self.runs.get(batch.completion, []) if not run.undone)
        return in_turn and (batch.total, batch.succeeded) == (len(batch.ids), len(succeeded))

    def _runs_of(self, name: str) -> list[Run]:
        """Those that the database knows of."""
        return [run for job in self._rows if job.name == name for run in self.runs.get(job.id, []) if not run.undone]

    def _was_frozen(self, run: Run) -> bool:
        def overlaps(fault: Fault) -> bool:
            return fault.began <= (run.end or run.start) and run.start <= fault.ended + SLACK

        return any(f.worker == run.worker and f.kind.startswith("freeze") and overlaps(f) for f in self._faults)


def _is_undone(job: Identity, run: Run, failover: Fault) -> bool:
    """For a job of which the standby missed a commit: whether that may be this run's claim or result."""
    # A job that a worker held when the primary died can still start, until that worker's lease would end.
    claimed_before = run.start < failover.ended + (LEASE if job in failover.loss.held else 0)
    return claimed_before and (run.end or float("inf")) + SLACK > failover.loss.behind_since
