"""`queueworker dashboard`"""

import os
from pathlib import Path

import click

from queueworker.cli.base import connect, dsn_option
from queueworker.errors import InvalidSetting
from queueworker.storage.connections.sources import Dsn


@click.command()
@dsn_option
@click.option(
    "--embedded",
    type=click.Path(file_okay=False, path_type=Path),
    help="Instead, start the embedded database that `queueworker dev` or the demo left in this folder.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8321, show_default=True, help="0 takes any free port.")
@click.option("--read-only", is_flag=True, help="Show everything and change nothing.")
@click.option(
    "--allowed-host", multiple=True, metavar="NAME", help="A name to answer to besides localhost. May be repeated."
)
def dashboard(
    dsn: Dsn | None, embedded: Path | None, host: str, port: int, read_only: bool, allowed_host: tuple[str, ...]
) -> None:
    """Serve the web dashboard.

    If QUEUEWORKER_DASHBOARD_PASSWORD is set, users sign in with it. Without it the dashboard serves only this
    machine.
    """
    from queueworker.dashboard.server import serve
    from queueworker.embedded import EmbeddedPostgres

    if embedded:
        postgres = EmbeddedPostgres(embedded)
        if not postgres.data_dir.exists():
            raise InvalidSetting(f"there is no embedded database in {embedded}; `queueworker dev` makes one")
        dsn = click.get_current_context().with_resource(postgres).dsn
    serve(
        connect(dsn),
        host=host,
        port=port,
        # Not a flag, which other users could read in the list of processes. A Secret often ends in a newline.
        password=os.environ.get("QUEUEWORKER_DASHBOARD_PASSWORD", "").strip() or None,
        read_only=read_only,
        allowed_hosts=allowed_host,
        announce=lambda url: click.echo(f"The dashboard is at {url} (Ctrl-C stops it)"),
    )
