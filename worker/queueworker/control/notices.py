"""What a change has done, in the words that the command line and the dashboard both use."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from queueworker.control.changes import Changes
from queueworker.control.formats import PAST_TENSE
from queueworker.control.warnings import restart_terms
from queueworker.storage.people.browse import BatchInfo
from queueworker.storage.people.commands import Action
from queueworker.storage.people.fleet import WorkerInfo
from queueworker.units import counted


@dataclass(frozen=True)
class Notice:
    text: str
    as_asked: bool = True  # False if it did nothing, or only a part


def paused(queue: str, changed: bool) -> Notice:
    return Notice(
        f"Paused {queue}. Its running jobs will finish." if changed else f"{queue} was paused already.", changed
    )


def resumed(queue: str, changed: bool) -> Notice:
    return Notice(f"Resumed {queue}." if changed else f"{queue} was not paused.", changed)


def restarted(worker: WorkerInfo) -> Notice:
    """For the worker as it was before it was asked."""
    if worker.restarting:
        return Notice(f"{worker.name} was restarting already.", False)
    return Notice(f"Asked {worker.name} to restart. {restart_terms([worker])}")


def ran_schedule(name: str, job_id: int, *, duplicate: bool) -> Notice:
    if duplicate:
        return Notice(f"No run was added: the schedule {name} is unique, and job {job_id} was there already.", False)
    return Notice(f"The schedule {name} runs as job {job_id}.")


def cancelled_batch(before: BatchInfo, after: BatchInfo) -> Notice:
    batch = f"{after.id} ({after.name})" if after.name else after.id
    if before.cancelled_at:
        return Notice(f"Batch {batch} was cancelled already.", False)
    if not after.cancelled_at:
        return Notice(f"Batch {batch} had finished already, so nothing was cancelled.", False)
    rest = "" if after.finished_at else " Its running jobs will finish."
    return Notice(f"Cancelled batch {batch}, with {after.cancelled:,} of its {counted(after.total, 'member')}.{rest}")


def changed_jobs(action: Action, changes: Changes, running: Sequence[int]) -> str:
    """Empty if none has changed. A job that is still `running` after a cancel may yet end by itself."""
    stopping = set(running).intersection(changes.changed) if action == "cancel" else set()
    done = [job_id for job_id in changes.changed if job_id not in stopping]
    sentences = [f"{PAST_TENSE[action]} {_jobs(done)}."] if done else []
    if stopping:
        sentences.append(f"Asked {_jobs(list(stopping), 'running job')} to stop.")
    return " ".join(sentences)


def with_skipped(changed: str, changes: Changes) -> Notice:
    """Adds a sentence for each reason to what `changed_jobs` has said."""
    one_with = {reason: job_id for job_id, reason in changes.skipped.items()}
    sentences = [
        f"Skipped {f'job {one_with[reason]}' if count == 1 else counted(count, 'job')}: {reason}."
        for reason, count in Counter(changes.skipped.values()).most_common()
    ]
    return Notice(" ".join([changed, *sentences]).strip(), not changes.skipped)


def _jobs(ids: Sequence[int], noun: str = "job") -> str:
    return f"{noun} {ids[0]}" if len(ids) == 1 else counted(len(ids), noun)
