"""Retry, cancel, delete and run now. `preview` finds the ids, and `apply` changes those jobs and no others."""

import dataclasses
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence

from queueworker.errors import InvalidSetting
from queueworker.storage.connections.pool import Pool
from queueworker.storage.people import browse, commands, parts
from queueworker.storage.people.browse import NEWEST
from queueworker.storage.people.commands import Action
from queueworker.storage.people.selection import Selection, State

OnProgress = Callable[[int], object]

CHUNK = 1000
NO_SUCH_JOB = "there is no such job"
_HELD = "an open transaction has enqueued a duplicate of it; try again when that has ended"
_KEPT_OUT = "another job had its unique key, and its batch cannot succeed without it; retry it when that job has ended"
_WAITS_FOR_HOLDS = (0.05, 0.15, 0.3)  # seconds; most transactions are over by then
APPLIES_TO: dict[Action, tuple[State, ...]] = {
    "retry": ("failed", "cancelled"),
    "cancel": ("scheduled", "ready", "running"),
    "delete": ("scheduled", "ready", "succeeded", "failed", "cancelled"),
    "run_now": ("scheduled",),
}


@dataclasses.dataclass(frozen=True)
class Preview:
    """The jobs that an action would change."""

    ids: Sequence[int]  # newest first
    before: int | None  # where to go on, or None at the end
    in_pipelines: Sequence[int] = ()  # those of the ids that are in a chain or batch, for `consequences`


@dataclasses.dataclass(frozen=True)
class Changes:
    """The ids of the jobs that an action has changed, and of those that it has skipped."""

    changed: list[int]
    skipped: dict[int, str]  # with the reason for each


def verb(action: Action) -> str:
    return "bring forward" if action == "run_now" else action


def preview(
    pool: Pool, action: Action, selection: Selection, before: int | None, limit: int | None, deadline: float
) -> Preview:
    given, selection = selection, _narrowed(selection, action)
    if given == Selection():
        example = f"state={APPLIES_TO[action][0]!r}"
        raise InvalidSetting(f"say which jobs to {verb(action)}, by id or with a filter such as {example}")
    ids = array("q")  # a fifth of a list's memory, and there may be millions
    in_pipelines = array("q")
    while before and selection.states:
        found = pool.call(browse.matching_ids, selection, before)
        ids.extend(found.ids)
        in_pipelines.extend(found.in_pipelines)
        before = found.before
        if limit and len(ids) > limit:
            oldest = ids[limit - 1]
            return Preview(ids[:limit], oldest, [job_id for job_id in in_pipelines if job_id >= oldest])
        if len(ids) == limit or time.monotonic() > deadline:
            return Preview(ids, before, in_pipelines)
    return Preview(ids, None, in_pipelines)


def apply(
    pool: Pool, action: Action, ids: Iterable[int], selection: Selection, on_progress: OnProgress | None
) -> Changes:
    """Commits 1,000 jobs at a time, so that no lock is held for long."""
    # `retry(id, state="succeeded")` is the one way to run a succeeded job again, if its result could not be stored.
    if (action, selection.states) != ("retry", ("succeeded",)):
        selection = _narrowed(selection, action)
    # Retry a chain from its first job, so that the later ones wait for it. Cancel or delete it from its last job:
    # ending the first would cancel the others, and they would then be reported as skipped.
    asked = sorted(set(ids), reverse=action != "retry")
    changed: set[int] = set()
    for chunk in _chunks(asked):
        changed.update(pool.call(commands.apply, action, dataclasses.replace(selection, ids=chunk)))
        if on_progress:
            on_progress(len(chunk))
    skipped = sorted(job_id for job_id in asked if job_id not in changed)
    reasons = _why_skipped(pool, action, selection, skipped)
    for wait in _WAITS_FOR_HOLDS:
        if not (held := [job_id for job_id, reason in reasons.items() if reason == _HELD]):
            break
        time.sleep(wait)
        for chunk in _chunks(held):
            changed.update(pool.call(commands.apply, action, dataclasses.replace(selection, ids=chunk)))
        reasons |= _why_skipped(pool, action, selection, held)
    # Finish cancelling the later steps here. Workers would do it too, but a pool at zero starts none for that.
    while changed and action in ("cancel", "delete") and pool.call(commands.follow_up):
        pass
    if action == "retry":
        for chunk in _chunks(sorted(changed)):
            reasons |= dict.fromkeys(pool.call(parts.kept_out_by_twins, chunk), _KEPT_OUT)
    return Changes(sorted(changed), {job_id: reason for job_id, reason in reasons.items() if job_id not in changed})


def _why_skipped(pool: Pool, action: Action, selection: Selection, skipped: Sequence[int]) -> dict[int, str]:
    reasons = dict.fromkeys(skipped, NO_SUCH_JOB)
    for chunk in _chunks(skipped):
        matching = pool.call(browse.matching_ids, dataclasses.replace(selection, ids=chunk), NEWEST).ids
        for job in pool.call(browse.page, Selection(ids=chunk), NEWEST, CHUNK).jobs:
            if action == "run_now" and job.state == "ready":
                reasons[job.id] = f"it is due already, and waits for {'its limit' if job.held_for else 'a worker'}"
            elif job.state not in APPLIES_TO[action]:
                reasons[job.id] = f"its state is {job.state}"
            elif action == "retry" and job.unique_key is not None and job.id in matching:
                reasons[job.id] = "an unfinished job has the same unique key"
            elif job.unique_key is not None and job.id in matching:
                reasons[job.id] = "it waits for the job that has its unique key" if action == "run_now" else _HELD
            else:
                reasons[job.id] = "it does not match the filter"
    return reasons


def _narrowed(selection: Selection, action: Action) -> Selection:
    if action not in APPLIES_TO:
        raise InvalidSetting(f"{action!r:.80} is not an action; there are {', '.join(APPLIES_TO)}")
    states = tuple(state for state in APPLIES_TO[action] if state in (selection.states or [state]))
    return dataclasses.replace(selection, states=states)


def _chunks(ids: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return (tuple(ids[first : first + CHUNK]) for first in range(0, len(ids), CHUNK))
