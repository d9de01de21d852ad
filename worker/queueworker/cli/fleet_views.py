"""How queues, workers, schedules and the doctor's findings look in a terminal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from queueworker.cli.display import Cell, memory, number, table, text
from queueworker.control import Finding
from queueworker.control.fleet import Fleet, QueueInfo
from queueworker.control.formats import format_age, relative
from queueworker.storage.people.failures import FailureGroup
from queueworker.storage.people.fleet import WorkerInfo
from queueworker.storage.schedules.listing import ScheduleInfo
from queueworker.units import counted

_CAUSES = 5
_LEVEL_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


@dataclass(frozen=True)
class Overview:
    queues: list[QueueInfo]
    workers: list[WorkerInfo]
    failures: list[FailureGroup]

    @classmethod
    def of(cls, fleet: Fleet) -> Self:
        return cls(fleet.queues(), fleet.workers(), fleet.failure_groups())


def overview(seen: Overview) -> list[RenderableType]:
    if not seen.queues:
        return [text("No jobs and no workers yet. Start a worker with `queueworker work APP`.")]
    parts: list[RenderableType] = [_queues(seen.queues), "", _capacity(seen.workers)]
    if seen.failures:
        rows: list[list[Cell]] = [
            [number(group.count, "red"), group.name, group.error_type or group.reason]
            for group in seen.failures[:_CAUSES]
        ]
        more = f"{counted(len(seen.failures) - _CAUSES, 'more cause')}. " if len(seen.failures) > _CAUSES else ""
        parts += ["", table(["failed", "job", "cause"], rows, right=["failed"], cut=["job", "cause"])]
        parts += ["", text(f"{more}See them with `queueworker jobs list --state failed`.", "dim")]
    return parts


def _queues(queues: Sequence[QueueInfo]) -> Table:
    def row(queue: QueueInfo) -> list[Cell]:
        unserved = text("none", "red") if queue.waiting and not queue.paused else number(0)
        return [
            Text.assemble(text(queue.name, "bold"), text(" paused" if queue.paused else "", "yellow")),
            number(queue.waiting, about=queue.is_estimate(queue.waiting)),
            format_age(queue.oldest_wait) if queue.waiting else text("-", "dim"),
            number(queue.running, "cyan"),
            number(queue.scheduled, about=queue.is_estimate(queue.scheduled)),
            number(queue.failed, "red", about=queue.is_estimate(queue.failed)),
            number(queue.workers) if queue.workers else unserved,
        ]

    figures = ["waiting", "oldest", "running", "scheduled", "failed", "workers"]
    return table(["queue", *figures], map(row, queues), right=figures, cut=["queue"])


def _capacity(workers: Sequence[WorkerInfo]) -> Text:
    live = [worker for worker in workers if worker.alive]
    processes = sum(worker.concurrency for worker in live)
    line = text(f"{counted(len(live), 'worker')}, with a concurrency of {processes:,} in all.")
    line = line if live else text("No worker is running.", "yellow")
    if lost := len(workers) - len(live):
        line.append(f" Jobs of {counted(lost, 'lost worker')} are waiting for rescue.", "red")
    return line


def workers(found: Sequence[WorkerInfo]) -> Table:
    def row(worker: WorkerInfo) -> list[Cell]:
        state = text("restarting", "yellow") if worker.restarting else text("alive", "green")
        longest = max(worker.jobs, key=lambda job: job.seconds, default=None)
        return [
            text(worker.name, "bold"),
            worker.pool or text("-", "dim"),
            state if worker.alive else text(f"lost {format_age(worker.silent_for)}", "red"),
            ",".join(worker.queues),
            format_age((datetime.now(UTC) - worker.started_at).total_seconds()),
            memory(worker.memory_used, worker.memory_limit),
            number(worker.running, "cyan"),
            f"{longest.id} {format_age(longest.seconds)} {longest.name}" if longest else "",
        ]

    headers = ["name", "pool", "state", "queues", "up", "memory", "jobs", "longest"]
    return table(headers, map(row, found), right=["up", "memory", "jobs"], cut=["queues", "longest"])


def schedules(found: Sequence[ScheduleInfo]) -> Table:
    def row(schedule: ScheduleInfo) -> list[Cell]:
        overdue = (datetime.now(UTC) - schedule.next_run_at).total_seconds() > 60
        due = relative(schedule.next_run_at)
        return [
            text(schedule.name, "bold"),
            text("(in code)", "dim") if schedule.in_code else text(schedule.job_name),
            schedule.queue if schedule.has_worker else text(f"{schedule.queue} (no worker)", "yellow"),
            schedule.timing,
            relative(schedule.last_run_at) if schedule.last_run_at else text("never", "dim"),
            text(f"overdue, {due}", "red") if overdue else due,
        ]

    return table(["name", "job", "queue", "when", "last", "next"], map(row, found), cut=["name", "job"])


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
