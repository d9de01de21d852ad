"""Values as JSON, and finding out where one would not come back as it was given."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict

from queueworker.errors import InvalidArguments
from queueworker.rules.models import dump_model, is_model_class
from queueworker.rules.new_job import MAX_ARGS_BYTES
from queueworker.rules.raw_json import HOLDS_NUL, holds_nul, raw_flaw, raws_in

ENCODING_ERRORS = (TypeError, ValueError, RecursionError, msgspec.EncodeError)

encode = msgspec.json.Encoder(enc_hook=dump_model).encode

_PLAIN = (type(None), bool, int, float, str, list, dict)
_JSON_LIKE = (*_PLAIN, tuple, Mapping)


def encode_without_annotations(job_name: str, values: dict[str, object]) -> bytes:
    """For a producer that has only the job's name. It makes every check that needs no annotations."""
    encoded = encode_arguments(job_name, values)
    if flaw := first_flaw(values, encoded, ""):
        raise refusal(job_name, flaw)
    return encoded


def encode_arguments(job_name: str, values: dict[str, object]) -> bytes:
    """The result is not yet fit to store: see `first_flaw`."""
    try:
        encoded = encode(values)
    except ENCODING_ERRORS:
        raise refusal(job_name, next(_unencodable(values))) from None
    if len(encoded) > MAX_ARGS_BYTES:
        raise refusal(
            job_name,
            f"the arguments take {len(encoded):,} bytes and the limit is 16 MiB; "
            "store the data elsewhere and pass a reference",
        )
    return encoded


def refusal(job_name: str, problem: str) -> InvalidArguments:
    return InvalidArguments(f"cannot enqueue {job_name}: {problem}")


def first_flaw(value: object, encoded: bytes, path: str) -> str | None:
    """Names the first thing in the value that JSON or PostgreSQL cannot hold, such as NaN or a NUL character.

    Walking through a value is slow, so that is done only after a quick check has found something.
    """
    try:
        flaw = HOLDS_NUL if holds_nul(encoded) else None
        for raw in raws_in(value):
            flaw = flaw or raw_flaw(raw)
        if flaw or (encoded.find(b"null") >= 0 and _may_hold_nan(value, encoded)):
            return next(changes(value, None, path), flaw and f"a value {flaw}")
    except RecursionError:
        return "a value is nested too deeply"
    return None


def _may_hold_nan(value: object, encoded: bytes) -> bool:
    """NaN and infinity are encoded as null, so a value that decodes to an equal one holds neither."""
    try:
        return bool(msgspec.json.decode(encoded) != msgspec.to_builtins(value))
    except (TypeError, msgspec.DecodeError):  # a model, a Raw, or a number of thousands of digits
        return True


def _unencodable(values: dict[str, object]) -> Iterator[str]:
    for name, value in values.items():
        try:
            encode({name: value})
        except UnicodeEncodeError:
            yield f"`{name!a:.200}` holds a lone surrogate, which is not valid text".replace("'", "")
        except ENCODING_ERRORS as error:
            yield f"`{name}` cannot be stored as JSON ({error}); pass an id or plain data"
    yield "the arguments are nested too deeply"


def changes(value: object, rebuilt: object, path: str) -> Iterator[str]:
    """What PostgreSQL would refuse, or the job would not get back as it was given. `rebuilt` is None if unknown."""
    if isinstance(value, float) and not math.isfinite(value):
        yield f"`{path}` is {value}, which JSON cannot hold"
    elif isinstance(value, str | PurePath) and "\0" in str(value):
        yield f"`{path}` {HOLDS_NUL}"
    elif isinstance(value, Raw) and (flaw := raw_flaw(value)):
        yield f"`{path}` {flaw}"
    elif rebuilt is not None and type(rebuilt) in _PLAIN and not isinstance(value, _JSON_LIKE):
        if not (isinstance(value, Enum) and value == rebuilt):
            kind = "Path" if isinstance(value, Path) else type(value).__name__
            yield f"`{path}` is a {kind} and would arrive as a {type(rebuilt).__name__}; annotate it as {kind}"
    elif isinstance(value, str) and isinstance(rebuilt, bytes | bytearray):
        yield f"`{path}` is a str and is annotated as bytes; encode it"
    elif isinstance(value, int | float | str | Decimal) and type(value) is type(rebuilt) and value != rebuilt:
        yield f"`{path}` is {value!r:.80} and would arrive as {rebuilt!r:.80}, because its class changes it when built"
    elif _changes_class(value, rebuilt):
        yield f"`{path}` is a {type(value).__name__} and would arrive as the annotated {type(rebuilt).__name__}"
    elif isinstance(value, list | tuple | set | frozenset):
        items = list(rebuilt) if isinstance(rebuilt, list | tuple) else [None] * len(value)
        for index, (item, rebuilt_item) in enumerate(zip(value, items, strict=False)):
            yield from changes(item, rebuilt_item, f"{path}[{index}]")
    elif (members := members_of(value)) is not None:
        rebuilt_members = members_of(rebuilt) or {}
        for key, member in members.items():
            if (
                not isinstance(key, str)
                and key not in rebuilt_members
                and isinstance(next(iter(rebuilt_members), 0), str)
            ):
                yield f"`{path}` has the key {key!r}, which would arrive as a str; annotate the type of its keys"
            yield from changes(key, None, path)
            yield from changes(member, rebuilt_members.get(key), f"{path}.{key}".lstrip("."))
            if is_model_class(type(rebuilt)) and member != rebuilt_members.get(key):
                yield f"`{path}.{key}` would not arrive as given: its model masks, excludes or changes it in JSON"


def _changes_class(value: object, rebuilt: object) -> bool:
    if isinstance(value, PurePath) and isinstance(rebuilt, PurePath):
        return value != rebuilt  # a Windows path as a POSIX one, or the other way round
    return _is_record(value) and _is_record(rebuilt) and type(value) is not type(rebuilt)


def _is_record(value: object) -> bool:
    return isinstance(value, Struct) or dataclasses.is_dataclass(value) or is_model_class(type(value))


def members_of(value: Any) -> Mapping[Any, object] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, Struct):
        return asdict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_model_class(type(value)):
        return {name: getattr(value, name) for name in type(value).model_fields} | (value.model_extra or {})
    return None
