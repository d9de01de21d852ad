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
    """A job's stored arguments do not fit its function.

    It is not an InvalidArguments, because a job with good arguments can raise that when it enqueues another.
    """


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
        values = dict(zip(self._positional, args))  # noqa: B905, since passing `strict` doubles the time of this line
        values |= kwargs
        if len(values) != len(args) + len(kwargs):  # too many arguments, or one that was given twice
            self._check_call(args, kwargs)
        return values

    def encode(self, values: dict[str, object]) -> bytes:
        """The values as JSON. Raises InvalidArguments unless the job would get the same values back."""
        try:
            encoded = encode_arguments(self._job_name, values)
        except InvalidArguments:
            self._check_call((), values)
            raise
        try:
            rebuilt = self.decode(encoded)
        except Misfit as misfit:
            self._check_call((), values)
            # NaN is encoded as null, so name the NaN in place of msgspec's "got null".
            raise refusal(self._job_name, first_flaw(values, encoded, "") or str(misfit)) from None
        # Most calls end here. Decoding has checked all but the content of a Raw, and NUL, which PostgreSQL refuses.
        # On bytes, `find` is seven times as fast as `in`.
        if not self._takes_raw and _survived(values, rebuilt) and encoded.find(b"\\u0000") < 0:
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
        """The same bytes for equal calls: for `f(1, b=2)`, `f(b=2, a=1)`, and `f(1)` if 2 is the default."""
        given = self.decode(encoded)
        # Defaults are left out, because a default may be an object that JSON cannot hold.
        parameters = self._signature.parameters
        values = {k: v for k, v in given.items() if k not in parameters or v != parameters[k].default}
        return canonical(values, may_hold_sets=b"[" in encoded)

    def _check_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        """Raise if Python itself would refuse the call. Its messages are clearer than those of decoding."""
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
    """Whether each value came back equal. `rebuilt` also has the defaults of arguments that were left out."""
    try:
        return values == rebuilt or values.items() <= rebuilt.items()
    except (TypeError, ValueError):  # an array whose == gives no bool
        return False
