"""Checks for `msgspec.Raw`, whose bytes msgspec copies into its output without looking at them."""

import math
import re
from itertools import accumulate

import msgspec
from msgspec import Raw, Struct
from msgspec.inspect import RawType, type_info
from msgspec.structs import astuple

HOLDS_NUL = "holds a NUL character, which PostgreSQL cannot store; pass bytes instead"

_MAX_DECIMALS = 16_383  # PostgreSQL's limit on the digits after the point
_MAX_DEPTH = 5000  # Python 3.14 reads far deeper JSON than fits on PostgreSQL's stack
_STRING = re.compile(rb'"[^"]*"')
_NESTING = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_NOT_BRACKETS = bytes(set(range(256)) - _NESTING.keys())
_SCALARS = frozenset((type(None), bool, int, float, str, bytes))


def has_raw(annotation: object) -> bool:
    """Whether Raw stands anywhere in it, such as in a field of a dataclass in a list."""
    parts: list[object] = [type_info(annotation)]
    seen = set()  # a class may refer to itself
    while parts:
        part = parts.pop()
        if isinstance(part, RawType):
            return True
        if isinstance(part, tuple):
            parts += part
        elif isinstance(part, Struct) and id(part) not in seen:
            seen.add(id(part))
            parts += astuple(part)
    return False


def raws_in(value: object) -> list[Raw]:
    """Every Raw, at any depth. msgspec does the walk, many times faster than Python, and hands them to the hook."""
    if _SCALARS.issuperset(map(type, value.values())) if type(value) is dict else type(value) in _SCALARS:
        return []
    unknown: list[object] = []
    msgspec.to_builtins(value, enc_hook=unknown.append)
    return [found for found in unknown if isinstance(found, Raw)]


def raw_flaw(raw: Raw) -> str | None:
    """Why PostgreSQL's jsonb could not hold it, or `job.args` could not read it back."""
    text = bytes(raw)
    try:
        text.decode()
        _decode(text)
    except UnicodeDecodeError as error:
        return f"is not valid UTF-8 at byte {error.start}"
    except msgspec.ValidationError:
        return "holds a number that is out of range; pass it as a string"
    except msgspec.DecodeError as error:
        # msgspec takes a lone surrogate at the end of a string for truncated input.
        hint = ", or holds a lone surrogate" if b"\\ud" in text.lower() else ""
        return f"is not valid JSON{hint} ({error})"
    except RecursionError:
        return "is nested too deeply"
    if _is_too_deep(text):
        return "is nested too deeply"
    return HOLDS_NUL if holds_nul(text) else None


def holds_nul(json: bytes) -> bool:
    """Escaped backslashes are taken out first, because the `u0000` after one is plain text."""
    # For a short text, `find` takes a third of the time of `in`.
    return json.find(b"\\u0000") >= 0 and b"\\u0000" in json.replace(b"\\\\", b"")


def _is_too_deep(json: bytes) -> bool:
    if json.count(b"[") + json.count(b"{") <= _MAX_DEPTH:
        return False
    outside_strings = _STRING.sub(b"", json.replace(b"\\\\", b"").replace(b'\\"', b""))
    steps = map(_NESTING.__getitem__, outside_strings.translate(None, _NOT_BRACKETS))
    return max(accumulate(steps, initial=0)) > _MAX_DEPTH


def _check_number(text: str) -> None:
    """Refuses 1e999, which no float holds, and 1e-99999, which Python reads as 0.0 but PostgreSQL refuses."""
    digits, _, exponent = text.lower().partition("e")
    decimals = len(digits.partition(".")[2]) - int(exponent or 0)
    if abs(decimals) > _MAX_DECIMALS or math.isinf(float(text)):
        raise ValueError(text)


_decode = msgspec.json.Decoder(float_hook=_check_number).decode
