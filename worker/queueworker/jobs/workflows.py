"""Jobs that belong together: chains and batches, which nest. A pipeline is enqueued whole or not at all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from queueworker.errors import InvalidArguments, InvalidSetting, no_attribute
from queueworker.jobs.advice import PIPELINE_ATTRIBUTES
from queueworker.jobs.definition import PreparedJob, common_connection
from queueworker.rules.new_job import Enqueued, NewJob, Occasion
from queueworker.rules.pipeline import MAX_CHAIN, MAX_DEPTH, NewBatch, NewChain, Part, first_jobs, lay_out
from queueworker.text import storable


class _Advising:
    if not TYPE_CHECKING:  # a type checker that saw __getattr__ would accept any attribute

        def __getattr__(self, name: str) -> object:
            raise no_attribute(self, name, PIPELINE_ATTRIBUTES)


@dataclass(frozen=True)
class Chain(NewChain, _Advising):
    sample: PreparedJob | None  # see `_survey`

    def enqueue(self, *, connection: object = None) -> list[Enqueued]:
        """Returns the steps in order. The id of a step that is a batch is that of the batch."""
        return _enqueue(self, connection)

    async def enqueue_async(self, *, connection: object = None) -> list[Enqueued]:
        return await _enqueue_async(self, connection)


@dataclass(frozen=True)
class Batch(NewBatch, _Advising):
    sample: PreparedJob | None

    def enqueue(self, *, connection: object = None) -> Enqueued:
        """The id is that of the batch."""
        return _enqueue(self, connection)[0]

    async def enqueue_async(self, *, connection: object = None) -> Enqueued:
        return (await _enqueue_async(self, connection))[0]


Member = PreparedJob | Chain | Batch


def chain(*steps: Member) -> Chain:
    """Each step starts when the one before has succeeded. If that fails or is cancelled, the rest are cancelled."""
    if steps and isinstance(steps[0], Iterable):
        raise InvalidArguments("chain takes its steps one by one; write chain(*steps)")
    sample, depth = _survey(steps)
    flat = [inner for step in steps for inner in (step.steps if isinstance(step, Chain) else [step])]
    if not 0 < len(flat) <= MAX_CHAIN:
        raise InvalidArguments(f"a chain has 1 to {MAX_CHAIN:,} steps, and this one has {len(flat):,}")
    if isinstance(flat[0], NewJob):
        _refuse_unique(flat[0], "a job of a chain")
    for step in steps[1:]:
        _check_dependent(step, "a later step of a chain")
    return Chain(flat, depth, sample)


def batch(
    members: Iterable[Member],
    *,
    name: str | None = None,
    allowed_failures: int | None = 0,
    on_success: Member | None = None,
    on_failure: Member | None = None,
    on_finish: Member | None = None,
) -> Batch:
    """Jobs, chains or batches that run side by side and are counted together.

    When more than `allowed_failures` members have failed, those that have not started are cancelled. None allows any
    number. When all have ended, `on_failure` runs if anything was cancelled, and `on_success` if not. `on_finish` runs
    in both cases.
    """
    if allowed_failures is not None and (type(allowed_failures) is not int or not 0 <= allowed_failures < 2**63):
        raise InvalidSetting(f"allowed_failures is {allowed_failures!r}; give a count, or None for any number")
    if isinstance(members, Member):
        raise InvalidArguments("members are given as a list, even if there is only one")
    given: dict[Occasion, Member | None] = {"on_success": on_success, "on_failure": on_failure, "on_finish": on_finish}
    completions = {occasion: part for occasion, part in given.items() if part is not None}
    members = list(members)
    sample, depth = _survey([*members, *completions.values()])
    if depth >= MAX_DEPTH:
        raise InvalidArguments(f"batches nest up to {MAX_DEPTH} deep, and this one would be one more")
    for occasion, part in completions.items():
        _check_dependent(part, f"a batch's {occasion} job")
    return Batch(members, completions, name and storable(name)[:200], allowed_failures, depth + 1, sample)


def _survey(parts: Sequence[Member]) -> tuple[PreparedJob | None, int]:
    """Returns a sample job, and how deep the parts' batches nest.

    The sample says where the pipeline goes: it has the app's producer, and the connection if any job names one.
    """
    nested = [part for part in parts if isinstance(part, (Chain, Batch))]
    jobs = [part for part in parts if not isinstance(part, (Chain, Batch))]
    jobs += [part.sample for part in nested if part.sample]
    connection = common_connection(jobs, None)
    return replace(jobs[0], connection=connection) if jobs else None, max((part.depth for part in nested), default=0)


def _enqueue(pipeline: Chain | Batch, connection: object) -> list[Enqueued]:
    sample, layout = _sample_of(pipeline), lay_out(pipeline)
    return sample.producer.insert(layout.jobs, common_connection([sample], connection), layout)


async def _enqueue_async(pipeline: Chain | Batch, connection: object) -> list[Enqueued]:
    sample, layout = _sample_of(pipeline), lay_out(pipeline)
    return await sample.producer.insert_async(layout.jobs, common_connection([sample], connection), layout)


def _sample_of(pipeline: Chain | Batch) -> PreparedJob:
    if pipeline.sample is None:
        raise InvalidArguments("this batch has neither members nor a completion job, so there is nothing to enqueue")
    return pipeline.sample


def _check_dependent(part: Part, what: str) -> None:
    """A job that waits for other jobs can be neither unique nor timed with `run_at`."""
    for job in first_jobs(part):
        place = what if job is part else f"in {what}"
        _refuse_unique(job, place)
        if job.placement.run_at:
            raise InvalidSetting(
                f"{job.placement.name} is {place}, so it cannot have run_at; a delay counts from its turn"
            )


def _refuse_unique(job: NewJob, what: str) -> None:
    if job.placement.unique_key is not None:
        raise InvalidSetting(
            f"{job.placement.name} is unique or debounced, so it cannot be {what}: a twin could take its place"
        )
