"""A function's arguments as JSON by name, rebuilt from its annotations."""

import inspect
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import asdict

from queueworker.errors import InvalidArguments, InvalidSetting
from queueworker.jobs.advice import misplaced_option
from queueworker.jobs.signatures import type_hints
from queueworker.rules.canonical import canonical
from queueworker.rules.encoding import changes, encode_arguments, first_flaw, refusal
from queueworker.rules.models import load_model
from queueworker.rules.raw_json import has_raw

_decode_raw = msgspec.json.Decoder(dict[str, Raw]).decode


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
            hints = type_hints(function, self._signature.parameters)
            fields = [(p.name, hints.get(p.name, Any), _default(p)) for p in named]
            shape = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=rest is None)
            self._decode = msgspec.json.Decoder(shape, dec_hook=load_model).decode
            self._decode_rest = rest and msgspec.json.Decoder(hints.get(rest.name, Any), dec_hook=load_model).decode
            self._takes_raw = has_raw(shape) or (rest is not None and has_raw(hints.get(rest.name, Any)))
        except (NameError, TypeError) as error:
            advice = ". Choose one type, as in `Path` for `str | Path`" if "Type unions" in str(error) else ""
            raise InvalidSetting(
                f"job {job_name}: its arguments are rebuilt from its annotations, and these cannot be used: "
                f"{error}{advice}"
            ) from None

    def by_name(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, object]:
        values = dict(zip(self._positional, args, strict=False), **kwargs)
        if len(values) != len(args) + len(kwargs):
            self._check_call(args, kwargs)
        return values

    def encode(self, values: dict[str, object]) -> bytes:
        """JSON that is known to give the function these values back."""
        try:
            encoded = encode_arguments(self._job_name, values)
        except InvalidArguments:
            self._check_call((), values)
            raise
        try:
            rebuilt = self.decode(encoded)
        except Misfit as misfit:
            self._check_call((), values)
            # NaN is encoded as null, and "got null" would not help.
            raise refusal(self._job_name, first_flaw(values, encoded, "") or str(misfit)) from None
        # The usual case. Decoding has checked every byte, since it leaves only a Raw unread.
        if not self._takes_raw and _survived(values, rebuilt) and b"\\u0000" not in encoded:
            return encoded
        problem = first_flaw(values, encoded, "")
        if not problem and not _survived(values, rebuilt):
            problem = next(changes(values, rebuilt, ""), None)
        if problem:
            raise refusal(self._job_name, problem)
        return encoded

    def decode(self, encoded: bytes) -> dict[str, Any]:
        try:
            values = asdict(self._decode(encoded))
            if self._decode_rest:
                rest = {name: raw for name, raw in _decode_raw(encoded).items() if name not in values}
                values |= {name: self._decode_rest(raw) for name, raw in rest.items()}
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Misfit(str(error).replace("`$.", "`")) from None
        return values

    def canonical(self, encoded: bytes) -> bytes:
        """The same bytes for the same call, however it was spelled."""
        given = self.decode(encoded)
        # Defaults are left out since they need not be JSON.
        parameters = self._signature.parameters
        values = {k: v for k, v in given.items() if k not in parameters or v != parameters[k].default}
        return canonical(values, may_hold_sets=b"[" in encoded)

    def _check_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            hints = (misplaced_option(name) for name in kwargs if name not in self._signature.parameters)
            hint = next(filter(None, hints), None)
            raise refusal(self._job_name, f"{error}; {hint}" if hint else str(error)) from None


def _default(parameter: inspect.Parameter) -> Any:
    if parameter.default is parameter.empty:
        return msgspec.NODEFAULT
    return msgspec.field(default_factory=lambda: parameter.default)


def _survived(values: dict[str, object], rebuilt: dict[str, object]) -> bool:
    try:
        return values.items() <= rebuilt.items()
    except (TypeError, ValueError):  # an array whose == gives no bool
        return False
