"""Reading and checking the signatures of users' functions. A mistake shows at import, not when the first job runs."""

import inspect
import typing
from collections.abc import Awaitable, Callable, Collection, Coroutine
from typing import Any

from queueworker.errors import InvalidSetting
from queueworker.jobs.wrappers import correct_signature


def check_job_function(function: Callable[..., Any]) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidSetting("calling a generator function runs none of its code; remove `yield`")
    correct_signature(function)
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise InvalidSetting(
                f"arguments are stored by name, so `{parameter.name}` cannot be {parameter.kind.description}; "
                "use named parameters or a list"
            )


def check_hook(hook: Callable[..., object], owner: str) -> None:
    if not takes(hook, 1):
        raise InvalidSetting(f"{owner}: an on_failure hook takes one argument, the failed job")


def type_hints(function: Callable[..., Any], names: Collection[str]) -> dict[str, Any]:
    """The annotations of `names` only. The others may name types that are imported just for type checking."""
    original = inspect.unwrap(function)
    annotations = {name: hint for name, hint in inspect.get_annotations(original).items() if name in names}
    holder = type("Hints", (), {"__annotations__": annotations})
    return typing.get_type_hints(holder, getattr(original, "__globals__", {}), {}, include_extras=True)


def result_type(function: Callable[..., Any]) -> Any:
    """The type of the job's result: `int` for both `-> int` and `-> Awaitable[int]`."""
    kind = type_hints(function, ["return"]).get("return", Any)
    return typing.get_args(kind)[-1] if typing.get_origin(kind) in (Awaitable, Coroutine) else kind


def takes(function: Callable[..., object], arguments: int) -> bool:
    """Whether the function can be called with that many positional arguments."""
    correct_signature(function)
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    return True
