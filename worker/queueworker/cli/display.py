"""Tables and progress for people. Commands import this when they run, since rich is slow to load."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import click
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from queueworker.cli.text import printable
from queueworker.control.formats import relative
from queueworker.units import format_size

Cell = str | Text

STATE_STYLES = {"succeeded": "green", "failed": "red", "running": "cyan", "scheduled": "blue", "cancelled": "yellow"}
_UNLIMITED = 10_000


def console(*, stderr: bool = False) -> Console:
    """In a pipe no line is cut or wrapped, so that grep sees all of it."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNLIMITED
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def text(value: str, style: str = "") -> Text:
    return Text(printable(value), style)


def show(*parts: RenderableType) -> None:
    output = console()
    with output.capture() as captured:
        for part in parts:
            # The terminal wraps plain lines itself, so that a command or a traceback can be copied whole.
            output.print(part, soft_wrap=isinstance(part, Text))
    click.echo("\n".join(line.rstrip(" ") for line in captured.get().splitlines()), color=True)


def hint(message: str) -> None:
    """Print a dim remark on standard error, where a pipe does not see it."""
    console(stderr=True).print(text(message, "dim"), soft_wrap=True)


def table(
    headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, right: Collection[str] = (), cut: Collection[str] = ()
) -> Table:
    """Each row is one line. On a narrow terminal, the columns named in `cut` are shortened."""
    result = Table(box=None, pad_edge=False, header_style="dim")
    for header in headers:
        result.add_column(header.upper(), justify="right" if header in right else "left", no_wrap=header not in cut)
    for row in rows:
        cells = [text(cell) if isinstance(cell, str) else cell for cell in row]
        for cell in cells:
            cell.no_wrap = True
        result.add_row(*cells)
    return result


def number(count: int, style: str = "", *, about: bool = False) -> Text:
    return text(f"{'~' if about else ''}{count:,}", style if count else "dim")


def moment(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S %Z} ({relative(at)})"


def memory(used: int | None, limit: int | None) -> str:
    return "" if used is None else format_size(used) + (f" of {format_size(limit)}" if limit else "")


@contextmanager
def busy(message: str) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    with console(stderr=True).status(text(message, "dim")):
        yield


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields the function that advances the bar."""
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count)
