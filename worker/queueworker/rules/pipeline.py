"""A pipeline as it is written, a tree of chains and batches, and as it is stored: parts that each wait for one other.

The model is described in storage/schema/routines/02_parts.sql. Until the database has given the parts their ids,
they are numbered: 1, 2, … for jobs, and -1, -2, … for batches.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from queueworker.rules.new_job import NewJob, Occasion

MAX_CHAIN = 10_000
MAX_DEPTH = 50  # of batches within batches


@dataclass(frozen=True)
class NewChain:
    steps: Sequence["NewJob | NewBatch"]
    depth: int


@dataclass(frozen=True)
class NewBatch:
    members: Sequence["Part"]
    completions: Mapping[Occasion, "Part"]
    name: str | None
    allowed_failures: int | None
    depth: int


Part = NewJob | NewChain | NewBatch


class Link(Struct, frozen=True, gc=False):
    """Where a part stands: in which batch, as which of its completion jobs if any, and what it waits for."""

    batch: int | None = None
    occasion: Occasion | None = None
    after: int | None = None


@dataclass(frozen=True)
class LaidBatch:
    name: str | None
    allowed_failures: int | None
    link: Link
    members: list[int] = field(default_factory=list)  # the last part of each
    completions: dict[Occasion, int] = field(default_factory=dict)  # the first part of each


@dataclass(frozen=True)
class Growth:
    """A running job adds members to its batch, which is the first of the layout and exists already."""

    job_id: int
    claim: int
    batch_id: int
    pipeline_id: int
    fingerprints: Sequence[int]


@dataclass
class Layout:
    """Job n is `jobs[n - 1]` and has `links[n - 1]`. Batch -n is `batches[n - 1]`."""

    jobs: list[NewJob] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    batches: list[LaidBatch] = field(default_factory=list)
    next: dict[int, int] = field(default_factory=dict)
    outermost: list[int] = field(default_factory=list)  # what the caller gets the ids of
    growth: Growth | None = None


def lay_out(pipeline: NewChain | NewBatch, growth: Growth | None = None) -> Layout:
    layout = Layout(growth=growth)
    layout.outermost = _place(layout, pipeline, Link())
    return layout


def _place(layout: Layout, part: Part, link: Link) -> list[int]:
    """Add the part to the layout. Returns its number, or for a chain the number of each step."""
    if isinstance(part, NewJob):
        layout.jobs.append(part)
        layout.links.append(link)
        return [len(layout.jobs)]
    if isinstance(part, NewBatch):
        return [_place_batch(layout, part, link)]
    steps = _place(layout, part.steps[0], link)
    for step in part.steps[1:]:
        steps += _place(layout, step, Link(link.batch, link.occasion, after=steps[-1]))
        layout.next[steps[-2]] = steps[-1]
    return steps


def _place_batch(layout: Layout, batch: NewBatch, link: Link) -> int:
    layout.batches.append(laid := LaidBatch(batch.name, batch.allowed_failures, link))
    number = -len(layout.batches)
    as_member = Link(number, after=number if link.after else None)
    laid.members.extend(_place(layout, member, as_member)[-1] for member in batch.members)
    for occasion, part in batch.completions.items():
        laid.completions[occasion] = _place(layout, part, Link(number, occasion, after=number))[0]
    return number


def first_jobs(part: Part) -> Iterator[NewJob]:
    """Those that start as soon as the part has its turn."""
    if isinstance(part, NewJob):
        yield part
    else:
        for inner in part.members if isinstance(part, NewBatch) else part.steps[:1]:
            yield from first_jobs(inner)
