"""Parameters as text, built by msgspec, which is many times faster than psycopg's adapters for long lists."""

from collections.abc import Sequence

import msgspec

# This also serves for a plain number or boolean, since PostgreSQL reads those in their JSON form.
raw_json = msgspec.json.Encoder().encode


def raw_array(values: Sequence[int] | Sequence[str]) -> bytes:
    """An array literal. It quotes as JSON does, as long as no string holds a control character."""
    return b"{%b}" % raw_json(values)[1:-1]


def raw_matrix(rows: Sequence[Sequence[int]]) -> bytes:
    return b"{%b}" % b",".join(map(raw_array, rows))


def json(value: object) -> str:
    return raw_json(value).decode()


def array(values: Sequence[int] | Sequence[str]) -> str:
    return raw_array(values).decode()
