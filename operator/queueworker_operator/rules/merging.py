"""Lay a user's pod template over ours, in the way that `kubectl patch` would."""

import re
from typing import Any

from queueworker_operator.pool import Manifest

# The lists in our template that a user adds to, and the field that identifies an item of each.
MERGE_KEYS = {
    "containers": "name",
    "env": "name",
    "ports": "name",
    "volumeMounts": "mountPath",
    "volumes": "name",
}
# Each of these holds a choice, such as `value` or `valueFrom`, and a blend of two choices is invalid.
REPLACED_WHOLE = {"env", "volumes"}
# What a probe or a lifecycle hook does.
ACTIONS = {"exec", "grpc", "httpGet", "sleep", "tcpSocket"}
# One variable's use of another, such as $(HOST). $$ is an escaped dollar sign, which starts no reference.
REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def merge(ours: Any, theirs: Any, field: str = "") -> Any:
    """Merge mappings by key and the lists above by item. Anything else of theirs replaces ours, and null removes it."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        if theirs.keys() & ACTIONS:
            ours = {key: value for key, value in ours.items() if key in theirs or key not in ACTIONS}
        merged = ours | {key: merge(ours.get(key), value, key) for key, value in theirs.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if field in MERGE_KEYS and isinstance(ours, list) and isinstance(theirs, list | None):
        # A chart renders an empty list as null, and does not mean that the worker should lose its settings.
        return _merge_items(ours, theirs or [], field)
    return theirs


def _merge_items(ours: list[Any], theirs: list[Any], field: str) -> list[Any]:
    items = list(ours)
    positions = {item[MERGE_KEYS[field]]: position for position, item in enumerate(ours)}
    for item in theirs:
        # A malformed item is passed on, for the API server to refuse in its own words.
        position = positions.get(str(item.get(MERGE_KEYS[field]))) if isinstance(item, dict) else None
        if position is None:
            items.append(item)
        else:
            items[position] = item if field in REPLACED_WHOLE else merge(items[position], item)
    return items


def in_order_of_use(variables: list[Manifest]) -> list[Manifest]:
    """Move each variable ahead of the first that refers to it. All others keep their order.

    Merging puts the user's variables after ours, but the kubelet expands $(NAME) only if NAME comes earlier.
    """
    positions = {str(each.get("name")): position for position, each in enumerate(variables)}
    ordered: dict[int, None] = {}
    seen: set[int] = set()
    stack = list(reversed(range(len(variables))))
    while stack:
        if (position := stack[-1]) in seen:
            ordered.setdefault(stack.pop())
            continue
        seen.add(position)
        used = (positions.get(name) for name in REFERENCE.findall(str(variables[position].get("value"))))
        stack += reversed([each for each in used if each is not None and each not in seen])
    return [variables[position] for position in ordered]
