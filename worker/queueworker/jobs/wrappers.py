"""The arguments that a decorator supplies itself, such as a session, and that callers therefore do not give.

`functools.wraps` makes a wrapper report the signature of the function inside it. From outside, a wrapper that calls
`function(session, *args, **kwargs)` looks just like one that calls `function(*args, **kwargs)`, so its source is read.
Where that leaves a doubt, the argument stays required, and a call without it is refused at enqueue.
"""

import ast
import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


def correct_signature(function: Callable[..., Any]) -> None:
    """Give each wrapper that supplies arguments a `__signature__` without them, which `inspect.signature` obeys."""
    wrapped = getattr(function, "__wrapped__", None)
    # Keep a `__signature__` that the decorator has set itself. One that `wraps` has copied equals the inner function's.
    if wrapped is None or getattr(function, "__signature__", None) not in (None, _declared(wrapped)):
        return
    correct_signature(wrapped)
    if not isinstance(function, FunctionType):
        return
    inner = inspect.signature(wrapped)
    if supplied := _supplied(function, wrapped, inner):
        rest = [parameter for name, parameter in inner.parameters.items() if name not in supplied]
        vars(function)["__signature__"] = inner.replace(parameters=rest)


def _declared(function: object) -> object:
    return getattr(function, "__signature__", None)


def _supplied(wrapper: FunctionType, wrapped: object, inner: inspect.Signature) -> set[str]:
    """The parameters of `wrapped` that the wrapper fills itself in every call that it makes."""
    if not (definition := _parse(wrapper.__code__)):
        return set()
    nodes = [node for statement in definition.body for node in ast.walk(statement)]
    aliases = _closure_names(wrapper, wrapped)
    calls = [node for node in nodes if isinstance(node, ast.Call) and _name(node.func) in aliases]
    if not calls:
        return set()
    own = {node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)}
    supplied = set.intersection(*(_given_in(call, inner, own) for call in calls))

    # `kwargs["session"] = …` supplies the argument too. But a wrapper that also reads it, as in
    # `kwargs.pop("session")`, may expect it from the caller.
    passed_on = {_name(keyword.value) for call in calls for keyword in call.keywords if keyword.arg is None}
    stored = [
        node.slice
        for node in nodes
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) and _name(node.value) in passed_on
    ]
    texts = [(node, node.value) for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    supplied |= {text for node, text in texts if node in stored}
    read = {text for node, text in texts if node not in stored} if _reads_by_name(definition, calls, stored) else set()
    return (supplied & inner.parameters.keys()) - own - read


def _given_in(call: ast.Call, inner: inspect.Signature, own: set[str]) -> set[str]:
    """The parameters that this call fills with values that do not come from the wrapper's caller."""
    given = {keyword.arg for keyword in call.keywords if keyword.arg}
    for argument, parameter in zip(call.args, inner.parameters.values(), strict=False):
        from_caller = any(_name(node) in own for node in ast.walk(argument))
        if from_caller or isinstance(argument, ast.Starred) or parameter.kind > parameter.POSITIONAL_OR_KEYWORD:
            break
        given.add(parameter.name)
    # In `first, *rest = args; function(first, *rest)` the caller gives them all.
    unpacked = [_name(argument.value) for argument in call.args if isinstance(argument, ast.Starred)]
    return given if own.issuperset(unpacked) else set()


def _reads_by_name(definition: _Definition, calls: list[ast.Call], stored: list[ast.expr]) -> bool:
    """Whether the wrapper does more with its **kwargs than add to them and pass them on."""
    if not (kwargs := definition.args.kwarg):
        return False
    uses = sum(_name(node) == kwargs.arg for node in ast.walk(definition))
    return uses > len(stored) + sum(_name(keyword.value) == kwargs.arg for call in calls for keyword in call.keywords)


def _name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else ""


def _closure_names(wrapper: FunctionType, value: object) -> set[str]:
    names = set()
    for name, cell in zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            if cell.cell_contents is value:
                names.add(name)
    return names


@functools.cache
def _parse(code: CodeType) -> _Definition | None:
    try:
        source = inspect.getsource(code)
        # Indented source is parsed under an `if`. Dedenting would fail if a string in it has an unindented line.
        tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    except (OSError, SyntaxError):  # no source file, or a lambda in the middle of a statement
        return None
    return next((node for node in ast.walk(tree) if isinstance(node, _Definition) and node.name == code.co_name), None)
