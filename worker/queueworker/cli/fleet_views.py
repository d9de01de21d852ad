"""How queues, workers, schedules and the doctor's findings look in a terminal."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from queueworker.cli.display import STATE_STYLES, Cell, memory, number, table, text
from queueworker.control import Finding
from queueworker.control.fleet import Fleet, QueueInfo
from queueworker.control.formats import format_age, relative
from queueworker.control.notices import awaiting_rescue, no_worker
from queueworker.storage.people.failures import GROUPED, FailureGroup
from queueworker.storage.people.fleet import WorkerInfo
from queueworker.storage.schedules.listing import ScheduleInfo
from queueworker.units import counted

_CAUSES = 5
_WORKER_STYLES = {"idle": "green", "working": "green", "lost": "red"}
_LEVEL_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


@dataclass(frozen=True)
class Overview:
    queues: list[QueueInfo]
    workers: list[WorkerInfo]
    failures: list[FailureGroup]
    failures_partial: bool

    @classmethod
    def of(cls, fleet: Fleet) -> Self:
        failures = fleet.failures()
        return cls(fleet.queues(), fleet.workers(), failures.groups, failures.partial)


def overview(seen: Overview) -> list[RenderableType]:
    if not seen.queues:
        return [text("No jobs and no workers yet. Start a worker with `queueworker work APP`.")]
    parts: list[RenderableType] = [_queues(seen.queues), *_breakdowns(seen.queues), "", _capacity(seen.workers)]
    parts += [text(f"{no_worker(queue)}.", "yellow") for queue in seen.queues if queue.status == "no_worker"]
    if seen.failures:
        rows: list[list[Cell]] = [
            [number(group.count, "red"), group.name, group.error_type or group.reason]
            for group in seen.failures[:_CAUSES]
        ]
        more = f"{counted(len(seen.failures) - _CAUSES, 'more cause')}. " if len(seen.failures) > _CAUSES else ""
        more += f"Only the newest {GROUPED:,} failed jobs are counted here. " if seen.failures_partial else ""
        parts += ["", table(["failed", "job", "cause"], rows, right=["failed"], cut=["job", "cause"])]
        parts += ["", text(f"{more}See them with `queueworker jobs list --state failed`.", "dim")]
    return parts


def _queues(queues: Sequence[QueueInfo]) -> Table:
    def row(queue: QueueInfo) -> list[Cell]:
        unserved = text("none", "red") if queue.status == "no_worker" else number(0)
        return [
            Text.assemble(text(queue.name, "bold"), text(" (paused)" if queue.paused else "", "yellow")),
            number(queue.by_state["ready"], about="ready" in queue.estimated),
            format_age(queue.oldest_wait) if queue.waiting else text("-", "dim"),
            number(queue.running, "cyan"),
            number(queue.by_state["scheduled"], about="scheduled" in queue.estimated),
            number(queue.failed, "red", about="failed" in queue.estimated),
            number(queue.workers) if queue.workers else unserved,
        ]

    figures = ["waiting", "oldest", "running", "scheduled", "failed", "workers"]
    return table(["queue", *figures], map(row, queues), right=figures, cut=["queue"])


def _breakdowns(queues: Sequence[QueueInfo]) -> Iterator[Text]:
    for queue in queues:
        parts = {
            f"{queue.parked:,} waiting for a limit": queue.parked,
            f"{queue.prefetched:,} of the running only prefetched": queue.prefetched,
            f"{queue.dependent:,} scheduled after other jobs": queue.dependent,
        }
        if said := [words for words, count in parts.items() if count]:
            yield text(f"{queue.name} has {', '.join(said)}.", "dim")


def _capacity(workers: Sequence[WorkerInfo]) -> Text:
    live = [worker for worker in workers if worker.alive]
    processes = sum(worker.concurrency for worker in live)
    line = text(f"{counted(len(live), 'worker')}, with a concurrency of {processes:,} in all.")
    line = line if live else text("No worker is running.", "yellow")
    for status, count in Counter(worker.status for worker in workers).items():
        if status not in ("idle", "working"):
            line.append(f" {count:,} {status}.", _WORKER_STYLES.get(status, "yellow"))
    if warning := awaiting_rescue(workers):
        line.append(f" {warning}", "red")
    return line


def workers(found: Sequence[WorkerInfo]) -> Table:
    def row(worker: WorkerInfo) -> list[Cell]:
        silence = f" {format_age(worker.silent_for)}" if worker.status in ("silent", "lost") else ""
        longest = max(worker.jobs, key=lambda job: job.seconds, default=None)
        return [
            text(worker.name, "bold"),
            worker.pool or text("-", "dim"),
            text(worker.status + silence, _WORKER_STYLES.get(worker.status, "yellow")),
            ",".join(worker.queues),
            format_age((datetime.now(UTC) - worker.started_at).total_seconds()) if worker.alive else text("-", "dim"),
            memory(worker.memory_used, worker.memory_limit),
            number(worker.running, "cyan"),
            f"{longest.id} {format_age(longest.seconds)} {longest.name}" if longest else "",
        ]

    headers = ["name", "pool", "state", "queues", "up", "memory", "jobs", "longest"]
    return table(headers, map(row, found), right=["up", "memory", "jobs"], cut=["queues", "longest"])


def schedules(found: Sequence[ScheduleInfo]) -> Table:
    def row(schedule: ScheduleInfo) -> list[Cell]:
        due = f"{relative(schedule.next_run_at)}, {schedule.next_run_local:%d %b %H:%M %Z}"
        absent = text(f"{schedule.queue} (pool at zero)", "dim") if schedule.awaits_pool else None
        return [
            text(schedule.name, "bold"),
            text("(in code)", "dim") if schedule.in_code else text(schedule.job_name),
            schedule.queue if schedule.has_worker else absent or text(f"{schedule.queue} (no worker)", "yellow"),
            schedule.timing,
            relative(schedule.last_run_at) if schedule.last_run_at else text("never", "dim"),
            _outcome(schedule),
            text(f"overdue, {due}", "red") if schedule.overdue else due,
        ]

    headers = ["name", "job", "queue", "when", "last", "outcome", "next"]
    return table(headers, map(row, found), cut=["name", "job", "outcome"])


def _outcome(schedule: ScheduleInfo) -> Text:
    if not schedule.last_state:
        return text("-", "dim")
    outcome, style = f"{schedule.last_state} #{schedule.last_job_id}", STATE_STYLES.get(schedule.last_state, "")
    if schedule.error_job_id not in (None, schedule.last_job_id):
        outcome, style = f"{outcome}, after #{schedule.error_job_id}", STATE_STYLES["failed"]
    return text(f"{outcome}: {schedule.last_error}" if schedule.last_error else outcome, style)


def findings(found: Sequence[Finding]) -> Table:
    grid = Table.grid(padding=(0, 2))
    for last in (False, False, True):
        grid.add_column(no_wrap=not last, overflow="fold")
    for finding in found:
        # A command gets a line of its own, to be copied.
        remedy = re.split("(?<=:) ", finding.remedy, maxsplit=1) if finding.remedy else []
        lines = [text(finding.summary), *(text(line, "cyan") for line in remedy)]
        grid.add_row(text(finding.level, _LEVEL_STYLES[finding.level]), text(finding.check, "bold"), Group(*lines))
    return grid
