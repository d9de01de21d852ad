"""Whatever producers, workers, people and failovers do, in any order, the database holds what a simple model says.

Workers act on what they believe. They go on reporting jobs that were taken from them or that a failover lost, and
repeat reports whose reply they never got.

To cover a new feature, add a job with its options to `kinds`, restate its docs in `model`, name the situations that
matter in `cases`, and add a rule here if it needs a new call from `driver`. For a longer search, set MODEL_WALKS,
and MODEL_SEED for other sequences.
"""

import json
import os
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random
from typing import Any

import pytest

from tests.model.cases import Case
from tests.model.driver import Driver
from tests.model.job import UNFINISHED, Claim, Job
from tests.model.kinds import KINDS, BatchOf, Call, Shape
from tests.model.model import Model
from tests.model.walks import one_of, plan, rule, several, walk

SEED = int(os.environ.get("MODEL_SEED", "1"))
WALKS = int(os.environ.get("MODEL_WALKS", "120"))
STEPS = 50

UNSUCCESSFUL = ["exception", "released", "timeout", "crashed", "oom_killed", "interrupted", "not_started"]
ROLES = [("on_success", "on_failure", "on_finish"), ("on_success", "on_failure"), ()]


class Chance(Random):
    """A walk keeps to a few kinds of job, so that they meet over keys and limits."""

    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        keyless = [name for name, options in KINDS.items() if "unique" not in options]
        self._keyless = self.sample(keyless, 2)
        self._any = [*self._keyless, *[self.choice([name for name in KINDS if name not in keyless])] * 2]

    def call(self) -> Call:
        return self._call(self._any, delayed=0.1)

    def call_without_a_key(self) -> Call:
        return self._call(self._keyless, delayed=0.25)

    def pipeline(self) -> Shape:
        steps = [self.shape(), self.call_without_a_key(), self.shape()]
        return self.choice([steps, steps[1:], BatchOf(steps[1:], {"on_success": steps[0]}, 0)])

    def shape(self, depth: int = 2) -> Shape:
        kind = self.choice(["job", "chain", "batch", "batch"]) if depth else "job"
        if kind == "job":
            return replace(self.call_without_a_key(), delayed=self.random() < 0.05)
        if kind == "chain":
            return [self.shape(depth - 1), self.shape(depth - 1)]
        members = [self.shape(depth - 1) for _ in range(self.choice([0, 1, 2, 2]))]
        roles = self.sample(ROLES[0], self.choice([0, 1, 2]) if members else 1)
        return BatchOf(members, {role: self.shape(depth - 1) for role in roles}, self.choice([0, 0, 1]))

    def _call(self, names: list[str], delayed: float) -> Call:
        call = Call(self.choice(names), key=self.choice([0, 0, 1]), delayed=self.random() < delayed)
        tries = self.choice([None, None, 1, 4]) if call.name in ("retried", "limited") else None
        return replace(call, tries=tries, expires=self.random() < 0.15 and "debounce" not in KINDS[call.name])


seats = one_of(0, 1)
booleans = one_of(False, True)
picks = several(one_of(*range(12)), 1, 3)
outcomes = several(one_of(*["succeeded"] * 3, "exception", "released", *UNSUCCESSFUL), 1, 3)


@dataclass(eq=False)
class Held:
    """A job as its worker knows it."""

    claimed: Any
    claim: Claim
    serial: int


@dataclass
class Worker:
    id: str
    held: list[Held] = field(default_factory=list)
    last_report: list[tuple[Held, str]] = field(default_factory=list)

    def next_to_add(self) -> Held | None:
        return next((held for held in self.held if held.claimed.batch_id), None)


class AnyOrder:
    def __init__(self, driver: Driver, model: Model) -> None:
        self.driver, self.model = driver, model
        self.numbers = count(1)
        self.claim_ids: dict[Claim, int] = {}
        self.workers = [self.start_worker(), self.start_worker()]
        self.let_the_standby_catch_up()

    def start_worker(self) -> Worker:
        worker = Worker(f"{next(self.numbers):016x}")
        self.driver.register(worker.id)
        self.model.leases[worker.id] = True
        return worker

    def numbered(self, shape: Shape) -> Shape:
        if isinstance(shape, list):
            return [self.numbered(inner) for inner in shape]
        if isinstance(shape, BatchOf):
            completions = {role: self.numbered(part) for role, part in shape.completions.items()}
            shape = replace(shape, members=self.numbered(shape.members), completions=completions)
        return replace(shape, serial=next(self.numbers))

    def pick(self, picks: list[int], likely: list[Job]) -> list[int]:
        """Mostly jobs that the action applies to, and now and then any job."""
        pools = ((n, likely if likely and n < 10 else list(self.model.jobs.values())) for n in picks)
        return sorted({pool[-1 - n % len(pool)].id for n, pool in pools if pool})

    # Producers

    @rule(5, calls=several(Chance.call, 1, 3))
    def enqueue(self, calls):
        calls = self.numbered(calls)
        for call, (job_id, duplicate) in zip(calls, self.driver.enqueue(calls), strict=True):
            self.model.enqueue(call, job_id, duplicate)

    @rule(3, seat=seats, delayed=one_of(False, False, True))
    def let_unique_jobs_enqueue_themselves(self, seat, delayed):
        for held in self.workers[seat].held:
            if self.model.is_under(held.claimed.id, held.claim) and "unique" in KINDS[held.claimed.name]:
                job = self.model.jobs[held.claimed.id]
                [call] = self.numbered([replace(job.call, delayed=delayed)])
                self.model.enqueue(call, *self.driver.enqueue_from(held.claimed, call), by=job)

    @rule(1, call=Chance.call, missed=one_of(1, 5))
    def tick_a_schedule(self, call, missed):
        """However many ticks were missed, they are one enqueue of the prepared job."""
        [call] = self.numbered([call])
        job_id = self.driver.tick(call, missed)
        self.model.enqueue(call, job_id, duplicate=job_id in self.model.jobs, tick=True)

    @rule(2, calls=several(Chance.call_without_a_key, 2, 4))
    def enqueue_a_chain(self, calls):
        self.enqueue_a_pipeline(calls)

    @rule(
        2.5,
        members=several(Chance.call, 1, 4),
        completion=Chance.call_without_a_key,
        roles=one_of(*ROLES),
        allowed_failures=one_of(0, 1, None),
    )
    def enqueue_a_batch(self, members, completion, roles, allowed_failures):
        self.enqueue_a_pipeline(BatchOf(members, dict.fromkeys(roles, completion), allowed_failures))

    @rule(1.5, shape=Chance.pipeline)
    def enqueue_a_pipeline(self, shape):
        shape = self.numbered(shape)
        steps = self.driver.enqueue_pipeline(shape)
        assert steps == self.model.enqueue_pipeline(shape, self.driver.ids_by_serial())

    @rule(2, seat=seats, member=Chance.shape, then=one_of("released", "released", "succeeded"))
    def let_members_add_members(self, seat, member, then):
        """Each run of a job gives what its first run gave, and one more."""
        worker = self.workers[seat]
        for held in filter(None, (worker.next_to_add() for _ in range(2))):
            is_current, job = self.model.is_under(held.claimed.id, held.claim), self.model.jobs.get(held.claimed.id)
            if is_current and not job.member_of:
                continue
            members = [*(job.added[:1] if is_current else []), self.numbered(member)]
            assert self.driver.add_members(held.claimed, members) == is_current
            if is_current:
                self.model.add_members(job, members, self.driver.ids_by_serial())
            self.model.note(Case.MEMBER_REFUSED, not is_current)
            self.report(worker, [(held, then)])
            self.claim(seat, 2)

    # Workers

    @rule(6, seat=seats, room=one_of(1, 2, 3, 4), reply_arrives=one_of(True, True, True, False))
    def claim(self, seat, room, reply_arrives=True):
        worker = self.workers[seat]
        claim, empty = Claim(worker.id, next(self.numbers)), not worker.held
        taken = self.driver.claim(worker.id, room=room, empty=empty)

        self.model.claim(claim, [claimed.id for claimed in taken], room=room, empty=empty)
        for claimed in taken:
            job, serial = self.model.jobs[claimed.id], json.loads(claimed.args)["serial"]
            batch = job.place.batch
            assert (claimed.name, serial, claimed.batch_id) == (job.call.name, job.call.serial, batch and batch.id)
            assert (claimed.attempts, claimed.isolate) == (job.attempts, job.isolate)
            assert claimed.has_checkpoints == bool(job.checkpoints)
            self.claim_ids[claim] = claimed.claim
            worker.held += [Held(claimed, claim, serial)] if reply_arrives else []

    @rule(8, seat=seats, outcomes=outcomes, newest_first=booleans)
    def report_and_claim(self, seat, outcomes, newest_first=False):
        worker = self.workers[seat]
        self.report(worker, list(zip(worker.held[:: -1 if newest_first else 1], outcomes, strict=False)))
        self.claim(seat, len(outcomes))

    @rule(4, seat=seats, outcomes=outcomes)
    def work_for_a_while(self, seat, outcomes):
        """Without it, few chains and batches would get to their end."""
        self.renew(seat)
        for outcome in outcomes:
            self.report_and_claim(seat, [outcome, "succeeded", "succeeded", "succeeded"])

    @rule(1, seat=seats)
    def repeat_a_report(self, seat):
        self.report(self.workers[seat], self.workers[seat].last_report)

    def report(self, worker: Worker, report: list[tuple[Held, str]]) -> None:
        if not report:
            return
        worker.held = [held for held in worker.held if held not in dict(report)]
        worker.last_report = report
        # Every other claim's jobs return a value, and no two claims the same one.
        values = {held: held.claim.number if held.claim.number % 2 else None for held, _ in report}
        refused = self.driver.record(worker.id, [(h.claimed, outcome, values[h]) for h, outcome in report])

        accepted = []
        for held, outcome in report:
            job = self.model.jobs.get(held.claimed.id)
            if job and job.claim == held.claim:
                job.result = values[held] if outcome == "succeeded" else None
                accepted.append((job, outcome))
            elif job and job.claim and job.call.serial != held.serial:
                self.model.note(Case.RESULT_REFUSED_FOR_A_NEW_JOB_WITH_ITS_ID)
            else:
                self.model.note(Case.RESULT_REFUSED)
        assert refused == len(report) - len(accepted)
        self.model.end_runs(accepted)

    @rule(2, seat=seats, name=one_of("", "step"), how=one_of("supervisor", "transaction", "frozen transaction"))
    def save(self, seat, name, how):
        def meanwhile():
            if how == "frozen transaction":
                self.let_a_lease_run_out(seat)
                self.renew(1 - seat)
                self.rescue(1 - seat, just_reconnected=False)
                self.model.note(Case.COMMIT_REFUSED_AFTER_A_RESCUE)

        for held in self.workers[seat].held[:2]:
            value = next(self.numbers)
            if how == "supervisor":
                saved = self.driver.save(held.claimed, name, value)
            else:
                saved = self.driver.save_in_transaction(held.claimed, name, value, meanwhile)

            assert saved == self.model.is_under(held.claimed.id, held.claim)
            self.model.note(Case.SAVED if saved else Case.SAVE_REFUSED)
            if saved:
                self.model.jobs[held.claimed.id].save(name, value)

    @rule(3, seat=seats)
    def check_in(self, seat):
        worker = self.workers[seat]
        told = self.driver.check_in([held.claimed for held in worker.held]) if worker.held else []

        own = [held for held in worker.held if self.model.is_under(held.claimed.id, held.claim)]
        cancelled = [held for held in own if self.model.jobs[held.claimed.id].cancel_requested]
        assert told == [held.claimed for held in cancelled]
        self.report(worker, [(held, "cancelled") for held in cancelled])

    @rule(2, seat=seats)
    def renew(self, seat):
        """And give back what the database has under claims of which the worker holds nothing."""
        worker = self.workers[seat]
        in_force = self.driver.renew(worker.id)

        self.model.leases[worker.id] = True
        jobs = self.model.jobs_of(worker.id)
        assert in_force == {self.claim_ids[job.claim] for job in jobs}
        if strays := [job for job in jobs if job.claim not in {held.claim for held in worker.held}]:
            claim_ids = list({self.claim_ids[job.claim] for job in strays})
            assert self.driver.return_strays(claim_ids) == {job.id for job in strays}
            self.model.end_runs((job, "not_started") for job in strays)
            self.model.note(Case.STRAY_RETURNED)

    @rule(0.5, seat=seats)
    def let_a_lease_run_out(self, seat):
        self.expire(self.workers[seat].id)

    def expire(self, worker: str) -> None:
        self.driver.let_a_lease_run_out(worker)
        if worker in self.model.leases:
            self.model.leases[worker] = False

    @rule(1, seat=seats, just_reconnected=booleans)
    def rescue(self, seat, just_reconnected):
        rescuer, leases = self.workers[seat].id, self.model.leases
        rescued = self.driver.rescue(rescuer, just_reconnected=just_reconnected)

        may_rescue = leases.get(rescuer) and not just_reconnected
        lost = [job for job in self.model.where("running") if may_rescue and not leases[job.claim.worker]]
        assert rescued == {job.id for job in lost}
        self.model.end_runs((job, "worker_lost") for job in lost)

    @rule(1.5, seat=seats, comes_back=booleans, times=one_of(1, 2, 3))
    def lose_a_worker_to_its_neighbour(self, seat, comes_back, times):
        """The steps above in the order that matters most, which chance alone seldom repeats three times."""
        for lost in [seat, 1 - seat, seat][:times]:
            self.let_a_lease_run_out(lost)
            self.renew(1 - lost)
            self.rescue(1 - lost, just_reconnected=False)
            if not comes_back:
                self.workers[lost] = self.start_worker()
            self.claim(1 - lost, 3)

    @rule(1.5, seat=seats, started=one_of(0, 1, 2, 3), first_grew=booleans)
    def run_out_of_memory(self, seat, started, first_grew):
        worker = self.workers[seat]
        running = list({held.claimed.id: held.claimed for held in worker.held}.values())[:started]
        is_known = worker.id in self.model.leases

        assert not self.driver.settle_oom(worker.id, running, first_grew=first_grew, pod="another pod")
        assert self.driver.settle_oom(worker.id, running, first_grew=first_grew) == is_known
        if is_known:
            self.model.run_out_of_memory(worker.id, [job.id for job in running], first_grew)

        self.workers[seat] = self.start_worker()
        self.claim(seat, 3)
        assert not self.driver.settle_oom(worker.id, running, first_grew=first_grew)

    @rule(2)
    def let_an_hour_pass(self):
        self.driver.let_an_hour_pass()
        self.model.let_an_hour_pass()

    @rule(2)
    def sweep_batches(self):
        self.driver.sweep_batches()
        self.model.sweep_batches()

    @rule(1, known=several(one_of(*KINDS), 1, 5))
    def meet_a_worker_that_knows_other_names(self, known):
        """It moves the rest out of its way, which must change nothing for anyone else."""
        self.driver.move_aside_all_but(known)

    # People

    @rule(3, picks=picks, running=booleans)
    def cancel(self, picks, running):
        self.change("cancel", self.pick(picks, self.model.where(*(["running"] if running else UNFINISHED))))

    @rule(1.5, picks=picks)
    def delete(self, picks):
        self.change("delete", self.pick(picks[:2], []))

    @rule(4, picks=picks)
    def retry(self, picks):
        self.change("retry", self.pick(picks, self.model.where("failed", "cancelled")))

    @rule(1.5, picks=picks)
    def run_now(self, picks):
        self.change("run_now", self.pick(picks, self.model.where("scheduled")))

    @rule(1, picks=picks)
    def cancel_and_think_again(self, picks):
        """While the job's chain or batch is still under way, which it seldom is by the time that chance retries it."""
        ids = self.pick(picks, [job for job in self.model.where(*UNFINISHED) if job.batch_id or job.next_id])
        self.change("cancel", ids)
        self.change("retry", ids)

    @rule(0.7, seat=seats, members=several(Chance.shape, 2, 3))
    def fail_a_member_and_mend_it(self, seat, members):
        self.enqueue_a_pipeline(BatchOf(members, {}, 0))
        self.claim(seat, 2)
        self.report_and_claim(seat, ["crashed"], newest_first=True)
        self.sweep_batches()
        self.change("retry", [job.id for job in self.model.where("failed")])

    def change(self, action: str, ids: list[int]) -> None:
        if ids:
            changes = getattr(self.driver.control, action)(*ids)

            changed = getattr(self.model, action)(ids)
            assert (changes.changed, changes.skipped.keys() & ids) == (changed, set(ids) - set(changed))
            # A retry also reports the members that a twin has kept from coming back.
            unique_members = {job.id for job in self.model.where("cancelled") if job.unique_key is not None}
            assert changes.skipped.keys() - ids <= (unique_members if action == "retry" else set())

    @rule(0.7, pick=one_of(0, 0, 1))
    def cancel_a_batch(self, pick):
        for batch_id in sorted(self.model.batches, reverse=True)[pick : pick + 1]:
            self.driver.control.cancel_batch(batch_id)
            self.model.cancel_batch(batch_id)

    # Failovers

    @rule(2)
    def let_the_standby_catch_up(self):
        self.standby = self.driver.snapshots.take(), self.model.copy()

    @rule(1)
    def fail_over(self):
        """Tables and sequences go back to what the standby has. Workers keep what they hold."""
        snapshot, earlier = self.standby
        self.driver.snapshots.go_back_to(snapshot)
        later, self.model = self.model, earlier.copy()

        for was, is_now, case in (
            (later, earlier, Case.FAILOVER_LOST_A_CLAIM),
            (earlier, later, Case.FAILOVER_LOST_A_RESULT),
        ):
            self.model.note(case, any(not is_now.is_under(job.id, job.claim) for job in was.where("running")))
        seated = {worker.id for worker in self.workers}
        self.model.note(Case.FAILOVER_LOST_A_WORKER, seated - earlier.leases.keys())
        for gone in earlier.leases.keys() - seated:
            self.expire(gone)

    @rule(1, seat=seats, calls=several(Chance.call, 1, 2), taken_by=seats)
    def lose_running_jobs_and_give_their_ids_to_new_ones(self, seat, calls, taken_by):
        self.let_the_standby_catch_up()
        self.enqueue(calls)
        self.claim(seat, 4)
        self.fail_over()
        self.enqueue(calls)
        self.claim(taken_by, 4)

    # What must hold after every step

    def check(self) -> None:
        self.each_job_is_there_once_as_the_model_says_and_each_final_failure_has_one_hook()
        self.each_run_that_did_not_succeed_is_kept()
        self.checkpoints_last_as_long_as_their_job()
        self.each_batch_is_counted_truly()
        self.a_claim_lasts_exactly_as_long_as_it_has_jobs()

    def each_job_is_there_once_as_the_model_says_and_each_final_failure_has_one_hook(self):
        rows = self.driver.jobs()
        assert [
            (r.id, r.serial, r.name, r.queue, r.state, r.failure_reason, r.attempts, r.result, r.batch_id, r.next_id)
            for r in rows
            if not r.hook_for
        ] == [
            (i, j.call.serial, j.call.name, j.queue, j.state, j.reason, j.attempts, j.result, j.batch_id, j.next_id)
            for i, j in sorted(self.model.jobs.items())
        ]
        assert {r.id: r.held_for for r in rows if r.held_for not in (None, "limit")} == {
            job.id: job.held_for for job in self.model.jobs.values() if job.held_for
        }
        assert sorted(r.hook_for for r in rows if r.hook_for) == sorted(self.model.hooks)

    def each_run_that_did_not_succeed_is_kept(self):
        assert self.driver.runs() == {job.id: job.runs for job in self.model.jobs.values() if job.runs}

    def checkpoints_last_as_long_as_their_job(self):
        saved = {job.id: job.checkpoints for job in self.model.jobs.values() if job.checkpoints}
        assert self.driver.checkpoints() == saved

    def each_batch_is_counted_truly(self):
        assert {
            b.id: (b.total, b.succeeded, b.failed, b.cancelled, bool(b.cancelled_at), bool(b.finished_at))
            for b in self.driver.batches()
        } == {
            i: (len(b.members), b.ended["succeeded"], b.ended["failed"], b.ended["cancelled"], b.cancelled, b.finished)
            for i, b in self.model.batches.items()
        }

    def a_claim_lasts_exactly_as_long_as_it_has_jobs(self):
        ids = defaultdict(list)
        for job in self.model.where("running"):
            ids[job.claim].append(job.id)
        assert self.driver.claims() == sorted((claim.worker, sorted(i), len(i)) for claim, i in ids.items())


@pytest.mark.timeout(120 + 3 * WALKS)
def test_the_database_follows_the_docs_whatever_the_order_of_events(dsn):
    reached = Counter()
    with closing(Driver(dsn)) as driver:
        empty = driver.snapshots.take()

        def start() -> AnyOrder:
            driver.snapshots.go_back_to(empty)
            return AnyOrder(driver, Model(reached))

        for number in range(3 * WALKS):  # go on for a while if a rare case has not come up yet
            if number >= WALKS and all(reached[case] for case in Case):
                break
            walk(start, plan(AnyOrder, Chance(f"{SEED} {number}"), STEPS))

    print(*(f"{reached[case]:6} {case.name}" for case in Case), sep="\n")
    assert [case.name for case in Case if not reached[case]] == []
