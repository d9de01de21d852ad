"""Keys that users compute from a job's arguments."""

import hashlib
import inspect
from collections.abc import Callable
from typing import Any

from msgspec import Raw

from queueworker.errors import InvalidSetting
from queueworker.rules.new_job import MAX_KEY_BYTES

KeyOf = Callable[[dict[str, Any]], str]

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def key_function(option: str, key: Callable[..., object], job: Callable[..., Any]) -> KeyOf:
    """Adapt the user's `key` function so that it takes a job's arguments by name.

    For a job `send(user, text)`, the key `lambda user: …` gets only `user`. The key `lambda a, b: …` names none of the
    job's parameters, so it gets all arguments in order.
    """
    job_signature, signature = inspect.signature(job), inspect.signature(key)
    kinds = {parameter.name: parameter.kind for parameter in signature.parameters.values()}
    named = [name for name, kind in kinds.items() if kind not in _VARIADIC]

    if set(named) <= set(job_signature.parameters) and (
        named or inspect.Parameter.VAR_POSITIONAL not in kinds.values()
    ):
        takes_all = inspect.Parameter.VAR_KEYWORD in kinds.values()
        return lambda values: _storable(key(**values if takes_all else {name: values[name] for name in named}))

    try:
        example = job_signature.bind(**dict.fromkeys(job_signature.parameters))
        signature.bind(*example.args, **example.kwargs)
    except TypeError:
        raise InvalidSetting(
            f"{option} takes {signature}, and the job's arguments are ({', '.join(job_signature.parameters)}); "
            "name the ones that the key needs"
        ) from None

    def in_order(values: dict[str, Any]) -> str:
        call = job_signature.bind(**values)
        return _storable(key(*call.args, **call.kwargs))

    return in_order


def _spelled_out(key: Any) -> object:
    """The key in a form whose str() is the same in every process. A Raw shows its address, and a set's order varies."""
    if isinstance(key, Raw):
        return bytes(key).decode()
    if isinstance(key, set | frozenset):
        return sorted(map(_spelled_out, key), key=repr)
    if type(key) is dict:
        return {name: _spelled_out(value) for name, value in key.items()}
    return type(key)(map(_spelled_out, key)) if type(key) in (tuple, list) else key


def _storable(key: object) -> str:
    text = str(_spelled_out(key))
    raw = text.encode(errors="surrogatepass")
    return text if text.isprintable() and len(raw) <= MAX_KEY_BYTES else hashlib.sha256(raw).hexdigest()
