"""What the commands share: exit codes, options, their connection, and asking before a bulk change."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import closing
from enum import IntEnum
from functools import reduce
from typing import TYPE_CHECKING, Any

import click

from queueworker import errors
from queueworker.cli.celery_flags import AnswersCelerysFlags
from queueworker.cli.text import printable
from queueworker.storage.connections.sources import Dsn, DsnFile

if TYPE_CHECKING:
    from queueworker.control import Control

Decorator = Callable[[Any], Any]


class Exit(IntEnum):
    NOT_DONE = 1
    BAD_INPUT = 2
    NOT_FOUND = 3
    DATABASE = 4


_CODES: list[tuple[type[Exception], Exit]] = [
    (errors.InvalidSetting, Exit.BAD_INPUT),
    (errors.InvalidArguments, Exit.BAD_INPUT),
    (errors.NotFound, Exit.NOT_FOUND),
    (errors.DatabaseError, Exit.DATABASE),
    (errors.SchemaError, Exit.DATABASE),
]


class Root(AnswersCelerysFlags, click.Group):
    """Turns a QueueWorkerError from any command into a message and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except errors.QueueWorkerError as error:
            click.echo(f"Error: {printable(str(error), lines=True)}", err=True)
            ctx.exit(next((code for kind, code in _CODES if isinstance(error, kind)), Exit.NOT_DONE))


def stacked(*options: Decorator) -> Decorator:
    """Several options as one decorator."""
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


def _note_dsn_file(ctx: click.Context, _: click.Parameter, path: str | None) -> None:
    ctx.meta["dsn_file"] = None if path is None else DsnFile.at(path)


def _dsn_or_file(ctx: click.Context, _: click.Parameter, dsn: str | None) -> Dsn | None:
    """Merges --dsn and --dsn-file into the one parameter `dsn`."""
    file: DsnFile | None = ctx.meta.get("dsn_file")
    if file and dsn and ctx.get_parameter_source("dsn") == click.ParameterSource.COMMANDLINE:
        raise click.UsageError("give --dsn or --dsn-file, not both")
    # For $QUEUEWORKER_DSN return None. `resolve_dsn` then reads it again, and adds parts such as the password.
    return file or (None if ctx.get_parameter_source("dsn") == click.ParameterSource.ENVIRONMENT else dsn)


_dsn_file_option = click.option(
    "--dsn-file",
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=_note_dsn_file,
    help="Read the DSN from this file at each connect.  [env var: QUEUEWORKER_DSN_FILE]",
)
dsn_option = stacked(
    click.option("--dsn", envvar="QUEUEWORKER_DSN", show_envvar=True, callback=_dsn_or_file, help="The database."),
    _dsn_file_option,
)
app_dsn_option = stacked(
    click.option("--dsn", callback=_dsn_or_file, help="The database.  [default: the app's, else $QUEUEWORKER_DSN]"),
    _dsn_file_option,
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


def connect(dsn: Dsn | None) -> Control:
    """A Control that is closed when the command ends."""
    from queueworker.control import Control

    return click.get_current_context().with_resource(closing(Control.connect(dsn)))


def confirm(change: str) -> None:
    """Return only if the user agrees to a change such as "delete 12 jobs"."""
    if not (sys.stdin and sys.stdin.isatty()):
        raise errors.InvalidSetting(f"this would {change}, and there is no terminal to ask on; add --yes to go ahead")
    click.confirm(f"{change[0].upper()}{change[1:]}?", abort=True, err=True)
