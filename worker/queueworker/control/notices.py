"""The sentences that the command line, the dashboard and the doctor share: what a change did, and what is wrong."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from queueworker.control.changes import APPLIES_TO, Changes
from queueworker.control.fleet import QueueInfo
from queueworker.control.formats import format_age
from queueworker.rules.search import ARGS_CHARS, ERROR_CHARS
from queueworker.storage.people.browse import BatchInfo
from queueworker.storage.people.commands import Action
from queueworker.storage.people.fleet import WorkerInfo
from queueworker.units import counted

SEARCH_SCOPE = (
    f"A search reads a job's name and cause, the first {ARGS_CHARS:,} characters of its arguments and the first "
    f"{ERROR_CHARS} of its error. The words must follow each other."
)
_PAST_TENSE = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted", "run_now": "Brought forward"}
_NAMED_IDS = 10


@dataclass(frozen=True)
class Notice:
    text: str
    as_asked: bool = True  # False if the change did nothing, or only part of what was asked


def paused(queue: str, changed: bool) -> Notice:
    return Notice(
        f"Paused {queue}. Its running jobs will finish." if changed else f"{queue} was paused already.", changed
    )


def resumed(queue: str, changed: bool) -> Notice:
    return Notice(f"Resumed {queue}." if changed else f"{queue} was not paused.", changed)


def restarted(worker: WorkerInfo) -> Notice:
    """`worker` was read before the request, so `restarting` is about an earlier one."""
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
    """Such as "Cancelled 3 jobs." A job that is still `running` was only asked to stop, and may yet succeed."""
    stopping = set(running).intersection(changes.changed) if action == "cancel" else set()
    done = [job_id for job_id in changes.changed if job_id not in stopping]
    sentences = [f"{_PAST_TENSE[action]} {_jobs(done)}."] if done else []
    if stopping:
        sentences.append(f"Asked {_jobs(list(stopping), 'running job')} to stop.")
    return " ".join(sentences)


def skipped_jobs(action: Action, changes: Changes) -> list[str]:
    """A sentence for each reason, such as "Skipped 2 jobs (7, 8): there is no such job." """
    ids_by_reason = defaultdict(list)
    for job_id, reason in changes.skipped.items():
        ids_by_reason[reason].append(job_id)
    sentences = []
    for reason, ids in ids_by_reason.items():
        named = ", ".join(map(str, ids[:_NAMED_IDS])) + (", …" if ids[_NAMED_IDS:] else "")
        which = f"{_jobs(ids)} ({named})" if len(ids) > 1 else _jobs(ids)
        rule = f"; {applies_to(action)}" if reason.startswith("its state") else ""
        sentences.append(f"Skipped {which}: {reason}{rule}.")
    return sentences


def applies_to(action: Action) -> str:
    return f"{action.replace('_', '-')} applies to jobs that are: {', '.join(APPLIES_TO[action])}"


def _jobs(ids: Sequence[int], noun: str = "job") -> str:
    return f"{noun} {ids[0]}" if len(ids) == 1 else counted(len(ids), noun)


def no_worker(queue: QueueInfo) -> str:
    """The warning for a queue whose status is `no_worker`, with the work that is left undone."""
    ready = queue.by_state["ready"] if queue.parked else queue.waiting
    about = "about " if queue.is_estimate(ready) else ""
    age = f" for up to {format_age(queue.oldest_wait)}" if queue.waiting else ""
    limited = f" ({queue.parked:,} of them for a limit)" if queue.parked else ""
    facts = {
        f"{counted(queue.stopping_workers, 'worker')} stopping or restarting": queue.stopping_workers,
        f"{about}{counted(ready, 'job')} waiting{limited or age}": ready,
        f"{counted(queue.running, 'job')} held by a lost worker": queue.running and not queue.stopping_workers,
        "a schedule overdue": queue.overdue_schedule,
    }
    undone = " and ".join(fact for fact, holds in facts.items() if holds)
    return f"Queue {queue.name} has no worker that takes jobs, with {undone}"


def awaiting_rescue(workers: Collection[WorkerInfo]) -> str:
    """Empty unless a lost worker holds jobs, which count as running until they are rescued."""
    holders = [worker for worker in workers if not worker.alive and worker.running]
    held = sum(worker.running for worker in holders)
    return f"{counted(held, 'job')} waiting for rescue from {counted(len(holders), 'lost worker')}." if held else ""


def restart_terms(workers: Collection[WorkerInfo]) -> str:
    """What a restart of these workers means for their running jobs."""
    limits = sorted({worker.shutdown_timeout for worker in workers if worker.shutdown_timeout is not None})
    limit = " to ".join(dict.fromkeys(map(format_age, limits[:1] + limits[-1:]))) or "the shutdown timeout"
    return f"Running jobs get {limit} to finish, and are then interrupted. A worker takes no new job meanwhile."
