"""Recognising the members that an earlier run of a job has added, so that a retry does not add them again.

A member's fingerprint is a hash of its calls and of the step that adds it. It leaves out the position that the job
has saved, since the same code can run at another position in the next run.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence

from queueworker.rules.new_job import NewJob
from queueworker.rules.pipeline import NewChain, Part

Canonical = Callable[[NewJob], bytes]  # a job's arguments, as the same bytes however the call was spelled


def fingerprint(member: Part, step: str | None, canonical: Canonical) -> int:
    text = repr((step, _calls(member, canonical)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def not_yet_added(fingerprints: Sequence[int], added: Counter[int], given_before: Counter[int]) -> list[int]:
    """The indexes of the members that are new.

    `added` counts what all runs have added, and `given_before` what this run's earlier calls gave. So a run that gives
    the same member three times, of which an earlier run has added two, adds the third.
    """
    new, given = [], Counter[int]()
    for index, mark in enumerate(fingerprints):
        given[mark] += 1
        if given_before[mark] + given[mark] > added[mark]:
            new.append(index)
    return new


def _calls(part: Part, canonical: Canonical) -> object:
    """The same for the same calls in the same shape. Options and meta, such as a trace id, may differ between runs."""
    if isinstance(part, NewJob):
        return part.placement.name, canonical(part)
    if isinstance(part, NewChain):
        return [_calls(step, canonical) for step in part.steps]
    completions = {occasion: _calls(it, canonical) for occasion, it in part.completions.items()}
    return [_calls(member, canonical) for member in part.members], completions
