"""Jobs that belong together: chains and batches. Either is enqueued whole or not at all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from queueworker.errors import InvalidArguments, InvalidSetting
from queueworker.jobs.definition import PreparedJob, common_connection
from queueworker.rules.new_job import Enqueued, NewBatch, Occasion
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
    members: Sequence[PreparedJob]
    settings: NewBatch
    sample: PreparedJob  # one of its jobs, with the connection that any of them names

    def enqueue(self, *, connection: object = None) -> Enqueued:
        """The id is that of the batch."""
        return self.sample.producer.insert(self.members, common_connection([self.sample], connection), self.settings)[0]

    async def enqueue_async(self, *, connection: object = None) -> Enqueued:
        connection = common_connection([self.sample], connection)
        return (await self.sample.producer.insert_async(self.members, connection, self.settings))[0]


def chain(*steps: PreparedJob) -> Chain:
    """Each job starts when the one before has succeeded. If that fails or is cancelled, the rest are cancelled."""
    if not 0 < len(steps) <= MAX_CHAIN:
        raise InvalidArguments(f"a chain has 1 to {MAX_CHAIN:,} jobs, and this one has {len(steps):,}")
    if isinstance(steps[0], Iterable):
        raise InvalidArguments("chain takes its jobs one by one; write chain(*jobs)")
    common_connection(steps, None)
    _refuse_unique(steps[0], "a job of a chain")
    for step in steps[1:]:
        _check_dependent(step, "a later job of a chain")
    return Chain([steps[0], *(replace(step, placement=replace(step.placement, follows=True)) for step in steps[1:])])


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
    given: dict[Occasion, PreparedJob | None] = {
        "on_success": on_success,
        "on_failure": on_failure,
        "on_finish": on_finish,
    }
    completions = {occasion: job for occasion, job in given.items() if job is not None}
    members = list(members)
    jobs = [*members, *completions.values()]
    connection = common_connection(jobs, None)
    if not jobs:
        raise InvalidArguments("this batch has neither members nor a completion job, so there is nothing to enqueue")
    for occasion, job in completions.items():
        _check_dependent(job, f"a batch's {occasion} job")
    settings = NewBatch(name and storable(name)[:200], allowed_failures, completions)
    return Batch(members, settings, replace(jobs[0], connection=connection))


def _check_dependent(job: PreparedJob, what: str) -> None:
    _refuse_unique(job, what)
    if job.placement.run_at:
        raise InvalidSetting(f"{job.placement.name} is {what}, so it cannot have run_at; a delay counts from its turn")


def _refuse_unique(job: PreparedJob, what: str) -> None:
    if job.placement.unique_key is not None:
        raise InvalidSetting(
            f"{job.placement.name} is unique or debounced, so it cannot be {what}: a twin could take its place"
        )
