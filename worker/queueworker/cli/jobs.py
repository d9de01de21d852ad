"""`queueworker jobs`"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from queueworker.cli.base import Exit, confirm, connect, dsn_option, json_option, stacked, yes_option
from queueworker.cli.completion import queue_names, reasons, states
from queueworker.cli.parameters import AGE, DURATION, ID, TEXT
from queueworker.cli.text import print_json
from queueworker.errors import InvalidSetting, QueueWorkerError
from queueworker.storage.connections.sources import Dsn
from queueworker.units import counted

if TYPE_CHECKING:
    from queueworker.control import Changes, Control, Preview
    from queueworker.storage.people.commands import Action

_filters = stacked(
    click.option("--state", shell_complete=states, help="scheduled, ready, running, succeeded, failed or cancelled."),
    click.option("--queue", type=TEXT, shell_complete=queue_names, help="In this queue."),
    click.option("--name", type=TEXT, help="With this full name, such as shop.jobs.send_receipt."),
    click.option("--reason", shell_complete=reasons, help="Failed for this reason, such as oom_killed."),
    click.option("--error-type", type=TEXT, help="Failed with this exception, such as ValueError."),
    click.option("--batch", "batch_id", type=ID, help="Jobs of this batch, at any depth."),
    click.option("--older-than", type=AGE, help="Ended (if not, enqueued) longer ago than this, such as 30d."),
    click.option("--newer-than", type=AGE, help="Ended (if not, enqueued) within this time, such as 1h."),
    click.option("--search", type=TEXT, help="With these words in the name, cause, arguments or error."),
)


@click.group()
def jobs() -> None:
    """Find and inspect jobs, and retry, cancel, delete or run them now."""


@jobs.command("list")
@_filters
@click.option("--limit", "-n", type=click.IntRange(1, 100_000), default=20, show_default=True, help="How many to show.")
@click.option("--before", type=ID, help="Only jobs with a lower id, for the next page.")
@click.option("--timeout", type=DURATION, default="2s", show_default=True, help="Stop looking after this long.")
@json_option
@dsn_option
def list_jobs(limit: int, as_json: bool, dsn: Dsn | None, **options: Any) -> None:
    """List jobs, newest first."""
    from queueworker.cli import display, job_views
    from queueworker.control.notices import SEARCH_SCOPE

    control = connect(dsn)
    with display.busy("Searching"):
        page = control.page(limit=limit, **options)
        reasons = control.explain_all(job.id for job in page.jobs if not job.finished_at)
    if as_json:
        print_json(job_views.listing_as_json(page.jobs, reasons))
    elif page.jobs:
        display.show(job_views.listing(page.jobs, reasons))
    elif not page.before:
        display.hint("No job matches.")
        if options["name"] and "." not in options["name"]:
            display.hint("--name takes a full name, such as shop.jobs.send_receipt; --search takes a part of one.")
    if options["search"] and not as_json:
        display.hint(SEARCH_SCOPE)
    if page.before and len(page.jobs) < limit:
        raise QueueWorkerError(
            f"the list is incomplete: time ran out at job {page.before}, and older ones may match; "
            f"go on with --before {page.before}, narrow it with --state, or raise --timeout"
        )
    if page.before and not as_json:
        total = control.tally(**{name: value for name, value in options.items() if name not in ("before", "timeout")})
        shown = f"{limit:,}" if options["before"] else f"the newest {limit:,}"
        display.hint(f"These are {shown} of {total}; --limit shows more, and --before {page.before} goes on.")


@jobs.command()
@click.argument("job_id", metavar="ID", type=ID)
@click.option("--full", is_flag=True, help="Show long arguments whole, and the traceback of every run.")
@json_option
@dsn_option
def show(job_id: int, full: bool, as_json: bool, dsn: Dsn | None) -> None:
    """Show why a job waits, and its pipeline, arguments, runs and error."""
    from queueworker.cli import display, job_views

    control = connect(dsn)
    job, why = control.get(job_id), control.explain(job_id)
    if as_json:
        print_json(job_views.as_json(job, why))
        return
    display.show(*job_views.page(job, why, control.pipeline(job_id), full=full))
    if job.state == "failed":
        click.echo(err=True)
        display.hint(f"Run it again with `queueworker jobs retry {job.id}`.")


def _add_change(action: Action, help: str) -> None:
    @jobs.command(
        action.replace("_", "-"),
        help=f"{help}\n\nGive ids or filters. With filters, it counts the jobs and asks first.",
    )
    @click.argument("ids", metavar="[ID]...", type=ID, nargs=-1)
    @_filters
    @click.option("--dry-run", is_flag=True, help="Only count the jobs that the filters select.")
    @yes_option
    @json_option
    @dsn_option
    def change(ids: tuple[int, ...], dry_run: bool, yes: bool, as_json: bool, dsn: Dsn | None, **filter: Any) -> None:
        from queueworker.control.changes import verb

        if not ids and all(value is None for value in filter.values()):
            raise InvalidSetting(f"say which jobs to {verb(action)}, by id or with a filter such as --queue or --state")
        if ids and dry_run:
            raise InvalidSetting("--dry-run counts what filters select; leave out the ids, or use `jobs show`")
        control = connect(dsn)
        preview = None if ids else _preview(control, action, filter)
        chosen = preview.ids if preview else ids
        others = control.consequences(action, preview.in_pipelines if preview else ids)
        if dry_run and as_json:
            print_json({"count": len(chosen)} | ({"others": others} if others.summary else {}))
        elif dry_run:
            click.echo(f"This would {_describe(action, len(chosen), filter)}. {others.summary}".strip())
        else:
            if others.summary:
                click.echo(others.summary, err=True)
            if chosen and not ids and not yes:
                confirm(_describe(action, len(chosen), filter))
            _report(control, action, _apply(control, action, chosen, filter), as_json)


def _preview(control: Control, action: Action, filter: dict[str, Any]) -> Preview:
    from queueworker.cli import display

    with display.busy("Counting"):
        return control.preview(action, **filter)


def _describe(action: Action, count: int, filter: dict[str, Any]) -> str:
    from queueworker.control.changes import APPLIES_TO, verb

    if state := filter["state"] or ("failed" if filter["reason"] or filter["error_type"] else None):
        return f"{verb(action)} {counted(count, f'{state} job')}"
    return f"{verb(action)} {counted(count, 'job')} (looking among {', '.join(APPLIES_TO[action])} jobs)"


def _apply(control: Control, action: Action, ids: Sequence[int], filter: dict[str, Any]) -> Changes:
    from queueworker.cli import display
    from queueworker.control.changes import verb

    done = 0
    try:
        with display.progress(verb(action).capitalize(), len(ids)) as advance:

            def on_progress(count: int) -> None:
                nonlocal done
                done += count
                advance(count)

            return control.apply(action, ids, on_progress=on_progress, **filter)
    except BaseException:
        if done:
            display.hint(f"Stopped after about {counted(done, 'job')}, which stay changed. Run it again for the rest.")
        raise


def _report(control: Control, action: Action, changes: Changes, as_json: bool) -> None:
    from queueworker.control.changes import NO_SUCH_JOB
    from queueworker.control.notices import applies_to, skipped_jobs

    if as_json:
        print_json(changes)
    else:
        if changes.changed:
            click.echo(control.describe(action, changes))
        elif not changes.skipped:
            click.echo(f"No job matches all the filters; {applies_to(action)}.")
        for sentence in skipped_jobs(action, changes):
            click.echo(sentence, err=True)
    if changes.skipped:
        none_exists = not changes.changed and set(changes.skipped.values()) == {NO_SUCH_JOB}
        sys.exit(Exit.NOT_FOUND if none_exists else Exit.NOT_DONE)


_add_change("retry", "Run failed or cancelled jobs again, with all their tries.")
_add_change("cancel", "Cancel unfinished jobs, and stop those that are running.")
_add_change("run_now", "Make scheduled jobs due now, even those that wait for other jobs.")
_add_change("delete", "Remove jobs that are not running, with their history.")
