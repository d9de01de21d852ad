"""Python values to a statement's parameters, and a result to rows, by psycopg's adapters.

The adapters are not given the connection, because they would read its DateStyle. Behind a pooler that is the role's
DateStyle, and not the one that our transaction ran with.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from psycopg.abc import Buffer
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

Row = tuple[Any, ...]
RawRow = list[bytes]  # NULL is empty
Params = Sequence[object] | Mapping[str, object] | None

_PLACEHOLDER = re.compile(r"%%|%(?:\((\w+)\))?s")


class Statement(NamedTuple):
    sql: bytes  # with $1, $2, …
    values: Sequence[Buffer | None] = ()
    types: Sequence[int] | None = None
    formats: Sequence[int] | None = None


def bind(sql: str, params: Params) -> Statement:
    """`sql` has psycopg's placeholders: %s or %(name)s, and %% for a percent sign."""
    if params is None:
        return Statement(sql.encode())
    numbered, keys = _number_placeholders(sql)
    given: Mapping[Any, object] = params if isinstance(params, Mapping) else dict(enumerate(params))
    adapters = Transformer()
    values = adapters.dump_sequence([given[key] for key in keys], [PyFormat.AUTO] * len(keys))
    return Statement(numbered, values, adapters.types, adapters.formats)


@lru_cache(maxsize=256)
def _number_placeholders(sql: str) -> tuple[bytes, tuple[str | int, ...]]:
    numbers: dict[str | int, int] = {}

    def number(found: re.Match[str]) -> str:
        return "%" if found[0] == "%%" else f"${numbers.setdefault(found[1] or len(numbers), len(numbers) + 1)}"

    return _PLACEHOLDER.sub(number, sql).encode(), tuple(numbers)


def rows(result: PGresult) -> list[Row]:
    if result.status != ExecStatus.TUPLES_OK:
        return []
    adapters = Transformer()
    adapters.set_pgresult(result)
    return adapters.load_rows(0, result.ntuples, tuple)


def raw_rows(result: PGresult) -> list[RawRow]:
    columns = range(result.nfields)
    return [[result.get_value(row, column) or b"" for column in columns] for row in range(result.ntuples)]
