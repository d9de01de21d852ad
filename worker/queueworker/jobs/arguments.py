"""A function's arguments as JSON by name, rebuilt from its annotations."""

import dataclasses
import inspect
import math
import typing
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict

from queueworker.errors import InvalidArguments, InvalidSetting
from queueworker.rules.models import dump_model, is_model_class, load_model
from queueworker.rules.new_job import MAX_ARGS_BYTES
from queueworker.text import storable

MAX_RESULT_BYTES = 1024 * 1024

_encode = msgspec.json.Encoder(enc_hook=dump_model).encode
_decode_raw = msgspec.json.Decoder(dict[str, Raw]).decode
_OPTIONS = ("connection", "queue", "priority", "delay", "run_at")
_PLAIN = (type(None), bool, int, float, str, list, dict)
_JSON_LIKE = (*_PLAIN, tuple, Mapping)


def encode_result(value: object) -> tuple[str | None, str | None]:
    """A job's return value as JSON, or else why it cannot be stored. The job has succeeded either way."""
    try:
        encoded = _encode(value)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
        return None, storable(f"The return value cannot be stored as JSON: {error}")
    if len(encoded) > MAX_RESULT_BYTES:
        return None, f"The return value takes {len(encoded):,} bytes, and the limit is 1 MiB."
    if (b"\\u0000" in encoded or b"null" in encoded) and (change := next(_changes(value, None, "result"), None)):
        return None, storable(f"The return value cannot be stored: {change}")
    return encoded.decode(), None


class Misfit(Exception):
    """Stored arguments do not fit the function. Not InvalidArguments, which a job can raise by enqueueing."""


class Arguments:
    def __init__(self, job_name: str, function: Callable[..., Any]) -> None:
        self._job_name = job_name
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        named = [p for p in parameters if p.kind is not p.VAR_KEYWORD]
        rest = next((p for p in parameters if p.kind is p.VAR_KEYWORD), None)
        self._positional = [p.name for p in named if p.kind is p.POSITIONAL_OR_KEYWORD]
        try:
            hints = _argument_hints(function)
            fields = [(p.name, hints.get(p.name, Any), _default(p)) for p in named]
            shape = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=rest is None)
            self._decode = msgspec.json.Decoder(shape, dec_hook=load_model).decode
            self._decode_rest = rest and msgspec.json.Decoder(hints.get(rest.name, Any), dec_hook=load_model).decode
        except (NameError, TypeError) as error:
            raise InvalidSetting(
                f"job {job_name}: its arguments are rebuilt from its annotations, and these cannot be used: {error}"
            ) from None

    def by_name(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, object]:
        values = dict(zip(self._positional, args, strict=False), **kwargs)
        if len(values) != len(args) + len(kwargs):
            self._check_call(args, kwargs)
        return values

    def encode(self, values: dict[str, object]) -> bytes:
        """JSON that is known to give the function these values back."""
        try:
            encoded = _encode(values)
        except (TypeError, ValueError, RecursionError, msgspec.EncodeError):
            raise self._refusal(next(_unencodable(values))) from None
        if len(encoded) > MAX_ARGS_BYTES:
            raise self._refusal(
                f"the arguments take {len(encoded):,} bytes and the limit is 16 MiB; "
                "store the data elsewhere and pass a reference"
            )
        try:
            rebuilt = self.decode(encoded)
        except Misfit as misfit:
            self._check_call((), values)
            # NaN is encoded as null, and "got null" would not help.
            raise self._refusal(next(_changes(values, None, ""), str(misfit))) from None
        if (b"\\u0000" in encoded or not _survived(values, rebuilt)) and (
            change := next(_changes(values, rebuilt, ""), None)
        ):
            raise self._refusal(change)
        return encoded

    def decode(self, encoded: bytes) -> dict[str, Any]:
        try:
            values = asdict(self._decode(encoded))
            if self._decode_rest:
                rest = {name: raw for name, raw in _decode_raw(encoded).items() if name not in values}
                values |= {name: self._decode_rest(raw) for name, raw in rest.items()}
        except (msgspec.DecodeError, RecursionError) as error:
            raise Misfit(str(error).replace("`$.", "`")) from None
        return values

    def canonical(self, encoded: bytes) -> bytes:
        """The same bytes for the same call, however it was spelled."""
        given = self.decode(encoded)
        # Defaults are left out since they need not be JSON.
        parameters = self._signature.parameters
        values = {k: v for k, v in given.items() if k not in parameters or v != parameters[k].default}
        return _encode(msgspec.to_builtins(values, str_keys=True, order="sorted", enc_hook=dump_model))

    def _check_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            option = next(
                (name for name in kwargs if name in _OPTIONS and name not in self._signature.parameters), None
            )
            hint = f"; write .options({option}=…).enqueue(…)" if option else ""
            raise self._refusal(f"{error}{hint}") from None

    def _refusal(self, problem: str) -> InvalidArguments:
        return InvalidArguments(f"cannot enqueue {self._job_name}: {problem}")


def check_signature(function: Callable[..., Any]) -> None:
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise InvalidSetting(
                f"arguments are stored by name, so `{parameter.name}` cannot be {parameter.kind.description}; "
                "use named parameters or a list"
            )


def _argument_hints(function: Callable[..., Any]) -> dict[str, Any]:
    """Without the return type, which may well be imported for type checking only."""
    original = inspect.unwrap(function)
    annotations = {name: hint for name, hint in inspect.get_annotations(original).items() if name != "return"}
    holder = type("Hints", (), {"__annotations__": annotations})
    return typing.get_type_hints(holder, getattr(original, "__globals__", {}), {}, include_extras=True)


def _default(parameter: inspect.Parameter) -> Any:
    if parameter.default is parameter.empty:
        return msgspec.NODEFAULT
    return msgspec.field(default_factory=lambda: parameter.default)


def _survived(values: dict[str, object], rebuilt: dict[str, object]) -> bool:
    try:
        return values.items() <= rebuilt.items()
    except (TypeError, ValueError):  # an array whose == gives no bool
        return False


def _unencodable(values: dict[str, object]) -> Iterator[str]:
    for name, value in values.items():
        try:
            _encode({name: value})
        except UnicodeEncodeError:
            yield f"`{name!a:.200}` holds a lone surrogate, which is not valid text".replace("'", "")
        except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
            yield f"`{name}` cannot be stored as JSON ({error}); pass an id or plain data"
    yield "the arguments are nested too deeply"


def _changes(value: object, rebuilt: object, path: str) -> Iterator[str]:
    """What PostgreSQL would refuse, or the job would not get back as it was given. `rebuilt` is None if unknown."""
    if isinstance(value, float) and not math.isfinite(value):
        yield f"`{path}` is {value}, which JSON cannot hold"
    elif isinstance(value, str) and "\0" in value:
        yield f"`{path}` holds a NUL character, which PostgreSQL cannot store; pass bytes instead"
    elif rebuilt is not None and type(rebuilt) in _PLAIN and not isinstance(value, _JSON_LIKE):
        if not (isinstance(value, Enum) and value == rebuilt):
            kind = type(value).__name__
            yield f"`{path}` is a {kind} and would arrive as a {type(rebuilt).__name__}; annotate it as {kind}"
    elif isinstance(value, str) and isinstance(rebuilt, bytes | bytearray):
        yield f"`{path}` is a str and is annotated as bytes; encode it"
    elif isinstance(value, int | float | str | Decimal) and type(value) is type(rebuilt) and value != rebuilt:
        yield f"`{path}` is {value!r:.80} and would arrive as {rebuilt!r:.80}, because its class changes it when built"
    elif _is_record(value) and _is_record(rebuilt) and type(value) is not type(rebuilt):
        yield f"`{path}` is a {type(value).__name__} and would arrive as the annotated {type(rebuilt).__name__}"
    elif isinstance(value, list | tuple | set | frozenset):
        items = list(rebuilt) if isinstance(rebuilt, list | tuple) else [None] * len(value)
        for index, (item, rebuilt_item) in enumerate(zip(value, items, strict=False)):
            yield from _changes(item, rebuilt_item, f"{path}[{index}]")
    elif (members := _members(value)) is not None:
        rebuilt_members = _members(rebuilt) or {}
        for key, member in members.items():
            if (
                not isinstance(key, str)
                and key not in rebuilt_members
                and isinstance(next(iter(rebuilt_members), 0), str)
            ):
                yield f"`{path}` has the key {key!r}, which would arrive as a str; annotate the type of its keys"
            yield from _changes(key, None, path)
            yield from _changes(member, rebuilt_members.get(key), f"{path}.{key}".lstrip("."))
            if is_model_class(type(rebuilt)) and member != rebuilt_members.get(key):
                yield f"`{path}.{key}` would not arrive as given: its model masks, excludes or changes it in JSON"


def _is_record(value: object) -> bool:
    return isinstance(value, Struct) or dataclasses.is_dataclass(value) or is_model_class(type(value))


def _members(value: Any) -> Mapping[Any, object] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, Struct):
        return asdict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_model_class(type(value)):
        return {name: getattr(value, name) for name in type(value).model_fields} | (value.model_extra or {})
    return None
