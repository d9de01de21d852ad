"""How jobs look in a terminal, and as JSON."""

from collections.abc import Iterator, Sequence

import msgspec
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from queueworker.cli.display import STATE_STYLES, Cell, memory, moment, table, text
from queueworker.cli.text import printable
from queueworker.control import JobInfo, JobSummary
from queueworker.control.formats import format_age, indented, relative
from queueworker.units import format_duration

_SHOWN_CHARS = 2000


def as_json(job: JobInfo) -> dict[str, object]:
    """Arguments and result are passed through as stored, so that no number loses a digit."""
    fields = msgspec.structs.asdict(job)
    del fields["args_preview"]
    stored = {name: msgspec.Raw(fields.pop(f"{name}_json") or "null") for name in ("args", "result")}
    saved = [{"step": it.step, "saved_at": it.saved_at, "value": msgspec.Raw(it.value_json)} for it in job.checkpoints]
    return fields | stored | {"checkpoints": saved}


def listing(jobs: Sequence[JobSummary]) -> Table:
    def row(job: JobSummary) -> list[Cell]:
        when = job.run_at if job.state == "scheduled" and not job.held_for else job.created_at
        return [
            str(job.id),
            text(job.state, STATE_STYLES.get(job.state, "")),
            job.queue,
            job.name,
            relative(job.finished_at or job.started_at or when),
            _detail(job),
        ]

    return table(["id", "state", "queue", "job", "when", "detail"], map(row, jobs), right=["id"], cut=["job", "detail"])


def _detail(job: JobSummary) -> Cell:
    if job.state == "running" and job.progress is not None:
        return _progress(job)
    if job.error_summary and job.state != "succeeded":
        reason = "" if job.failure_reason in (None, "exception") else f"{job.failure_reason}: "
        return reason + job.error_summary
    return text(job.args_preview, "dim")


def _progress(job: JobSummary) -> str:
    return "" if job.progress is None else f"{job.progress:.0%} {job.progress_note or ''}"


def page(job: JobInfo, *, full: bool) -> Iterator[RenderableType]:
    """The error comes last, where the eye is when the output has scrolled by."""
    state = f"{job.state}: {job.failure_reason}" if job.failure_reason else job.state
    yield Text("  ").join([text(f"Job {job.id}", "bold"), text(job.name), text(state, STATE_STYLES.get(job.state, ""))])
    yield ""
    yield _facts(job)
    yield from _section("Arguments", _json(job.args_json, full))
    if job.meta:
        yield from _section("Meta", _json(msgspec.json.encode(job.meta).decode(), full))
    if job.result_json not in (None, "null"):
        yield from _section("Result", _json(job.result_json or "", full))
    if job.runs:
        rows = [
            [
                relative(run.finished_at),
                run.outcome,
                format_age((run.finished_at - run.started_at).total_seconds()),
                memory(run.peak_memory, run.memory_limit),
                run.worker or "",
                (run.error or "").partition("\n")[0],
            ]
            for run in job.runs
        ]
        runs = table(["ended", "outcome", "took", "memory", "worker", "error"], rows, cut=["worker", "error"])
        yield from _section("Runs that did not succeed", runs)
    for run in job.runs if full else ():
        if run.error and run.error != job.error:
            yield from _section(f"Error of {moment(run.finished_at)}", _lines(run.error))
    if job.error:
        yield from _section("Error", _lines(job.error))


def _facts(job: JobInfo) -> Table:
    took = job.started_at and job.finished_at and format_age((job.finished_at - job.started_at).total_seconds())
    facts = {
        "Queue": job.queue,
        "Priority": job.priority,
        "Attempts": job.attempts,
        "Enqueued": moment(job.created_at),
        "Due": job.state == "scheduled" and not job.held_for and moment(job.run_at),
        "Held for": job.held_for,
        "Started": job.started_at and moment(job.started_at),
        "Finished": job.finished_at and moment(job.finished_at),
        "Took": took,
        "Progress": _progress(job),
        "Worker": job.worker,
        "Peak memory": memory(job.peak_memory, job.memory_limit),
        "Timeout": job.timeout and format_duration(job.timeout),
        "Tries": job.tries,
        "Expires": job.expires and f"{format_duration(job.expires)} after it was due",
        "Unique key": job.unique_key,
        "Batch": job.batch_id,
        "Next job": job.next_id,
    }
    grid = Table.grid(padding=(0, 2))
    for label, value in facts.items():
        if value:
            grid.add_row(text(label, "dim"), text(str(value)))
    return grid


def _section(title: str, body: RenderableType) -> list[RenderableType]:
    return ["", text(title, "bold"), body]


def _lines(value: str) -> Text:
    return Text(printable(value.rstrip(), lines=True))


def _json(stored: str, full: bool) -> Text:
    formatted = indented(stored)
    if full or len(formatted) <= _SHOWN_CHARS:
        return _lines(formatted)
    note = f"\n… cut from {len(stored):,} characters; --full or --json shows all"
    return _lines(formatted[:_SHOWN_CHARS]).append(note, "dim")
