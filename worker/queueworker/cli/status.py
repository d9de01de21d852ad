"""`queueworker status`"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from queueworker.cli.base import connect, dsn_option, json_option
from queueworker.cli.parameters import DURATION
from queueworker.cli.text import print_json
from queueworker.errors import AccessDenied, DatabaseUnavailable, InvalidSetting
from queueworker.storage.connections.sources import Dsn

if TYPE_CHECKING:
    from queueworker.cli.fleet_views import Overview
    from queueworker.control.fleet import Fleet

    Looks = Iterator[Overview | DatabaseUnavailable]


@click.command()
@click.option("--watch", "-w", is_flag=True, help="Keep it up to date until Ctrl-C. With --json, a line each time.")
@click.option("--interval", type=DURATION, default="2s", show_default=True, help="How often --watch refreshes.")
@json_option
@dsn_option
def status(watch: bool, interval: float, as_json: bool, dsn: Dsn | None) -> None:
    """Show queues, workers and what has been failing."""
    from queueworker.cli.fleet_views import Overview

    if interval < 0.1:
        raise InvalidSetting("--interval is too short; it is at least 100ms")
    fleet = connect(dsn).fleet
    if not watch:
        _print(Overview.of(fleet), as_json, one_line=False)
        return
    with suppress(KeyboardInterrupt):
        if sys.stdout.isatty() and not as_json:
            _watch_in_place(_looks(fleet, interval))
        else:
            _watch_as_log(_looks(fleet, interval), as_json)


def _looks(fleet: Fleet, interval: float) -> Looks:
    """Yields an overview or an outage, for ever. A wrong password raises, since waiting will not fix it."""
    from queueworker.cli.fleet_views import Overview

    while True:
        try:
            yield Overview.of(fleet)
        except AccessDenied:
            raise
        except DatabaseUnavailable as error:
            yield error
        time.sleep(interval)


def _print(seen: Overview, as_json: bool, *, one_line: bool) -> None:
    from queueworker.cli import display, fleet_views

    if as_json:
        print_json(seen, one_line=one_line)
    else:
        display.show(*fleet_views.overview(seen))


def _watch_as_log(looks: Looks, as_json: bool) -> None:
    from queueworker.cli import display

    for seen in looks:
        if isinstance(seen, DatabaseUnavailable):
            display.hint(f"Trying again: {seen}")
        else:
            _print(seen, as_json, one_line=True)
        if not as_json:
            click.echo()


def _watch_in_place(looks: Looks) -> None:
    from rich.console import Group, RenderableType
    from rich.live import Live

    from queueworker.cli import display, fleet_views

    figures: list[RenderableType] = []
    with Live(console=display.console(), auto_refresh=False, screen=True) as live:
        for seen in looks:
            if isinstance(seen, DatabaseUnavailable):
                heading = display.text(f"Out of date, and trying again: {seen}", "red")
            else:
                figures = fleet_views.overview(seen)
                heading = display.text(f"{time.strftime('%X')}  Ctrl-C to leave", "dim")
            live.update(Group(heading, "", *figures), refresh=True)
