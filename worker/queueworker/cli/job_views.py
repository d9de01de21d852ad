"""How jobs look in a terminal, and as JSON."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from queueworker.cli import pipeline_views
from queueworker.cli.display import STATE_STYLES, Cell, memory, moment, table, text
from queueworker.cli.text import printable
from queueworker.control import Explanation, JobInfo, JobSummary
from queueworker.control.formats import format_age, indented, relative
from queueworker.control.pipelines import Chain
from queueworker.units import format_duration

_SHOWN_CHARS = 2000
_SHOWN_CHECKPOINTS = 20


def as_json(job: JobInfo, why: Explanation) -> dict[str, object]:
    """Arguments and result are passed through as stored, so that no number loses a digit."""
    fields = msgspec.structs.asdict(job)
    del fields["args_preview"]
    stored = {name: msgspec.Raw(fields.pop(f"{name}_json") or "null") for name in ("args", "result")}
    saved = [{"step": it.step, "saved_at": it.saved_at, "value": msgspec.Raw(it.value_json)} for it in job.checkpoints]
    return fields | stored | {"checkpoints": saved, "explanation": why}


def listing_as_json(jobs: Sequence[JobSummary], reasons: Mapping[int, Explanation]) -> list[dict[str, object]]:
    return [msgspec.structs.asdict(job) | {"explanation": reasons.get(job.id)} for job in jobs]


def listing(jobs: Sequence[JobSummary], reasons: Mapping[int, Explanation]) -> Table:
    def row(job: JobSummary) -> list[Cell]:
        when = job.run_at if job.state == "scheduled" and not job.held_for else job.created_at
        return [
            str(job.id),
            text(_state(job), STATE_STYLES.get(job.state, "")),
            job.queue,
            job.name,
            relative(job.finished_at or job.started_at or when),
            Text.assemble(text(f"{reasons[job.id].brief}: " if job.id in reasons else "", "yellow"), _detail(job)),
        ]

    return table(["id", "state", "queue", "job", "when", "detail"], map(row, jobs), right=["id"], cut=["job", "detail"])


def _state(job: JobSummary) -> str:
    return f"{job.state}, cancelling" if job.cancelling else job.state


def _detail(job: JobSummary) -> Text:
    if job.state == "running" and job.progress is not None:
        return text(_progress(job))
    if job.error_summary and (job.error_is_fault or job.state == "cancelled"):
        reason = "" if job.failure_reason in (None, "exception") else f"{job.failure_reason}: "
        return text(reason + job.error_summary)
    return text(job.subject, "dim")


def _progress(job: JobSummary) -> str:
    return "" if job.progress is None else f"{job.progress:.0%} {job.progress_note or ''}"


def page(job: JobInfo, why: Explanation, pipeline: Chain | None, *, full: bool) -> Iterator[RenderableType]:
    """The error comes last, so that it stays on screen when the output is long."""
    state = f"{job.state}: {job.failure_reason}" if job.failure_reason else _state(job)
    yield Text("  ").join([text(f"Job {job.id}", "bold"), text(job.name), text(state, STATE_STYLES.get(job.state, ""))])
    if why.reason or job.cancelling:
        yield text(why.summary, "yellow")
    yield ""
    yield _facts(job)
    if pipeline:
        yield from _section("Pipeline", pipeline_views.tree(pipeline, job.id))
    yield from _section("Arguments", _json(job.args_json, full))
    if job.meta:
        yield from _section("Meta", _json(msgspec.json.encode(job.meta).decode(), full))
    if job.result_json not in (None, "null"):
        yield from _section("Result", _json(job.result_json or "", full))
    if job.checkpoints:
        shown = job.checkpoints if full else job.checkpoints[-_SHOWN_CHECKPOINTS:]
        saved = [[relative(it.saved_at), it.step or "(saved value)", it.value_json[:200]] for it in shown]
        title = "Checkpoints" + _last(len(shown), len(job.checkpoints))
        yield from _section(title, table(["saved", "step", "value"], saved, cut=["step", "value"]))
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
        yield from _section("Runs that did not succeed" + _last(len(job.runs), len(job.runs) + job.earlier_runs), runs)
    for run in job.runs if full else ():
        if run.error and run.error != job.error:
            yield from _section(f"Error of {moment(run.finished_at)}", _lines(run.error))
    if job.error:
        yield from _section("Error" if job.error_is_fault else "Note", _lines(job.error))


def _last(shown: int, total: int) -> str:
    return f" (the last {shown:,} of {total:,})" if shown < total else ""


def _facts(job: JobInfo) -> Table:
    took = job.started_at and job.finished_at and format_age((job.finished_at - job.started_at).total_seconds())
    facts = {
        "Queue": job.queue,
        "Priority": job.priority,
        "Runs": job.run_count,
        "Tries used": job.attempts,
        "Enqueued": moment(job.created_at),
        "Due": job.state == "scheduled" and not job.held_for and moment(job.run_at),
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
