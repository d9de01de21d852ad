"""Keeps a worker running on the code as it was last saved. The worker is a child, so the database outlives it."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import cache_from_source, find_spec
from pathlib import Path
from typing import Any

import click

from queueworker.cli import dev_worker
from queueworker.cli.text import printable
from queueworker.errors import QueueWorkerError


class Reloader:
    def __init__(self, options: dict[str, Any], data: Path) -> None:
        self._options = options
        self._data = data
        self._worker: subprocess.Popen[bytes] | None = None
        self._stopping = False

    def run(self) -> int:
        """Run workers until a signal comes, and return the exit code.

        If the first worker fails, so does the command. If one fails after a reload, wait for the next save.
        """
        saves = _saves(_folders(self._options["app"]), self._data)
        try:
            next(saves)  # starts the watch, before the worker reads any file
        except OSError as error:
            raise QueueWorkerError(
                f"cannot watch {Path.cwd()} for changes: {error}; "
                "raise the system's inotify limits, or set WATCHFILES_FORCE_POLLING=true"
            ) from None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        self._start()
        reloaded = outdated = False
        while self._worker or not self._stopping:
            if (saved := next(saves)) and not self._stopping:
                self._on_save(saved, outdated)
                outdated = True
            if self._worker:
                if (code := self._worker.poll()) is None:
                    continue
                self._worker = None
                outdated = outdated or code == dev_worker.RESTART
                if self._stopping or not (outdated or (code and reloaded)):
                    return _exit_code(code)
                if not outdated:
                    click.echo("Waiting for a fix; the database stays up.", err=True)
            if outdated and not self._stopping:
                self._start()
                reloaded, outdated = True, False
        return 0

    def _start(self) -> None:
        environment = {**os.environ, dev_worker.ORDERS: json.dumps([os.getpid(), self._options])}
        self._worker = subprocess.Popen([sys.executable, "-P", "-m", dev_worker.__name__], env=environment)
        if self._stopping:  # the signal came while there was no worker to pass it to
            self._worker.terminate()

    def _on_save(self, saved: list[Path], already_told: bool) -> None:
        click.echo(f"{printable(os.path.relpath(saved[0]))} has changed; reloading.", err=True)
        for path in saved:
            # Python trusts compiled code if the source has the same size and is from the same second.
            with suppress(OSError):
                Path(cache_from_source(str(path))).unlink()
        if self._worker and not already_told:
            self._worker.terminate()

    def _on_signal(self, number: int, _: object) -> None:
        self._stopping = True
        if self._worker:
            self._worker.send_signal(number)  # Ctrl-C also reaches the worker directly; it counts the two as one


def _exit_code(code: int) -> int:
    if code in (dev_worker.RESTART, -signal.SIGINT, -signal.SIGTERM):
        return 0
    return code if code >= 0 else 128 - code


def _folders(app: str) -> list[Path]:
    """This folder, and the app's package if that is somewhere else."""
    here, package = Path.cwd(), app.strip().partition(":")[0].replace("/", ".").partition(".")[0]
    is_here = (here / package).exists() or (here / f"{package}.py").exists()
    spec = find_spec(package) if package.isidentifier() and not is_here else None
    places = (spec.submodule_search_locations or [str(Path(spec.origin or "").parent)]) if spec else []
    return [here, *(place for place in map(Path, places) if not place.absolute().is_relative_to(here))]


def _saves(folders: list[Path], data: Path) -> Iterator[list[Path]]:
    """The source files that have changed, or an empty list, several times a second."""
    try:
        from watchfiles import watch
    except ImportError:
        raise QueueWorkerError("`queueworker dev` needs watchfiles; install the `embedded` extra") from None

    # Filtered here, because watchfiles yields nothing for as long as its own filter keeps dropping changes.
    for changes in watch(
        *folders, watch_filter=None, debounce=300, rust_timeout=50, yield_on_timeout=True, ignore_permission_denied=True
    ):
        yield sorted({path for _, name in changes if _is_source(path := Path(name), folders, data)})


def _is_source(path: Path, folders: list[Path], data: Path) -> bool:
    # Editors keep locks and drafts under names such as .#jobs.py.
    if path.suffix != ".py" or path.name.startswith(".") or path.is_relative_to(data):
        return False
    inside = (parent for parent in path.parents if not any(folder.is_relative_to(parent) for folder in folders))
    return not any(map(_holds_no_source, inside))


def _holds_no_source(folder: Path) -> bool:
    """Also goes by name, because a virtual environment that is being deleted may have lost its pyvenv.cfg already."""
    by_name = folder.name.startswith(".") or folder.name in ("site-packages", "node_modules")
    return by_name or any(os.path.lexists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
