"""`queueworker completion`, and the values that the shell can complete."""

from collections.abc import Callable, Iterable
from contextlib import closing

import click

from queueworker.errors import QueueWorkerError

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _completer(candidates: Callable[[click.Context], Iterable[str]]) -> Completer:
    return lambda ctx, _, typed: [candidate for candidate in candidates(ctx) if candidate.startswith(typed)]


@_completer
def queue_names(ctx: click.Context) -> Iterable[str]:
    from queueworker.control import Control

    try:
        with closing(Control.connect(ctx.params.get("dsn"))) as control:
            return control.fleet.queue_names()
    except QueueWorkerError:
        return []  # a message would land in the middle of the line that is being typed


@_completer
def states(_: click.Context) -> Iterable[str]:
    from queueworker.control.filters import STATES

    return STATES


@_completer
def reasons(_: click.Context) -> Iterable[str]:
    from queueworker.control.filters import FAILURE_REASONS

    return FAILURE_REASONS


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script for tab completion.

    \b
    bash, zsh:  eval "$(queueworker completion bash)"
    fish:       queueworker completion fish | source
    """
    from click.shell_completion import shell_complete

    ctx.exit(shell_complete(ctx.find_root().command, {}, "queueworker", "_QUEUEWORKER_COMPLETE", f"{shell}_source"))
