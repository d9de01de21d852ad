"""`queueworker schedules`"""

import shlex

import click

from queueworker.cli.base import connect, dsn_option, json_option
from queueworker.cli.text import print_json
from queueworker.storage.connections.sources import Dsn


@click.command()
@click.option("--prefix", default="", help="Only those whose name starts with this.")
@click.option("--after", default="", metavar="NAME", help="Go on after this schedule.")
@click.option(
    "--limit", default=100, show_default=True, type=click.IntRange(min=1), help="How many that were set at run time."
)
@json_option
@dsn_option
def schedules(prefix: str, after: str, limit: int, as_json: bool, dsn: Dsn | None) -> None:
    """List schedules, with their last and next runs."""
    from queueworker.cli import display, fleet_views

    found = connect(dsn).fleet.schedules(prefix=prefix, after=after, limit=limit + 1)
    if has_more := sum(not schedule.in_code for schedule in found) > limit:
        found.pop()
    if as_json:
        print_json(found)
    elif found:
        display.show(fleet_views.schedules(found))
    elif prefix or after:
        display.hint("No schedule matches.")
    else:
        display.hint('No schedules. One appears when a worker starts with a job like @app.job(cron="0 3 * * *").')
    if has_more:
        click.echo(f"There are more. For the next page, add --after={shlex.quote(found[-1].name)}", err=True)
