"""A call has one key, in whatever order its sets happen to be. Unique jobs and `add_members` rely on that."""

from dataclasses import dataclass

import pydantic
import pytest

from queueworker import App


@dataclass(frozen=True)
class Size:
    width: int

    def __hash__(self):
        return 0


class Tagged(pydantic.BaseModel):
    tags: set[int]


# The items of each set want the same slot, so their order is that of their arrival.
@pytest.mark.parametrize(
    ("kind", "build", "items"),
    [
        (set[int], set, [0, 8, 16]),
        (set[Size], set, [Size(1), Size(2), Size(3)]),
        (list[set[Size]], lambda items: [set(items)], [Size(1), Size(2), Size(3)]),
        (set[frozenset[Size]], lambda items: {frozenset(items[:2]), frozenset(items)}, [Size(1), Size(2), Size(3)]),
        (Tagged, lambda items: Tagged(tags=items), [0, 8, 16]),
    ],
)
def test_the_order_of_a_set_makes_no_other_call(kind, build, items):
    @App().job(unique=True)
    def job(value: kind) -> None: ...

    def key(*items):
        return job.prepare(build(items)).placement.unique_key

    one, two, three = items
    assert key(one, two) == key(two, one) != key(one, three)


def test_the_order_of_a_set_that_a_key_function_returns_makes_no_other_key():
    @App().job(unique=lambda tags: tags)
    def job(tags: set[int]) -> None: ...

    assert job.prepare({0, 8}).placement.unique_key == job.prepare({8, 0}).placement.unique_key
