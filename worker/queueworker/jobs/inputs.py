"""The results of what a job has waited for, as a sequence that holds one page of them at a time."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, TypeVar, overload

import msgspec

from queueworker.errors import InvalidInput
from queueworker.rules.models import load_model
from queueworker.storage.connections.pool import Pool
from queueworker.storage.workers import inputs
from queueworker.storage.workers.inputs import Page

T = TypeVar("T")


class Inputs(Sequence[T]):
    """The first page is read at once, and most jobs have no other. `async for` reads further pages in a thread."""

    def __init__(self, pool: Pool, job_id: int, kind: Any) -> None:
        self._pool = pool
        self._job_id = job_id
        self._decode = msgspec.json.Decoder(kind, dec_hook=load_model).decode
        # For each page that is known so far: the index of its first result, and where the database finds it.
        self._starts = {0: (0, inputs.START)}
        # The page in memory and its number. They are one tuple, so that another thread never sees half an update.
        self._held = 0, pool.call(inputs.read, job_id, inputs.START)
        self._length = self._held[1].total

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        number = 0
        while number in self._starts:
            yield from self._results(self._page(number))
            number += 1

    async def __aiter__(self) -> AsyncIterator[T]:
        number = 0
        while number in self._starts:
            for result in self._results(await asyncio.to_thread(self._page, number)):
                yield result
            number += 1

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self[each] for each in range(self._length)[index]]
        if not -self._length <= index < self._length:
            raise IndexError(f"job {self._job_id} has {self._length:,} inputs, so there is none at index {index}")
        index %= self._length
        while True:  # reading a page tells where the next one starts, so go on until a page has the index
            number = bisect_right(range(len(self._starts)), index, key=lambda n: self._starts[n][0]) - 1
            page, offset = self._page(number), index - self._starts[number][0]
            if offset < len(page.parts):
                return self._result(page.parts[offset], page.results[offset])

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, list | Inputs) else NotImplemented

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{self._length:,} inputs of job {self._job_id}>"

    def _page(self, number: int) -> Page:
        first, place = self._starts[number]
        held, page = self._held
        if held != number:
            self._held = number, (page := self._pool.call(inputs.read, self._job_id, place))
        end = first + len(page.parts)
        if page.next:
            self._starts[number + 1] = end, page.next
        elif end < self._length:
            raise InvalidInput(
                f"cannot read the inputs of job {self._job_id}: {self._length - end:,} of the {self._length:,} "
                "members that succeeded have been deleted, and their results with them"
            )
        return page

    def _results(self, page: Page) -> Iterator[T]:
        return map(self._result, page.parts, page.results)

    def _result(self, part: int, encoded: bytes) -> T:
        try:
            return self._decode(encoded)  # type: ignore[no-any-return]
        except msgspec.ValidationError as error:
            source = f"job {part}" if part > 0 else f"batch {-part}"
            raise InvalidInput(f"the result of {source} does not fit the type of the inputs: {error}") from None
