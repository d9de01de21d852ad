"""The template: imports the app once, forks job processes on request, and kills them when the supervisor is gone."""

import ctypes
import gc
import mmap
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from queueworker.errors import QueueWorkerError
from queueworker.jobs.app import App
from queueworker.rules.names import DEFAULT_QUEUE
from queueworker.runtime.children import app_logging, exits
from queueworker.runtime.children.dsn_process import serve_dsn
from queueworker.runtime.children.failures import log
from queueworker.runtime.children.fork_cost import fill_heap_holes, gather_into_huge_pages
from queueworker.runtime.children.hazards import (
    Descriptors,
    cut_off_sockets,
    find_exit_hazard,
    find_hazard,
    open_descriptors,
)
from queueworker.runtime.children.job_process import JobProcess
from queueworker.runtime.children.libraries import ImportLog, preload
from queueworker.runtime.children.loader import load_app
from queueworker.runtime.children.objects import of_kind
from queueworker.runtime.children.randomness import Generators
from queueworker.runtime.children.runners import Program
from queueworker.runtime.ipc.board import Board
from queueworker.runtime.ipc.channel import Channel
from queueworker.runtime.ipc.flight_recorder import FlightRecorder
from queueworker.runtime.ipc.messages import Born
from queueworker.runtime.ipc.template_messages import (
    DSN_PROCESS,
    FORK_REQUEST,
    Catalog,
    Exited,
    ImportFailed,
    Imports,
    Preloaded,
    Unforkable,
)
from queueworker.runtime.settings import Settings
from queueworker.storage.connections.dsn import export_dsn
from queueworker.storage.connections.sources import Dsn

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl
# Python's own `signal.signal` touches 50 pages, which each job process would have to copy.
_set_disposition = ctypes.CDLL(None).signal
_set_disposition.argtypes = [ctypes.c_int, ctypes.c_void_p]


@dataclass
class Template:
    settings: Settings
    channel: Channel
    boards: Sequence[Board]
    flight_recorder: FlightRecorder
    _program: Program | None = None  # once the app is imported
    _dsn: Dsn | None = None
    _generators: Generators = field(default_factory=Generators)
    _slot_by_pid: dict[int, int] = field(default_factory=dict)
    _spared_loggers: Sequence[str] = ()
    _frozen: int = 0  # how many objects are the supervisor's
    _open_after_import: Descriptors | None = None  # only if the import left threads running
    _given: Sequence[int] = ()  # the descriptors for the child that is being forked

    def main(self, imports: Imports | None) -> None:
        """Holds the whole app, or only the libraries among `imports` if an earlier template found it unforkable."""
        self._set_up()
        try:
            if imports:
                self._hold_libraries(imports)
            elif not self._hold_app():
                return
            fill_heap_holes()
            gather_into_huge_pages()
            exits.outlive_the_parent()  # from now on it notices the supervisor's death, and has jobs to kill then
            self._serve()
        finally:
            for pid in self._slot_by_pid:
                _kill_group(pid)
            exits.prepare_the_templates_exit()

    def _set_up(self) -> None:
        exits.drop_the_supervisors_exit_handlers()
        self._frozen = gc.get_freeze_count()
        # Its own group, so that it outlives a signal to the supervisor's group and can clean up after it.
        os.setpgid(0, 0)
        with Path(os.devnull).open() as nothing:  # reading the terminal from a background group would stop it
            os.dup2(nothing.fileno(), 0)
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: None)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # a kill loses what is buffered
        app_logging.install()
        os.register_at_fork(after_in_child=self._cut_off_late_sockets)  # before any library's, so it runs first
        with suppress(QueueWorkerError):  # the supervisor reports it, unless the app names a database of its own
            export_dsn(self.settings.dsn)

    def _hold_app(self) -> bool:
        """Returns whether job processes can be forked from it."""
        before, import_log = open_descriptors(), ImportLog()
        try:
            with import_log.watch(), self._generators.watch():
                app, program = self._import_app()
        except QueueWorkerError as error:
            self.channel.send(ImportFailed(str(error)))
            return False
        mappings = self._prepare_for_forks()
        hazard = find_hazard(before, mappings) or find_exit_hazard(before)
        if not hazard and self._generators.has_doubtful_seed:
            hazard = "seeded a random generator with what may be the time or a random value"
        if hazard:
            self.channel.send(Unforkable(hazard, import_log.divide(app, self.settings.app)))
        named = (job.settings.queue for job in app.definitions.values())
        queues = dict.fromkeys([DEFAULT_QUEUE, *named, *app.extra_queues])
        kinds = {name: runner.kind for name, runner in program.runners.items()}
        text = self._dsn if isinstance(self._dsn, str) else None
        self.channel.send(Catalog(kinds, program.schedules, list(queues), text, callable(self._dsn)))
        return not hazard

    def _hold_libraries(self, imports: Imports) -> None:
        with self._generators.watch():
            left_out = preload(imports)
        self._spared_loggers = imports.spared_loggers
        self._prepare_for_forks()
        self.channel.send(Preloaded(left_out))

    def _import_app(self) -> tuple[App, Program]:
        app = load_app(self.settings.app)
        app.close()  # in case it enqueued something at import
        self._dsn = app.producer.dsn = self.settings.dsn or app.producer.dsn
        self._program = Program(app)
        # `dictConfig` disables the loggers that it finds: ours, and those of libraries that we imported early.
        app_logging.enable([log.name, *self._spared_loggers])
        return app, self._program

    def _prepare_for_forks(self) -> list[mmap.mmap]:
        """Returns the `mmap` objects, which cannot be listed once `gc.freeze` has run."""
        if gc.get_freeze_count() > self._frozen:  # the app has called `gc.freeze`, which hides its objects from us
            gc.unfreeze()
        gc.collect()  # which closes what the import has dropped
        objects = gc.get_objects()
        self._generators.collect(objects)
        exits.prepare_for_forks(objects)
        self._open_after_import = open_descriptors() if threading.active_count() > 1 else None
        gc.freeze()  # or each job process's first collection would copy every page that it shares
        return of_kind(objects, mmap.mmap)

    def _serve(self) -> None:
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)  # what `signal.getsignal` is to tell in a job process
            _set_disposition(number, signal.SIG_IGN)
        while True:
            ready, _, _ = select.select([woken, self.channel.socket.fileno()], [], [])
            if woken in ready:
                os.read(woken, 4096)
                self._reap()
            if self.channel.socket.fileno() in ready:
                request, descriptors, _, _ = socket.recv_fds(self.channel.socket, FORK_REQUEST.size, 3)
                if not request:
                    return
                [slot] = FORK_REQUEST.unpack(request)
                if slot == DSN_PROCESS:  # the supervisor has given up on any earlier one
                    for earlier in [pid for pid, its_slot in self._slot_by_pid.items() if its_slot == slot]:
                        _kill_group(earlier)
                self._given = (*descriptors, woken, wake)
                self._slot_by_pid[exits.fork(self._become_child, slot, descriptors, (woken, wake))] = slot
                for descriptor in descriptors:
                    os.close(descriptor)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = exited
                if pid in self._slot_by_pid:  # else an orphan of some job
                    _kill_group(pid)
                    if (slot := self._slot_by_pid.pop(pid)) != DSN_PROCESS:
                        self.channel.send(Exited(slot, os.waitstatus_to_exitcode(status)))

    def _cut_off_late_sockets(self) -> None:
        """An exporter's thread also runs in the template, and may connect there at any time."""
        if self._open_after_import:
            cut_off_sockets(self._open_after_import, but=self._given)
            self._open_after_import = None  # what a job forks is the job's affair

    def _become_child(self, slot: int, descriptors: list[int], inherited: Sequence[int]) -> None:
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        for number in (*_STOP_SIGNALS, signal.SIGCHLD):
            _set_disposition(number, signal.SIG_DFL)
        for descriptor in (*inherited, self.channel.socket.detach()):
            os.close(descriptor)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        channel = Channel(socket.socket(fileno=descriptors[0]))
        self._generators.renew()
        if slot == DSN_PROCESS:
            app_logging.never_wait()  # the supervisor needs it to connect
        else:
            channel.send(Born(os.getpid()))
        program = self._program or self._import_app()[1]
        if slot == DSN_PROCESS:
            serve_dsn(self._dsn or "", channel)
        else:
            answers = Channel(socket.socket(fileno=descriptors[2]))
            JobProcess(program, channel, answers, self.boards[slot], self.flight_recorder).serve(descriptors[1])


def _kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
