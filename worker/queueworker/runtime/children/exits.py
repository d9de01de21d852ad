"""How a forked process ends: it runs exit handlers and flushes files, but skips Python's slow teardown."""

import atexit
import contextvars
import ctypes
import faulthandler
import gc
import io
import logging
import os
import signal
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NoReturn

from queueworker.errors import QueueWorkerError
from queueworker.runtime.children.objects import of_kind

# Seconds. The supervisor gives a leaving process 5 s, and the exit handlers need their part of that.
_THREAD_PATIENCE = 2
_LAST_RESORT = 10

_FILES = (io.TextIOWrapper, io.BufferedIOBase, io.BufferedWriter, io.BufferedRandom)

_PR_SET_PDEATHSIG = 1

_prctl = ctypes.CDLL(None).prctl
_py_exit = ctypes.pythonapi.Py_Exit
_code = 0
_inherited: list[Any] = []  # the import's files and finalizers, which `gc.freeze` hides from `gc.get_objects`
_shared_directories: list[Any] = []


def fork(main: Callable[..., None], *args: object) -> int:
    """Run `main` in a child that never returns into the parent's code."""
    if (pid := fork_bound()) == 0:
        code = 1
        try:
            main(*args)
            code = 0
        except ConnectionError:
            code = 0  # the supervisor has hung up
        except BaseException as error:
            text = f"{error}\n" if isinstance(error, QueueWorkerError) else traceback.format_exc()
            os.write(2, text.encode(errors="backslashreplace"))
        finally:
            leave(code)
    return pid


def fork_bound() -> int:
    """Like `os.fork`, but the kernel kills the child when its parent dies, even in the middle of an import."""
    parent = os.getpid()
    if (pid := os.fork()) == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:  # it has died already
            os._exit(1)
    return pid


def outlive_the_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, 0)


def leave(code: int) -> NoReturn:
    """Have Python wait for threads and run the exit handlers, newest first. `_finish` is one, and ends the process."""
    global _code
    _code = code
    try:
        if threading.active_count() > 1:
            atexit.register(signal.alarm, 0)  # it runs first, once the threads have ended
            signal.signal(signal.SIGALRM, _give_up_on_threads)
            signal.alarm(_THREAD_PATIENCE)
        contextvars.Context().run(_py_exit, code)  # the last job must not lend its name to what they log
    finally:
        os._exit(code)


def drop_the_supervisors_exit_handlers() -> None:
    """The template's first step. Handlers older than `_finish` never run, here or in the template's children."""
    atexit.register(_finish)
    for finalizer in of_kind(gc.get_objects(), weakref.finalize):
        finalizer.atexit = False
    gc.freeze()


def prepare_for_forks(objects: list[Any]) -> None:
    """Flush what the import has buffered, or each child would write it again.

    Also keep the children from deleting a `TemporaryDirectory` that the import has made.
    """
    for handler in of_kind(objects, logging.Handler):
        with suppress(Exception):
            handler.flush()
    _inherited.extend(_files(objects))
    _flush([*_files(_inherited), sys.stdout, sys.stderr])
    for finalizer in of_kind(objects, weakref.finalize):
        if finalizer.atexit and (call := finalizer.peek()):
            if isinstance(call[0], tempfile.TemporaryDirectory):
                finalizer.atexit = False
                _shared_directories.append(finalizer)
            else:
                _inherited.append(finalizer)


def prepare_the_templates_exit() -> None:
    """Once it has no children, the shared directories can go."""
    for finalizer in _shared_directories:
        finalizer.atexit = True
    _inherited.extend(_shared_directories)
    # The supervisor may have died, and then nobody would end an exit handler that hangs.
    faulthandler.dump_traceback_later(_LAST_RESORT, exit=True, file=os.open(os.devnull, os.O_WRONLY))


def _give_up_on_threads(*_: object) -> None:
    """As after Ctrl-C, Python goes on to the exit handlers."""
    sys.unraisablehook = lambda _: None
    raise TimeoutError


def _finish() -> None:
    """Stands in for the rest of Python's exit, which would touch, and so copy, every page shared with the template."""
    try:
        own = of_kind(gc.get_objects(), weakref.finalize, *_FILES)
        # The exit handlers of weakref and logging may be older than this one.
        for finalizer in reversed(of_kind([*_inherited, *own], weakref.finalize)):
            if finalizer.atexit:
                with suppress(Exception):
                    finalizer()
        logging.shutdown()
        for file in _files(own):
            with suppress(Exception):
                if type(file).__module__ in ("gzip", "bz2", "lzma"):
                    file.close()  # which writes its ending
                else:
                    file.flush()
        _flush([*_files(_inherited), sys.stdout, sys.stderr])
    finally:
        os._exit(_code)


def _files(objects: list[Any]) -> list[Any]:
    """Those open for writing, each before the one that it writes to."""
    files = []
    for file in of_kind(objects, *_FILES):
        with suppress(Exception):  # it is closed
            if file.writable():
                files.append(file)
    return files


def _flush(files: Iterable[Any]) -> None:
    for file in files:
        with suppress(Exception):  # a job may have closed or replaced it
            file.flush()
