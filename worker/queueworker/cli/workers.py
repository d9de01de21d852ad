"""`queueworker workers`"""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from queueworker.cli.base import confirm, connect, dsn_option, json_option, yes_option
from queueworker.cli.parameters import DURATION
from queueworker.cli.text import print_json
from queueworker.errors import DatabaseUnavailable, NotFound, QueueWorkerError
from queueworker.storage.connections.sources import Dsn
from queueworker.units import counted

if TYPE_CHECKING:
    from queueworker.control.fleet import Fleet
    from queueworker.storage.people.fleet import WorkerInfo


@click.group()
def workers() -> None:
    """List and restart workers."""


@workers.command("list")
@json_option
@dsn_option
def list_workers(as_json: bool, dsn: Dsn | None) -> None:
    """List workers, with their memory and jobs."""
    from queueworker.cli import display, fleet_views

    found = connect(dsn).fleet.workers()
    if as_json:
        print_json(found)
    elif found:
        display.show(fleet_views.workers(found))
    if not as_json and not any(worker.alive for worker in found):
        display.hint("No worker is running. Start one with `queueworker work APP`.")


@workers.command()
@click.argument("names", metavar="[WORKER|POOL]...", nargs=-1)
@click.option("--wait", type=DURATION, help="Wait this long for them to be back.")
@yes_option
@json_option
@dsn_option
def restart(names: tuple[str, ...], wait: float | None, yes: bool, as_json: bool, dsn: Dsn | None) -> None:
    """Have workers finish their jobs and load the app anew.

    Jobs that outlast a worker's --shutdown-timeout are interrupted.
    Each keeps its process id, so its container does not restart. Without names it restarts all, and asks first.
    """
    from queueworker.cli import display
    from queueworker.control.notices import restart_terms

    fleet = connect(dsn).fleet
    if not (chosen := fleet.live_workers(names)):
        raise NotFound("no worker is running, so there is none to restart; start one with `queueworker work APP`")
    if not names and not yes:
        display.hint(restart_terms(chosen))
        confirm(f"restart {counted(len(chosen), 'worker')}")
    asked = fleet.restart_workers([worker.id for worker in chosen])
    if as_json:
        print_json({"restarting": [worker.name for worker in asked]})
    else:
        click.echo(f"Asked {counted(len(asked), 'worker')} to restart. {restart_terms(asked)}")
    if wait is not None:
        with display.busy("Waiting for them to be back"):
            _wait_until_back(fleet, asked, wait)
        if not as_json:
            click.echo("All are back.")


def _wait_until_back(fleet: Fleet, asked: list[WorkerInfo], seconds: float) -> None:
    deadline, late = time.monotonic() + seconds, asked
    while True:
        with suppress(DatabaseUnavailable):  # a short outage does not end the wait
            late = fleet.not_yet_restarted(asked)
        if not late:
            return
        if time.monotonic() > deadline:
            raise QueueWorkerError(
                f"not back after {seconds:g} s: {', '.join(worker.name for worker in late)}; "
                "`queueworker workers list` shows those still running a job, and the others' logs say why"
            )
        time.sleep(0.25)
