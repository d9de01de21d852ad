"""Jobs that belong together: chains and batches. Either is enqueued whole or not at all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from queueworker.errors import InvalidArguments, InvalidSetting
from queueworker.jobs.definition import PreparedJob, common_connection
from queueworker.rules.new_job import Enqueued, NewBatch, Role
from queueworker.text import storable

MAX_CHAIN = 10_000


@dataclass(frozen=True)
class Chain:
    jobs: Sequence[PreparedJob]

    def enqueue(self, *, connection: object = None) -> list[Enqueued]:
        """Returns the jobs in order."""
        return self.jobs[0].producer.insert(self.jobs, common_connection(self.jobs, connection))

    async def enqueue_async(self, *, connection: object = None) -> list[Enqueued]:
        return await self.jobs[0].producer.insert_async(self.jobs, common_connection(self.jobs, connection))


@dataclass(frozen=True)
class Batch:
    jobs: Sequence[PreparedJob]  # the members, then the completion jobs
    settings: NewBatch

    def enqueue(self, *, connection: object = None) -> Enqueued:
        """The id is that of the batch."""
        return self.jobs[0].producer.insert(self.jobs, common_connection(self.jobs, connection), self.settings)[-1]

    async def enqueue_async(self, *, connection: object = None) -> Enqueued:
        connection = common_connection(self.jobs, connection)
        return (await self.jobs[0].producer.insert_async(self.jobs, connection, self.settings))[-1]


def chain(*steps: PreparedJob) -> Chain:
    """Each job starts when the one before has succeeded. If that fails or is cancelled, the rest are cancelled."""
    if not 0 < len(steps) <= MAX_CHAIN:
        raise InvalidArguments(f"a chain has 1 to {MAX_CHAIN:,} jobs, and this one has {len(steps):,}")
    if isinstance(steps[0], Iterable):
        raise InvalidArguments("chain takes its jobs one by one; write chain(*jobs)")
    common_connection(steps, None)
    _refuse_unique(steps[0], "a job of a chain")
    return Chain([steps[0], *(_held(step, "step", "a later job of a chain") for step in steps[1:])])


def batch(
    members: Iterable[PreparedJob],
    *,
    name: str | None = None,
    allowed_failures: int | None = 0,
    on_success: PreparedJob | None = None,
    on_failure: PreparedJob | None = None,
    on_finish: PreparedJob | None = None,
) -> Batch:
    """Jobs that run side by side and are counted together.

    One failure more than `allowed_failures` cancels the members that have not started; None allows any number.
    When all have ended, `on_failure` runs if anything was cancelled, else `on_success`, and `on_finish` either way.
    """
    if allowed_failures is not None and (type(allowed_failures) is not int or not 0 <= allowed_failures < 2**63):
        raise InvalidSetting(f"allowed_failures is {allowed_failures!r}; give a count, or None for any number")
    given: dict[Role, PreparedJob | None] = {"on_success": on_success, "on_failure": on_failure, "on_finish": on_finish}
    completions = {role: job for role, job in given.items() if job is not None}
    jobs = list(members)
    common_connection([*jobs, *completions.values()], None)
    if not jobs and not completions:
        raise InvalidArguments("this batch has neither members nor a completion job, so there is nothing to enqueue")

    as_member = {placement: replace(placement, role="member") for placement in {job.placement for job in jobs}}
    jobs = [replace(job, placement=as_member[job.placement]) for job in jobs]
    jobs += [_held(job, role, f"a batch's {role} job") for role, job in completions.items()]
    return Batch(jobs, NewBatch(name and storable(name)[:200], allowed_failures))


def _held(job: PreparedJob, role: Role, what: str) -> PreparedJob:
    _refuse_unique(job, what)
    if job.placement.run_at:
        raise InvalidSetting(f"{job.placement.name} is {what}, so it cannot have run_at; a delay counts from its turn")
    return replace(job, placement=replace(job.placement, role=role))


def _refuse_unique(job: PreparedJob, what: str) -> None:
    if job.placement.unique_key is not None:
        raise InvalidSetting(f"{job.placement.name} is unique, so it cannot be {what}: a twin could take its place")
