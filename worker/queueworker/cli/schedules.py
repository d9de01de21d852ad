"""`queueworker schedules`"""

import shlex

import click

from queueworker.cli.base import connect, dsn_option, json_option
from queueworker.cli.text import print_json, printable
from queueworker.storage.connections.sources import Dsn


@click.group(invoke_without_command=True)
@click.option("--prefix", default="", help="Only schedules whose name starts with this.")
@click.option("--after", default="", metavar="NAME", help="Start after this name, for the next page.")
@click.option(
    "--limit",
    default=100,
    show_default=True,
    type=click.IntRange(min=1),
    help="Most schedules to show, besides those in code.",
)
@json_option
@dsn_option
@click.pass_context
def schedules(ctx: click.Context, prefix: str, after: str, limit: int, as_json: bool, dsn: Dsn | None) -> None:
    """List schedules, with their last and next runs, or run one now."""
    from queueworker.cli import display, fleet_views

    if ctx.invoked_subcommand:
        # In `schedules --dsn X run-now`, the --dsn would be ignored and the schedule run in the wrong database.
        sources = {ctx.get_parameter_source(str(option.name)) for option in schedules.params}
        if click.ParameterSource.COMMANDLINE in sources:
            raise click.UsageError(f"put the options after `{ctx.invoked_subcommand}`")
        return
    found, next_after = connect(dsn).fleet.schedule_page(prefix=prefix, after=after, limit=limit)
    if as_json:
        print_json(found)
    elif found:
        display.show(fleet_views.schedules(found))
    elif prefix or after:
        display.hint("No schedule matches.")
    else:
        display.hint('No schedules. One appears when a worker starts with a job like @app.job(cron="0 3 * * *").')
    if next_after:
        click.echo(f"There are more. For the next page, add --after={shlex.quote(next_after)}", err=True)


@schedules.command("run-now")
@click.argument("name")
@click.option("--in-code", is_flag=True, help="If two schedules have this name, run the one in code.")
@json_option
@dsn_option
def run_now(name: str, in_code: bool, as_json: bool, dsn: Dsn | None) -> None:
    """Enqueue a schedule's job now. Its next run stays as it is."""
    from queueworker.control.notices import ran_schedule

    job = connect(dsn).fleet.tick_by_hand(name, in_code=in_code or None)
    if as_json:
        print_json({"id": job.id})
    else:
        notice = ran_schedule(name, job.id, duplicate=job.duplicate)
        click.echo(f"{printable(notice.text)} Follow it with `queueworker jobs show {job.id}`.")
