"""Chains and batches, restated from docs/guide/workflows.md.

The database works its way outwards from each change. This looks at every part again until nothing changes any more.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tests.model.cases import Case
from tests.model.job import UNFINISHED, WAITING, Job, Place
from tests.model.kinds import KINDS, BatchOf, Call, Shape

if TYPE_CHECKING:
    from tests.model.model import Model

BAD = ("failed", "cancelled")


@dataclass(eq=False)
class Batch:
    id: int
    allowed_failures: int | None
    place: Place
    members: dict["Job | Batch", str] = field(default_factory=dict)  # the last part of each, and how it counts
    on_failure: "Job | Batch | None" = None  # its first part
    completions: int = 0
    awaited: str = "succeeded"
    outcome: str = "pending"
    cancelled: bool = False
    cancelled_by: str | None = None
    finished: bool = False

    @property
    def ended(self) -> Counter[str]:
        return Counter(self.members.values())

    @property
    def has_too_many_failures(self) -> bool:
        return self.allowed_failures is not None and self.ended["failed"] > self.allowed_failures

    @property
    def verdict(self) -> str:
        if not self.finished or self.ended["pending"]:
            return "pending"
        if self.awaited != "succeeded":
            return self.awaited
        if self.has_too_many_failures:
            return "failed"
        return "cancelled" if self.cancelled_by or self.ended["cancelled"] else "succeeded"


Part = Job | Batch


class Pipelines:
    def __init__(self, model: "Model") -> None:
        self.model = model
        self.batches: dict[int, Batch] = {}

    # Enqueueing

    def add(self, shape: Shape, place: Place, ids: Mapping[int, int]) -> list[Part]:
        """Returns the steps. `ids` is by serial, and lacks duplicates and what an empty batch has dropped at once."""
        if isinstance(shape, Call):
            job = self.model.add(shape, ids.get(shape.serial, -shape.serial))
            job.place = place
            if place.after:
                job.wait_again()
            return [job]
        if isinstance(shape, BatchOf):
            batch = Batch(ids.get(shape.serial, -shape.serial), shape.allowed_failures, place)
            batch.awaited = "pending" if place.after else "succeeded"
            batch.completions = len(shape.completions)
            self.batches[batch.id] = batch
            self.model.note(Case.BATCH_NESTED, place.batch)
            self.add_members(batch, shape.members, batch if place.after else None, ids)
            for occasion, completion in shape.completions.items():
                first = self.add(completion, Place(batch, occasion, after=batch), ids)[0]
                batch.on_failure = first if occasion == "on_failure" else batch.on_failure
            return [batch]
        steps = self.add(shape[0], place, ids)
        for step in shape[1:]:
            later = self.add(step, Place(place.batch, place.occasion, after=steps[-1]), ids)
            steps[-1].place.next = later[0]
            steps += later
        return steps

    def add_members(self, batch: Batch, members: list[Shape], after: Batch | None, ids: Mapping[int, int]) -> None:
        calls = [member for member in members if isinstance(member, Call)]
        for member in members:
            if member in calls and self.model.meet_twin(member):
                self.model.note(Case.DUPLICATE_IS_NO_MEMBER)
                continue
            known = ids
            if member in calls and "debounce" in KINDS[member.name]:  # it has the arguments of the last call
                last = [call for call in calls if (call.name, call.key) == (member.name, member.key)][-1]
                known = {member.serial: ids[last.serial]}
            batch.members[self.add(member, Place(batch, after=after), known)[-1]] = "pending"
        if batch.cancelled:
            self.stop(batch, batch.cancelled_by)

    # What parts wait for

    def exists(self, part: Part) -> bool:
        return (self.model.jobs if isinstance(part, Job) else self.batches).get(part.id) is part

    def awaited(self, place: Place) -> str:
        after = place.after
        if not self.exists(after):
            return "cancelled"
        if after is not place.batch:
            return after.outcome
        if not place.occasion:
            return "cancelled" if after.awaited in BAD else after.awaited
        if not after.finished:
            return "pending"
        wanted = ("on_finish", "on_success" if after.verdict == "succeeded" else "on_failure")
        return "succeeded" if after.awaited == "succeeded" and place.occasion in wanted else "cancelled"

    def parts_of(self, batch: Batch) -> list[Part]:
        return [part for part in (*self.model.jobs.values(), *self.batches.values()) if part.place.batch is batch]

    def with_nested(self, batch: Batch) -> Iterator[Batch]:
        yield batch
        for part in self.parts_of(batch):
            if isinstance(part, Batch) and not part.place.occasion:
                yield from self.with_nested(part)

    def settle(self) -> None:
        """Jobs first, and inner batches before outer ones."""
        while True:
            while sum(map(self._follow, list(self.model.jobs.values()))):
                pass
            batches = list(reversed(self.batches.values()))
            for batch in batches:
                self._count(batch)
            if not any(map(self._review, batches)):
                return

    def _follow(self, job: Job) -> bool:
        if job.cancelled_by == "allowed_failures" and job.place.batch and not job.place.batch.cancelled_by:
            self._bring_back(job)
            return True
        if not job.is_dependent and job.cancelled_by not in ("failed_step", "cancelled_step"):
            return False
        awaited, seen = self.awaited(job.place), job.seen
        job.seen = awaited
        if not job.is_dependent:
            if awaited not in BAD:
                self.model.note(Case.STEP_BROUGHT_BACK)
                self._bring_back(job)
            return awaited not in BAD
        if awaited == "succeeded" and not job.is_on_hold:
            job.take_its_turn()
            self.model.note(Case.STEP_DELAYED_FROM_ITS_TURN if job.call.delayed else Case.STEP_RELEASED)
            self.model.note(Case.ON_SUCCESS, job.place.occasion == "on_success")
            self.model.note(Case.ON_FAILURE, job.place.occasion == "on_failure")
        elif awaited in BAD and awaited != seen:
            job.cancel(f"{awaited}_step")
            self.model.note(Case.STEP_CANCELLED)
        return not job.is_dependent

    def _bring_back(self, job: Job) -> None:
        if self.model.twin(job.call.name, job.unique_key):
            job.cancelled_by = None
            return
        self.model.note(Case.MEMBER_RESUMED, job.cancelled_by == "allowed_failures")
        job.start_over(by_hand=False)

    def _count(self, batch: Batch) -> None:
        for part, counted in batch.members.items():
            batch.members[part] = part.outcome
            if part.outcome == "failed" != counted and not batch.cancelled:
                self.model.note(Case.TOO_MANY_FAILURES if batch.has_too_many_failures else Case.FAILURE_ALLOWED)
                if batch.has_too_many_failures:
                    self.stop(batch, "allowed_failures")

    def _review(self, batch: Batch) -> bool:
        """Takes one step, and returns whether there was one to take."""
        parts, verdict, was_finished = self.parts_of(batch), batch.verdict, batch.finished
        awaited = batch.awaited if batch.awaited == "succeeded" else self.awaited(batch.place)
        if awaited != batch.awaited and not {awaited, batch.awaited} <= {*BAD}:
            batch.awaited, batch.finished, batch.outcome = awaited, False, "pending"
            self.model.note(Case.BATCH_HAD_ITS_TURN, awaited == "succeeded")
        elif batch.cancelled_by == "allowed_failures" and not batch.cancelled and not batch.has_too_many_failures:
            batch.cancelled_by, batch.finished, batch.outcome = None, False, "pending"
            for inner in (part for part in parts if isinstance(part, Batch) and not part.place.occasion):
                inner.cancelled &= inner.cancelled_by != "allowed_failures" or inner.has_too_many_failures
        else:
            members = [part for part in parts if not part.place.occasion]
            batch.finished = batch.awaited != "pending" and all(part.outcome != "pending" for part in members)
            if batch.finished and batch.cancelled_by and not batch.cancelled:
                batch.cancelled = batch.has_too_many_failures or batch.ended["cancelled"] > 0
                batch.cancelled_by = batch.cancelled_by if batch.cancelled else None
            if (batch.finished, batch.verdict) == (was_finished, verdict):
                before, batch.outcome = batch.outcome, self._outcome(batch, parts)
                return batch.outcome != before
            batch.outcome = "pending"
        self._after_a_new_verdict(batch, was_finished, parts)
        return True

    def _after_a_new_verdict(self, batch: Batch, was_finished: bool, parts: list[Part]) -> None:
        if was_finished:
            self.model.note(Case.BATCH_REOPENED)
            self.hold_back([part for part in parts if part.place.occasion and part.place.after is batch])
        first = batch.on_failure
        if batch.verdict == "succeeded" and first and self.exists(first) and self._has_not_begun(first):
            self._discard([part for part in parts if part.place.occasion == "on_failure"])

    def _has_not_begun(self, part: Part) -> bool:
        if isinstance(part, Batch):
            return part.awaited != "succeeded"
        return not part.has_run and (part.is_dependent or part.state == "cancelled")

    def _discard(self, parts: list[Part]) -> None:
        for part in parts:
            if isinstance(part, Batch):
                self._discard(self.parts_of(part))
                del self.batches[part.id]
            elif self._has_not_begun(part):
                del self.model.jobs[part.id]

    def _outcome(self, batch: Batch, parts: list[Part]) -> str:
        completions = [part for part in parts if part.place.occasion]
        if batch.verdict == "succeeded":
            outcomes = {getattr(p, "state", p.outcome) for p in completions if p.place.occasion != "on_failure"}
            outcomes = {"pending" if outcome in UNFINISHED else outcome for outcome in outcomes}
            outcomes = outcomes if "pending" in (batch.outcome, *outcomes) else {batch.outcome}
            return next((outcome for outcome in ("pending", *BAD) if outcome in outcomes), "succeeded")
        if batch.verdict != "pending" and batch.outcome != "pending":
            return batch.outcome
        return "pending" if any(part.outcome == "pending" for part in completions) else batch.verdict

    def hold_back(self, parts: list[Part]) -> None:
        for job in (part for part in parts if isinstance(part, Job) and part.state in WAITING and part.place.after):
            if not job.is_dependent and self.awaited(job.place) == "pending":
                self.model.note(Case.HELD_BACK)
                job.wait_again()
        for batch in (part for part in parts if isinstance(part, Batch) and part.awaited == "succeeded"):
            if self.awaited(batch.place) == "pending" and self._is_untouched(batch):
                batch.awaited = "pending"
                self.hold_back([part for part in self._waiting_for(batch) if not part.place.occasion])

    def _waiting_for(self, batch: Batch) -> list[Part]:
        return [part for part in self.parts_of(batch) if part.place.after is batch]

    def _is_untouched(self, part: Part) -> bool:
        if isinstance(part, Job):
            return not part.has_run and part.state in (*WAITING, "cancelled")
        untouched = sum(map(self._is_untouched, self._waiting_for(part)))
        return part.awaited != "succeeded" or (bool(part.members) and untouched == len(part.members) + part.completions)

    # Cancelling and retrying

    def stop(self, batch: Batch, by: str) -> None:
        for inner in self.with_nested(batch):
            if not inner.cancelled and not inner.finished:
                inner.cancelled, inner.cancelled_by = True, by

    def cancel_batch(self, batch: Batch) -> None:
        self.model.note(Case.BATCH_CANCELLED_BY_HAND, not batch.finished)
        self.stop(batch, "cancel_batch")
        for inner in self.with_nested(batch):
            for part in inner, *(part for part in self.parts_of(inner) if isinstance(part, Job)):
                part.cancelled_by = "cancel_batch" if part.cancelled_by == "allowed_failures" else part.cancelled_by

    def to_sweep(self, batch: Batch) -> list[Job]:
        jobs = [job for job in self.model.where(*WAITING) if job.member_of is batch and batch.cancelled]
        return [job for job in jobs if batch.cancelled_by == "cancel_batch" or not job.is_dependent]

    def retry(self, jobs: list[Job]) -> None:
        """For jobs that have just started over. They wait even for something that has failed."""
        for job in jobs:
            job.seen = job.place.after and self.awaited(job.place)
            self.model.note(Case.STEP_RETRIED_ALONE, job.is_dependent and job.seen in BAD)
            self.model.note(Case.MEMBER_COUNTS_AGAIN, job.member_of)
            place = job.place
            while place.batch:
                place.batch.cancelled &= bool(place.occasion)
                place = place.batch.place
        waiting = [job for job in jobs if job.is_dependent]
        for job in waiting:  # until their batches have reopened
            job.is_on_hold = True
        self.settle()
        for job in waiting:
            job.is_on_hold = False
        self.hold_back(jobs)
        self.settle()
