"""The supervisor's end of the template."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from queueworker.errors import InvalidSetting, QueueWorkerError
from queueworker.runtime.children.exits import fork
from queueworker.runtime.children.template import Template
from queueworker.runtime.ipc.board import Board
from queueworker.runtime.ipc.channel import Channel
from queueworker.runtime.ipc.flight_recorder import FlightRecorder
from queueworker.runtime.ipc.template_messages import (
    FORK_REQUEST,
    Catalog,
    ImportFailed,
    Imports,
    Preloaded,
    Unforkable,
)
from queueworker.runtime.settings import Settings

_EXIT_PATIENCE = 5.0

log = logging.getLogger("queueworker")


class Forker:
    """Start it before any thread or connection exists: the template is a fork, and so shares our pages."""

    def __init__(self, settings: Settings, boards: Sequence[Board], flight_recorder: FlightRecorder) -> None:
        self._settings = settings
        self._boards = boards
        self._flight_recorder = flight_recorder
        self._start_template(None)

    def await_catalog(self) -> Catalog:
        """Wait for the app's import. If the app is unsafe to fork, start a second template with only its libraries."""
        app, first = self._settings.app, self._await(Catalog, Unforkable)
        if isinstance(first, Catalog):
            self._has_imported = True
            log.info("job processes are forked from one import of %s, and share all of it", app)
            return first
        catalog: Catalog = self._await(Catalog)
        self._has_imported = True
        self.stop()
        self._start_template(first.imports)
        left_out = self._await(Preloaded).left_out
        self._has_imported = True
        listed = ", ".join(left_out[:5]) + (f" and {len(left_out) - 5} more" if len(left_out) > 5 else "")
        log.warning(
            "importing %s %s, which is not safe to fork, so job processes share only its libraries, "
            "and each imports the app's own modules again%s",
            app,
            first.reason,
            f", as well as {listed}" if left_out else "",
        )
        return catalog

    def request(self, slot: int, descriptors: Sequence[int]) -> None:
        with suppress(ConnectionError):  # the supervisor learns of a dead template by reading
            socket.send_fds(self.channel.socket, [FORK_REQUEST.pack(slot)], descriptors)

    def stop(self) -> None:
        """End the template, and with it any job process that is left."""
        with suppress(OSError), self.channel.socket as connection:
            if self._has_imported:  # let it run the app's exit handlers; the socket closes when it has exited
                connection.shutdown(socket.SHUT_WR)
                connection.settimeout(_EXIT_PATIENCE)
                while connection.recv(65536):
                    pass
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)

    def _await(self, *kinds: type) -> Any:
        message = self.channel.receive()
        if isinstance(message, ImportFailed):
            raise InvalidSetting(message.message)
        if not isinstance(message, kinds):
            code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            hint = "; it may have run out of memory" if code == -signal.SIGKILL else ""
            raise QueueWorkerError(f"cannot import {self._settings.app}: the process {describe_exit(code)}{hint}")
        return message

    def _start_template(self, imports: Imports | None) -> None:
        ours, theirs = socket.socketpair()
        channel = Channel(theirs)  # held out here, so that it stays open until the template has exited

        def main() -> None:
            ours.close()
            Template(self._settings, channel, self._boards, self._flight_recorder).main(imports)

        sys.stdout.flush()
        self._has_imported = False
        self.pid = fork(main)
        theirs.close()
        self.channel = Channel(ours)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = next((number.name for number in signal.Signals if number == -code), "a signal")
    return f"was killed by {name} (signal {-code})"
