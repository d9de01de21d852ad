"""`queueworker dev`"""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from queueworker.cli.celery_flags import AnswersCelerysFlags
from queueworker.cli.work import worker_options

DIRECTORY = Path(".queueworker")


@click.command(cls=AnswersCelerysFlags)
@worker_options
def dev(**options: Any) -> None:
    """Run the jobs of APP on an embedded database, and load the code anew when a Python file is saved.

    The data is kept in ./.queueworker; delete that folder to start afresh.
    """
    from queueworker.cli.reloading import Reloader
    from queueworker.embedded import EmbeddedPostgres
    from queueworker.storage.connections.database import Database
    from queueworker.storage.schema.migrate import migrate

    with EmbeddedPostgres(DIRECTORY) as postgres:
        (DIRECTORY / ".gitignore").write_text("*\n")
        if options["migrate"]:
            # Before the DSN is shown, so that whoever reads it can enqueue at once.
            with closing(Database(postgres.dsn, deadline=None)) as database:
                migrate(database)
        # Override the variable, so that the app's own code cannot reach a real database that the shell has exported.
        os.environ["QUEUEWORKER_DSN"] = postgres.dsn
        click.echo(f"The database is in {DIRECTORY.absolute()}. To enqueue from another terminal:\n")
        click.echo(f"    export QUEUEWORKER_DSN={postgres.dsn}\n")
        code = Reloader(options, DIRECTORY.absolute()).run()
    click.get_current_context().exit(code)
