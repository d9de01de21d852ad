"""Finding objects among those that `gc.get_objects` gives."""

from typing import Any


def of_kind(objects: list[Any], *kinds: type) -> list[Any]:
    """In the order of `kinds`. Not by `isinstance`, which would make a lazy object, such as Django's, set itself up."""
    types = set(map(type, objects))
    found: list[Any] = []
    for kind in kinds:
        if matching := {each for each in types if kind in each.__mro__}:
            found += [each for each in objects if type(each) in matching]
    return found
