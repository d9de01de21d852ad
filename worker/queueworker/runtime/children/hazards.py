"""Judging whether this process is safe to fork, from what it holds and from what a trial fork does."""

import fcntl
import mmap
import os
import re
import select
import signal
import socket
import stat
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from queueworker.runtime.children import exits

Descriptors = set[tuple[int, int]]  # each number with its inode, since numbers are used again

END = "\4"  # said last, in case a process that the fork has started keeps the pipe open
_TRIAL_SECONDS = 5
# The allocator of pyarrow, and so of pandas, notices a fork and carries on without its thread.
_DISPENSABLE_THREADS = {"jemalloc_bg_thd"}
# Python's audit events for what reaches beyond a process. Opening a file is one only if it is for writing.
_OUTSIDE_EFFECTS = {
    *("os.remove", "os.rmdir", "os.rename", "os.truncate", "os.mkdir", "shutil.rmtree"),
    *("os.kill", "os.killpg", "os.system", "os.posix_spawn", "subprocess.Popen", "sqlite3.connect"),
    *("socket.getaddrinfo", "socket.connect", "socket.sendto", "socket.sendmsg"),
}


def open_descriptors() -> Descriptors:
    found = set()
    for number in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        with suppress(OSError):  # the listing's own descriptor
            found.add((number, os.fstat(number).st_ino))
    return found


def thread_ids() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task")))  # noqa: PTH208


def find_hazard(before: Descriptors, mappings: Sequence[mmap.mmap] = ()) -> str | None:
    """What the import did that its forks would suffer from, as the end of a sentence."""
    if hazard := next(filter(None, map(_unshareable, _without(mappings, _opened_since(before)))), None):
        return hazard
    if len(thread_ids()) == 1:
        return None
    restarted = in_a_fork(lambda say: say("\n".join(_python_threads().elements())), _TRIAL_SECONDS)
    if restarted is None:
        return "made a trial fork hang"
    if lost := _python_threads() - Counter(restarted.split("\n")):
        return f"started a thread ({', '.join(lost)})"
    if native := _native_threads() - _DISPENSABLE_THREADS:
        return f"started a thread in native code ({', '.join(sorted(native))})"
    return None


def find_exit_hazard(before: Descriptors) -> str | None:
    """Let a fresh fork exit. If that would send or delete anything, every job process would do the same again."""
    opened = _opened_since(before)
    effect = in_a_fork(lambda say: _exit_cut_off(say, opened), _TRIAL_SECONDS)
    if effect is None:
        return "left an exit handler that hangs in a fork"
    return f"left an exit handler that every process would repeat ({effect})" if effect else None


def in_a_fork(main: Callable[[Callable[[str], object]], object], patience: float) -> str | None:
    """Run `main(say)` in a fork, with its output discarded.

    Returns the text that it passed to `say`, or None if it was silent for `patience` seconds.
    """
    reading, writing = os.pipe()
    if (pid := exits.fork_bound()) == 0:
        try:
            nothing = os.open(os.devnull, os.O_WRONLY)
            for output in (1, 2):
                os.dup2(nothing, output)
            main(lambda text: os.write(writing, text.encode(errors="replace")))
        finally:
            os._exit(0)
    os.close(writing)
    said, poll = b"", select.poll()
    poll.register(reading, select.POLLIN)
    try:
        while poll.poll(patience * 1000):
            if not (more := os.read(reading, 65536)):
                return said.decode()
            said += more
            if said.endswith(END.encode()):
                return said[:-1].decode()
        return None
    finally:
        os.close(reading)
        with suppress(ProcessLookupError, ChildProcessError):  # the app may ignore SIGCHLD
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def cut_off_sockets(known: Descriptors, but: Sequence[int]) -> None:
    """In a child: a connection that a thread of the template has made since the trial now looks closed by its peer."""
    for number, _ in open_descriptors() - known:
        if number not in but and _socket_type(number) == socket.SOCK_STREAM:
            dead, peer = socket.socketpair()
            with dead, peer:
                os.dup2(dead.fileno(), number, inheritable=False)


def _opened_since(before: Descriptors) -> list[int]:
    return sorted(number for number, _ in open_descriptors() - before)


def _without(mappings: Sequence[mmap.mmap], numbers: list[int]) -> list[int]:
    """Leave out the descriptors that `mmap` objects keep, which are harmless. Only the file's size identifies them."""
    mapped = Counter[int]()
    for mapping in mappings:
        with suppress(OSError, ValueError):  # it has no file, or is closed
            mapped[mapping.size()] += 1
    others = []
    for number in numbers:
        with suppress(OSError):
            if stat.S_ISREG((file := os.fstat(number)).st_mode) and mapped[file.st_size]:
                mapped[file.st_size] -= 1
            else:
                others.append(number)
    return others


def _unshareable(number: int) -> str | None:
    """Processes can share what they only write whole messages to, such as a log file or statsd's UDP socket."""
    with suppress(OSError):  # a thread has closed it meanwhile
        mode = os.fstat(number).st_mode
        if stat.S_ISSOCK(mode):
            is_datagram = _socket_type(number) == socket.SOCK_DGRAM
            return None if is_datagram else "left a socket open, such as a database connection"
        only_written = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
        if not (only_written or stat.S_ISCHR(mode) or stat.S_ISDIR(mode)):
            return f"left {Path(f'/proc/self/fd/{number}').readlink()} open"
    return None


def _socket_type(number: int) -> int | None:
    with suppress(OSError):
        blocking = os.get_blocking(number)
        view = socket.socket(fileno=number)
        kind = view.type
        os.set_blocking(view.detach(), blocking)  # a default timeout has just changed it
        return kind
    return None


def _python_threads() -> Counter[str]:
    """By name, without the number that Python gives to each."""
    others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    return Counter(re.sub(r"-\d+", "", thread.name) for thread in others)


def _native_threads() -> set[str]:
    """Call it after a fork. A library that is prepared for forks, such as OpenBLAS, has stopped its threads by then."""
    names = set()
    # Python 3.11 still gives this thread the id that it had before the fork.
    known = {threading.get_native_id(), *(thread.native_id for thread in threading.enumerate())}
    for thread_id in thread_ids() - known:
        with suppress(OSError):  # it has ended
            names.add(Path(f"/proc/self/task/{thread_id}/comm").read_text().strip())
    return names


def _exit_cut_off(say: Callable[[str], object], opened: list[int]) -> None:
    """Exit as a job process would, but stop just before the first effect on the world, and say what it is."""

    def report(effect: str) -> None:
        say(effect + END)
        os._exit(0)

    def on_event(event: str, args: tuple[Any, ...]) -> None:
        if event in _OUTSIDE_EFFECTS:
            report(f"it calls {event}")
        if event == "open" and isinstance(args[2], int) and args[2] & os.O_ACCMODE != os.O_RDONLY:
            report("it writes to a file")

    sys.dont_write_bytecode = True
    trap, peer = socket.socketpair(type=socket.SOCK_DGRAM)
    for number in opened:
        os.dup2(trap.fileno(), number)
    signal.signal(signal.SIGIO, lambda *_: report("it writes to a file or socket"))
    fcntl.fcntl(peer, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(peer, fcntl.F_SETFL, os.O_ASYNC)
    sys.addaudithook(on_event)
    exits.leave(0)
