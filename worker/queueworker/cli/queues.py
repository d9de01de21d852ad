"""`queueworker queues`"""

import click

from queueworker.cli.base import connect, dsn_option, json_option
from queueworker.cli.completion import queue_names
from queueworker.cli.parameters import QUEUE
from queueworker.cli.text import print_json
from queueworker.errors import NotFound
from queueworker.storage.connections.sources import Dsn

_names = click.argument("names", metavar="QUEUE...", type=QUEUE, nargs=-1, required=True, shell_complete=queue_names)


@click.group()
def queues() -> None:
    """Pause and resume queues."""


@queues.command()
@_names
@click.option("--force", is_flag=True, help="Pause a queue even if no job or worker uses it yet.")
@json_option
@dsn_option
def pause(names: tuple[str, ...], force: bool, as_json: bool, dsn: Dsn | None) -> None:
    """Start no more jobs. Running ones finish, and enqueueing goes on."""
    from queueworker.control import notices

    control = connect(dsn)
    if not force:  # otherwise a mistyped name would be paused, and the real queue would keep running
        _check_known(names, control.fleet.queue_names(), "add --force to pause it all the same")
    for name in names:
        notice = notices.paused(name, control.pause(name))
        if not as_json:
            click.echo(f"{notice.text} Undo it with `queueworker queues resume {name}`.")
    if as_json:
        print_json({"paused": control.paused_queues()})


@queues.command()
@_names
@json_option
@dsn_option
def resume(names: tuple[str, ...], as_json: bool, dsn: Dsn | None) -> None:
    """Let workers take jobs from paused queues again."""
    from queueworker.control import notices

    control = connect(dsn)
    known = [*control.paused_queues(), *control.fleet.queue_names()]  # queue_names lists at most 1,000
    _check_known(names, known, "`queueworker status` shows those that are paused")
    for name in names:
        notice = notices.resumed(name, control.resume(name))
        if not as_json:
            click.echo(notice.text)
    if as_json:
        print_json({"paused": control.paused_queues()})


def _check_known(names: tuple[str, ...], known: list[str], advice: str) -> None:
    import difflib

    for name in names:
        if name not in known:
            guess = "".join(f" (did you mean {like}?)" for like in difflib.get_close_matches(name, known, n=1))
            raise NotFound(f"no job or worker uses a queue named {name}{guess}; {advice}")
