"""Reading memory use from Linux. Where a file is missing, the figure is 0 and nothing is ever over a limit."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_PAGE = os.sysconf("SC_PAGE_SIZE")
_NO_LIMIT = 2**60  # cgroup v1 writes "no limit" as a huge number

# What the kernel cannot reclaim. The page cache is left out: it fills the limit without endangering anything.
_V2_USE = re.compile(rb"^(?:anon|shmem|kernel_stack|pagetables|sock|slab_unreclaimable) (\d+)$", re.MULTILINE)
_V1_USE = re.compile(rb"^total_(?:rss|shmem) (\d+)$", re.MULTILINE)
_OOM_KILLS = re.compile(rb"^oom_kill (\d+)$", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^Pss_(?:Anon|Shmem): +(\d+) kB$", re.MULTILINE)


class Cgroup:
    """The memory cgroup that this process is in, v2 or v1."""

    def __init__(self, root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> None:
        self._v2 = (root / "cgroup.controllers").exists()
        mount = root if self._v2 else root / "memory"
        entry = re.search(rb"^0::/(.*)$" if self._v2 else rb":memory:/(.*)$", _read(membership), re.MULTILINE)
        own = mount / entry[1].decode() if entry else mount
        # A container sees its own cgroup at the mount point, whatever path /proc gives for it.
        self._folder = own if own.exists() else mount
        limit = _read(self._folder / ("memory.max" if self._v2 else "memory.limit_in_bytes")).strip()
        self.limit = int(limit) if limit.isdigit() and int(limit) < _NO_LIMIT else None

    def used(self) -> int:
        return _total(_V2_USE if self._v2 else _V1_USE, self._folder / "memory.stat")

    def oom_kills(self) -> int:
        return _total(_OOM_KILLS, self._folder / ("memory.events" if self._v2 else "memory.oom_control"))


class ProcessMeter:
    """The size of a job process and of its subprocesses."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.subprocesses: list[int] = []
        self._statm: int | None = None
        with suppress(OSError):
            self._statm = os.open(f"/proc/{pid}/statm", os.O_RDONLY)
        self.size = 0
        self.measure()
        self.fresh = self.size

    def measure(self) -> bool:
        """Update `size`. Returns False, and leaves it, if the process is dead."""
        try:
            own = 0 if self._statm is None else _anonymous(os.pread(self._statm, 128, 0))
        except OSError:
            return False
        if own:
            self.size = own + sum(_anonymous(_read(Path(f"/proc/{pid}/statm"))) for pid in self.subprocesses)
        return bool(own)

    def close(self) -> None:
        if self._statm is not None:
            os.close(self._statm)


def find_subprocesses(meters: Collection[ProcessMeter]) -> None:
    """The group has those whose parent has died, and the tree those that have started a session of their own."""
    groups = {meter.pid: set(_descendants(meter.pid)) for meter in meters}
    with suppress(FileNotFoundError):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
            with suppress(OSError):
                if pid not in groups and (group := os.getpgid(pid)) in groups:
                    groups[group].add(pid)
    for meter in meters:
        meter.subprocesses = list(groups[meter.pid])


def _descendants(pid: int) -> Iterator[int]:
    unvisited = [pid]
    while unvisited:
        with suppress(OSError):
            for thread in Path(f"/proc/{unvisited.pop()}/task").iterdir():
                children = list(map(int, _read(thread / "children").split()))
                unvisited += children
                yield from children


def proportional_size(pids: Iterable[int]) -> int:
    """The memory of these processes with each shared page counted once. It takes milliseconds."""
    return 1024 * sum(_total(_PROPORTIONAL, Path(f"/proc/{pid}/smaps_rollup")) for pid in pids)


def _anonymous(statm: bytes) -> int:
    fields = statm.split()
    return (int(fields[1]) - int(fields[2])) * _PAGE if fields else 0


def _total(pattern: re.Pattern[bytes], path: Path) -> int:
    return sum(map(int, pattern.findall(_read(path))))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
