"""Why a job waits, in the words that Python, the command line and the dashboard all use."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from queueworker.control.formats import format_age
from queueworker.storage.people.browse import JobSummary
from queueworker.storage.people.waits import MOST_AHEAD, Awaited, Room, Wait
from queueworker.units import counted

Reason = Literal["time", "paused", "no_worker", "unknown_name", "limit", "predecessor", "batch", "transaction", "busy"]

_VALUE_CHARS = 100
_OCCASIONS = {"on_success": "to succeed", "on_failure": "to fail", "on_finish": "to finish"}


@dataclass(frozen=True)
class Explanation:
    """Why a job waits: a `reason` for code to test, and a `summary` for people to read."""

    reason: Reason | None  # None unless the job waits
    summary: str
    brief: str = ""  # a few words, for a row of a list
    until: datetime | None = None  # when its time comes, or its rate next has room
    job_ids: tuple[int, ...] = ()  # jobs that it waits for
    batch_id: int | None = None  # the batch that it waits for


def explain_wait(wait: Wait, now: datetime) -> Explanation:
    """The first obstacle is the reason. A pause or a missing worker is always mentioned, since it needs a person."""
    not_due = _dependency(wait) or _time(wait, now)
    unserved = _unserved(wait)
    found = not_due or unserved or _limit(wait, now) or _transaction(wait) or _busy(wait)
    sentences = [found.summary]
    if not_due and unserved:
        sentences.append(unserved.summary)
    if wait.expires is not None and wait.waits_for not in ("predecessor", "batch"):
        sentences.append(f"It expires in {format_age(max(0, wait.due_in + wait.expires))} unless it has started.")
    return replace(found, summary=" ".join(sentences))


def explain_state(job: JobSummary) -> Explanation:
    """For a job that does not wait."""
    if job.state == "running":
        where = f" on {job.worker}" if job.worker else ""
        cancel = " It has been cancelled, and its worker is to stop it." if job.cancelling else ""
        return Explanation(None, f"It is running{where}.{cancel}")
    if job.state == "cancelled":
        return Explanation(None, job.error_summary or "It was cancelled.")
    return Explanation(None, f"It has failed: {job.error_summary}" if job.state == "failed" else "It has succeeded.")


def _dependency(wait: Wait) -> Explanation | None:
    if wait.twin_id:
        later = f" It is due in {format_age(wait.due_in)} at the earliest." if wait.due_in > 0 else ""
        summary = f"It waits for job {wait.twin_id} to end, since two jobs with one key never run at once.{later}"
        return Explanation("predecessor", summary, f"after job {wait.twin_id}", job_ids=(wait.twin_id,))
    if wait.awaited:
        return _after_job(wait.awaited, wait.awaited.job_id) if wait.awaited.job_id else _after_batch(wait.awaited)
    return None


def _after_job(job: Awaited, job_id: int) -> Explanation:
    if job.state in ("failed", "cancelled"):
        rest = f", which {'has failed' if job.state == 'failed' else 'was cancelled'}. Retry that, or run this one now."
    else:
        rest = f" to succeed, which is {job.state or 'gone'}."
    summary = f"It waits for job {job_id}{_named(job.name)}{rest}"
    return Explanation("predecessor", summary, f"after job {job_id}", job_ids=(job_id,))


def _after_batch(batch: Awaited) -> Explanation:
    summary = (
        f"It waits for batch {batch.batch_id}{_named(batch.name)} {_OCCASIONS[batch.occasion or 'on_success']}. "
        f"Of its {counted(batch.members, 'member')}, {batch.ended:,} {'has' if batch.ended == 1 else 'have'} ended."
    )
    if batch.state in ("failed", "cancelled"):
        summary += " It has not succeeded, so retry its jobs, or run this one now."
    return Explanation("batch", summary, f"after batch {batch.batch_id}", batch_id=batch.batch_id)


def _time(wait: Wait, now: datetime) -> Explanation | None:
    if wait.waits_for != "time" or wait.due_in <= 0:
        return None
    left = format_age(wait.due_in)
    if wait.last_outcome == "released":
        brief, summary = f"released for {left}", f"Its last run released it, and it runs again in {left}."
    elif wait.last_outcome not in (None, "cancelled"):
        cause = f"Its last run ended as {wait.last_outcome}"
        brief, summary = f"retry in {left}", f"{cause}, so it backs off and is retried in {left}."
    elif wait.debounce is not None:
        latest = format_age(max(wait.due_in, wait.debounce_ends_in or 0))
        brief = f"debounced for {left}"
        summary = f"It is debounced, and due in {left}. More calls postpone it, to {latest} from now at the latest."
    else:
        brief, summary = f"due in {left}", f"It is due in {left}."
    return Explanation("time", summary, brief, until=now + timedelta(seconds=wait.due_in))


def _unserved(wait: Wait) -> Explanation | None:
    workers, queue = wait.workers, f"queue {wait.queue}"
    if wait.paused:
        return Explanation("paused", f"The {queue} is paused.", "queue paused")
    if workers.able:
        return None
    if workers.halted:
        summary = (
            f"The workers of the {queue} hold back {wait.name}, because it fails there and has halted their rollout."
        )
        return Explanation("no_worker", summary, "rollout halted")
    if workers.stopping:
        summary = f"Every worker of the {queue} that could run it is stopping or restarting, and takes no more jobs."
        return Explanation("no_worker", summary, "workers stopping")
    if workers.taking:
        summary = f"No worker of the {queue} knows the name {wait.name}. Check its spelling, or deploy its code."
        return Explanation("unknown_name", summary, "unknown name")
    return Explanation("no_worker", f"No worker takes jobs from the {queue}.", "no worker")


def _limit(wait: Wait, now: datetime) -> Explanation | None:
    """A job waits for its limit if the limit is full, or if the job is parked behind others that get the room first."""
    room = wait.room or Room()
    no_place, no_start = (left is not None and left <= 0 for left in (room.places, room.starts))
    if not wait.room or not (no_place or no_start or wait.waits_for == "limit"):
        return None
    limits = []
    if room.concurrency is not None and (no_place or not no_start):
        limits.append(f"concurrency limit of {room.concurrency:,}")
    if room.rate_count is not None and (no_start or not no_place):
        limits.append(f"rate limit of {room.rate_count:,} per {format_age(room.rate_window or 0)}")
    key = ", ".join(_key_part(name, value) for name, value in room.key.items())
    brief = " and ".join(limits) + (key and f" for {key}")
    shared = f", which the group {room.group} shares" if room.group else ""
    until = now + timedelta(seconds=room.next_start_in) if no_start and room.next_start_in is not None else None
    summary = " ".join([f"It waits for its {brief}{shared}.", *_prospects(room, no_place=no_place, no_start=no_start)])
    return Explanation("limit", summary, brief, until=until, job_ids=tuple(sorted(room.holders)))


def _prospects(room: Room, *, no_place: bool, no_start: bool) -> Iterator[str]:
    next_start = max(0.0, room.next_start_in or 0) if no_start else 0
    if no_place:
        only = len(room.holders) == 1
        yield f"There is room when {f'job {room.holders[0]}' if only else 'one of the running jobs'} has ended."
    if no_start:
        yield f"The rate has room again in {format_age(next_start)}."
    if not (no_place or no_start):
        yield "There is room, but earlier jobs get it first."
    if room.ahead:
        more = room.ahead >= MOST_AHEAD
        line = f"It is behind {'at least ' if more else ''}{counted(room.ahead, 'job')}"
        if room.rate_count and (windows := room.ahead // room.rate_count):
            line += f", which need {format_age(next_start + windows * (room.rate_window or 0))} or more at this rate"
        yield f"{line}."


def _key_part(name: str, value: str | None) -> str:
    if value is None:
        return f"its {name}"
    return f"{name}={value[:_VALUE_CHARS]}{'…' if value[_VALUE_CHARS:] else ''}"


def _transaction(wait: Wait) -> Explanation | None:
    summary = "An open transaction has enqueued a duplicate of it. It can start when that transaction has ended."
    return Explanation("transaction", summary, "for a transaction") if wait.in_transaction else None


def _busy(wait: Wait) -> Explanation:
    if wait.isolate:
        summary = "It needs a worker to itself, to show whether it is what kills workers, and waits for one to empty."
        return Explanation("busy", summary, "needs an empty worker")
    workers = counted(wait.workers.able, "worker")
    return Explanation(
        "busy", f"It is due, and waits its turn. The queue {wait.queue} has {workers} for it.", "for its turn"
    )


def _named(name: str | None) -> str:
    return f" ({name})" if name else ""
