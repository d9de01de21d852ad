"""`queueworker migrate`"""

from contextlib import closing

import click

from queueworker.cli.base import dsn_option
from queueworker.storage.connections.sources import Dsn


@click.command()
@dsn_option
@click.option("--sql", is_flag=True, help="Print a script for psql instead. It is safe to apply more than once.")
def migrate(dsn: Dsn | None, sql: bool) -> None:
    """Create or upgrade the queueworker schema."""
    from queueworker.storage.connections.database import Database
    from queueworker.storage.connections.dsn import resolve_dsn
    from queueworker.storage.schema import migrate as migrations
    from queueworker.storage.schema import steps

    if sql:
        click.echo(steps.script())
        return
    with closing(Database(resolve_dsn(dsn), deadline=None)) as database:
        before = migrations.migrate(database, lambda news: click.echo(news, err=True))
    if before < migrations.VERSION:
        click.echo(f"Migrated the database at {database.address} to schema version {migrations.VERSION}.")
    else:
        click.echo(f"The database at {database.address} is up to date, at schema version {before}.")
