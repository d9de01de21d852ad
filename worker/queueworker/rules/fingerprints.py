"""Telling the members that a job adds anew from those that it adds again, because its code runs a second time."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence

from queueworker.rules.checkpoints import Position
from queueworker.rules.new_job import NewJob
from queueworker.rules.pipeline import NewChain, Part

Canonical = Callable[[NewJob], bytes]  # a job's arguments, as the same bytes however the call was spelled


def not_yet_added(
    members: Sequence[Part], at: Position, canonical: Canonical, added: Counter[int], met: Counter[int]
) -> tuple[list[Part], list[int], Counter[int]]:
    """The members that are new, their fingerprints, and those of the rest.

    `added` counts all that the job has added, and `met` those of them that this pass through the code has come to.
    Each stands for one member, so a call that gives the same member three times still ends up with three.
    """
    # A job that saves every few seconds may save sooner than its last run did, in the midst of what that had added.
    cursors = [at.cursor] if at.resumed_at in (None, at.cursor) else [at.resumed_at, at.cursor]
    new, fingerprints, known = [], [], Counter[int]()
    for member in members:
        calls = _calls(member, canonical)
        for cursor in cursors:
            mark = _fingerprint((at.step, cursor, calls))
            if met[mark] + known[mark] < added[mark]:
                known[mark] += 1
                break
        else:
            new.append(member)
            fingerprints.append(mark)
    return new, fingerprints, known


def _fingerprint(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(value).encode(), digest_size=8).digest(), signed=True)


def _calls(part: Part, canonical: Canonical) -> object:
    """The same for the same calls in the same shape. Options and meta, such as a trace id, may differ between runs."""
    if isinstance(part, NewJob):
        return part.placement.name, canonical(part)
    if isinstance(part, NewChain):
        return [_calls(step, canonical) for step in part.steps]
    completions = {occasion: _calls(it, canonical) for occasion, it in part.completions.items()}
    return [_calls(member, canonical) for member in part.members], completions
