"""The real side of the model test. All its calls into the product, and all its SQL, are here.

Producers and people go through the public Python interface. Workers make the storage calls that a supervisor makes.
"""

import contextvars
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from msgspec.structs import replace

from queueworker import App, RunSuperseded, batch, chain
from queueworker.jobs import context
from queueworker.rules.blame import MemoryState, RunningJob
from queueworker.rules.checkpoints import Checkpoint
from queueworker.rules.flight_record import FlightRecord
from queueworker.rules.job import ClaimedJob, Outcome, Run
from queueworker.rules.transitions import decide
from queueworker.storage.connections.database import Database
from queueworker.storage.producers.checkpoints import save_on
from queueworker.storage.schedules.ticks import Ticker
from queueworker.storage.workers import (
    checkpoints,
    claims,
    declarations,
    oom,
    recovery,
    registry,
    results,
    running,
    unknown,
    upkeep,
)
from tests.model.kinds import HOUR, KINDS, QUEUES, WITH_A_HOOK, Call, Shape
from tests.model.snapshots import Snapshots
from tests.support.sql import Sql

MEMORY = 1000


class Driver:
    def __init__(self, dsn: str) -> None:
        self._app, self._database, self._sql = App(dsn), Database(dsn), Sql(dsn)
        self._jobs_own = psycopg.connect(dsn)
        for name, options in KINDS.items():

            @self._app.job(name=name, **options)
            def job(key: int, serial: int) -> None: ...

        self._policies = {
            name: replace(definition.settings.policy, has_hook=name in WITH_A_HOOK)
            for name, definition in self._app.definitions.items()
        }
        self._modes = {
            name: "single" if policy.at_most_once or policy.unique_until_started else "prefetch"
            for name, policy in self._policies.items()
        }
        self.control = self._app.control
        self.snapshots = Snapshots(self._sql)

    def close(self) -> None:
        for part in self._app, self._database, self._sql, self._jobs_own:
            part.close()

    # Producers

    def enqueue(self, calls: Sequence[Call]) -> list[tuple[int, bool]]:
        return [(job.id, job.duplicate) for job in self._app.enqueue_many(map(self._prepare, calls))]

    def enqueue_from(self, job: ClaimedJob, call: Call) -> tuple[int, bool]:
        inside = contextvars.copy_context()
        inside.run(context.running.set, context.Job(job, None))
        return inside.run(self.enqueue, [call])[0]

    def enqueue_pipeline(self, shape: Shape) -> list[int]:
        enqueued = self._build(shape).enqueue()
        return [step.id for step in enqueued] if isinstance(shape, list) else [enqueued.id]

    def add_members(self, job: ClaimedJob, members: Sequence[Shape]) -> bool:
        with suppress(RunSuperseded):
            context.Job(job, self._app).add_members(map(self._build, members))
            return True
        return False

    def _build(self, shape: Shape) -> Any:
        if isinstance(shape, Call):
            return self._prepare(shape)
        if isinstance(shape, list):
            return chain(*map(self._build, shape))
        roles = {role: self._build(part) for role, part in shape.completions.items()}
        members = map(self._build, shape.members)
        return batch(members, name=str(shape.serial), allowed_failures=shape.allowed_failures, **roles)

    def _prepare(self, call: Call) -> Any:
        definition = self._app.definitions[call.name]
        definition = definition.options(tries=call.tries, expires=HOUR / 2 if call.expires else None)
        return definition.options(delay=HOUR if call.delayed else None).prepare(call.key, call.serial)

    def tick(self, call: Call, missed: int) -> int:
        """Set a schedule, let so many of its ticks pass, and have two workers look. Returns its last job's id."""
        schedules = self._app.schedules
        schedules.set("hourly", self._prepare(call), every=HOUR)
        self._sql.rows("UPDATE queueworker.schedule SET next_run_at = next_run_at - %s * interval '1 h'", missed)
        for _ in range(2):
            Ticker().tick(self._database)
        job_id = schedules.get("hourly").last_job_id
        assert schedules.remove("hourly")
        return job_id

    # Workers and the operator

    def register(self, worker: str) -> None:
        registry.register(self._database, self._registration(worker))
        declarations.declare_limits(self._database, self._registration(worker))

    def renew(self, worker: str) -> set[int]:
        """Returns the ids of the claims that the database has for the worker."""
        return set(registry.renew(self._database, self._registration(worker)))

    def _registration(self, worker: str) -> registry.Registration:
        return registry.Registration(
            id=worker,
            name=worker,
            pod_uid="pod",
            queues=QUEUES,
            concurrency=3,
            memory_limit=MEMORY,
            lease=HOUR,
            policies=self._policies,
        )

    def claim(self, worker: str, *, room: int, empty: bool) -> list[ClaimedJob]:
        """Asks again for as long as a real worker would do so at once."""
        for _ in range(10):
            request = claims.ClaimRequest(
                worker_id=worker,
                queues=QUEUES,
                modes=self._modes,
                free=room,
                limit=room,
                empty=empty,
            )
            reply = claims.claim(self._database, request)
            if reply.jobs or reply.status.ask_again_in is None or reply.status.ask_again_in > 0:
                return reply.jobs
        raise AssertionError("The database keeps telling the worker to ask again at once")

    def record(self, worker: str, runs: Sequence[tuple[ClaimedJob, str, int | None]]) -> int:
        """Each run has its outcome and return value. Returns how many were refused."""
        report = results.Results()
        for job, outcome, value in runs:
            if outcome != "succeeded":
                report.transitions.append(decide(job, Run(Outcome(outcome)), self._policies[job.name]))
                continue
            report.add_successes([job], [0], [0], [0])
            if value is not None:
                report.add_return_value((json.dumps(value), None))
        refused = results.record(self._database, report, worker, HOUR)
        self._expire()
        return refused

    def save(self, job: ClaimedJob, name: str, value: int) -> bool:
        return checkpoints.save(self._database, [Checkpoint(job.id, job.claim, value, name, str(value))]) == ["saved"]

    def save_in_transaction(self, job: ClaimedJob, name: str, value: int, meanwhile: Callable[[], None]) -> bool:
        """Returns whether the transaction has committed."""
        with suppress(RunSuperseded, psycopg.DatabaseError), self._jobs_own.transaction():
            save_on(self._jobs_own, Checkpoint(job.id, job.claim, value, name, str(value)))
            meanwhile()
            return True
        return False

    def check_in(self, jobs: Sequence[ClaimedJob]) -> list[ClaimedJob]:
        """Returns those of the jobs that the worker is told to stop."""
        cancelled = running.check_in(self._database, [running.Report(job.id, job.claim) for job in jobs])
        return [job for job in jobs if (job.id, job.claim) in cancelled]

    def return_strays(self, claim_ids: Sequence[int]) -> set[int]:
        settled = recovery.settle_claims(self._database, claim_ids, self._policies, Run(Outcome.NOT_STARTED))
        self._expire()
        return {job.id for job, _ in settled}

    def rescue(self, rescuer: str, *, just_reconnected: bool) -> set[int]:
        recovery.adopt_orphans(self._database, rescuer)
        steady = "UPDATE queueworker.worker SET steady_since = renewed_at - make_interval(secs => %s) WHERE id = %s"
        self._sql.rows(steady, 0 if just_reconnected else HOUR, rescuer)
        return {job.id for job, _ in recovery.rescue(self._database, rescuer)}

    def settle_oom(self, worker: str, jobs: Sequence[ClaimedJob], *, first_grew: bool, pod: str = "pod") -> bool:
        sizes = tuple(RunningJob(job.id, 10, 900 if first_grew and job is jobs[0] else 20) for job in jobs)
        record = FlightRecord(worker, MemoryState(MEMORY, MEMORY, 0, sizes))
        settled = oom.settle_oom(self._database, record, pod_uid=pod)
        self._expire()
        return settled is not None

    def move_aside_all_but(self, known: Sequence[str]) -> None:
        for queue in QUEUES:
            unknown.move_aside(self._database, queue, known)

    def sweep_batches(self) -> None:
        upkeep.sweep_batches(self._database)

    def _expire(self) -> None:
        """As some worker does within a second. A job that was claimed in time may have come back too late."""
        upkeep.expire(self._database)

    # Time

    def let_a_lease_run_out(self, worker: str) -> None:
        self._sql.rows(
            "UPDATE queueworker.worker SET renewed_at = now() - interval '61 min',"
            " expires_at = now() - interval '1 min' WHERE id = %s",
            worker,
        )

    def let_an_hour_pass(self) -> None:
        """For jobs and limits. Leases stay as they are."""
        self._sql.rows(
            """
            UPDATE queueworker.job SET run_at = run_at - interval '1 h', created_at = created_at - interval '1 h';
            UPDATE queueworker.finished_job SET run_at = run_at - interval '1 h',
                created_at = created_at - interval '1 h';
            UPDATE queueworker.claim SET claimed_at = claimed_at - interval '1 h';
            UPDATE queueworker.limit_start SET started_at = started_at - interval '1 h',
                expires_at = expires_at - interval '1 h';
            UPDATE queueworker.limit_check SET due_at = due_at - interval '1 h'
            """
        )
        upkeep.promote(self._database, QUEUES)
        self._expire()

    # What the database holds

    def jobs(self) -> list[Any]:
        return self._sql.rows(
            """
            SELECT id, (args -> 'serial')::integer AS serial, name, queue, state, failure_reason, attempts, result,
                   held_for, batch_id, next_id, (args -> 'id')::bigint AS hook_for
            FROM queueworker.jobs ORDER BY id
            """
        )

    def batches(self) -> list[Any]:
        return self.control.batches(limit=1000)

    def ids_by_serial(self) -> dict[int, int]:
        return {job.serial: job.id for job in self.jobs()} | {int(it.name): it.id for it in self.batches()}

    def runs(self) -> dict[int, list[tuple[str, str]]]:
        runs = defaultdict(list)
        for run in self._sql.rows("SELECT job_id, worker, outcome FROM queueworker.runs ORDER BY finished_at"):
            runs[run.job_id].append((run.worker, run.outcome))
        return runs

    def checkpoints(self) -> dict[int, dict[str, int]]:
        query = "SELECT job_id, json_object_agg(name, value::integer) FROM queueworker.checkpoint GROUP BY 1"
        return dict(self._sql.rows(query))

    def claims(self) -> list[tuple[str, list[int], int]]:
        """Each claim's worker, the jobs that a rescue would find under it, and how many it believes that it has."""
        rows = self._sql.rows(
            """
            SELECT worker_id, remaining,
                   ARRAY(SELECT id FROM queueworker.job WHERE claim_id = c.id AND id = ANY (c.job_ids)) AS found
            FROM queueworker.claim c
            """
        )
        return sorted((row.worker_id, sorted(row.found), row.remaining) for row in rows)
