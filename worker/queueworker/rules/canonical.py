"""One spelling for equal values, whatever the order of their dicts and sets. It is for comparing, not for storing."""

import operator

import msgspec
from msgspec import Raw

from queueworker.rules.encoding import encode, members_of
from queueworker.rules.models import dump_model, is_model_class

_SCALARS = frozenset([type(None), bool, int, float, str])


def canonical(value: object, *, may_hold_sets: bool = True) -> bytes:
    """Usually JSON with sorted keys, which is also what `routine.canonical` makes for producers that use SQL."""
    if may_hold_sets and _has_unsortable_set(value, in_model=False):
        value = _with_sorted_sets(value)
    return encode(msgspec.to_builtins(value, str_keys=True, order="sorted", enc_hook=_dump))


def _has_unsortable_set(value: object, *, in_model: bool) -> bool:
    """msgspec sorts a set with `<`, which an Enum or a dataclass lacks. It never sees the sets of a pydantic model."""
    if isinstance(value, set | frozenset):
        try:
            items = sorted(value)
        except TypeError:
            return True
        # Between sets, `<` means "is a subset", which is no order.
        return in_model or not all(map(operator.lt, items, items[1:])) or _has_unsortable_set(items, in_model=False)
    parts = value if isinstance(value, list | tuple) else (members_of(value) or {}).values()
    in_model = in_model or is_model_class(type(value))
    return any(_has_unsortable_set(part, in_model=in_model) for part in parts if type(part) not in _SCALARS)


def _with_sorted_sets(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(canonical(item).decode() for item in value)
    if isinstance(value, list | tuple):
        return [_with_sorted_sets(item) for item in value]
    if (members := members_of(value)) is not None:
        return [type(value).__name__, {key: _with_sorted_sets(member) for key, member in members.items()}]
    return value


def _dump(value: object) -> object:
    """A Raw reaches its job as text, so another spelling of it is another call."""
    return bytes(value).decode() if isinstance(value, Raw) else dump_model(value)
