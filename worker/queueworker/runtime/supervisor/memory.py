"""Reading the memory of a cgroup and of a job process. Where a file is missing, the figure is 0."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from queueworker.runtime import procfs
from queueworker.runtime.procfs import PAGE, Activity, read, total

_NO_LIMIT = 2**60  # cgroup v1 writes "no limit" as a huge number

# What the kernel cannot reclaim. The page cache is left out: it fills the limit without endangering anything.
_V2_USE = re.compile(rb"^(?:anon|shmem|kernel_stack|pagetables|sock|slab_unreclaimable) (\d+)$", re.MULTILINE)
_V1_USE = re.compile(rb"^total_(?:rss|shmem) (\d+)$", re.MULTILINE)
_SHARED = re.compile(rb"^shmem (\d+)$", re.MULTILINE)
_V1_INHERITED_LIMIT = re.compile(rb"^hierarchical_memory_limit (\d+)$", re.MULTILINE)
_OOM_KILLS = re.compile(rb"^oom_kill (\d+)$", re.MULTILINE)


class Cgroup:
    """The memory cgroup that this process is in, v2 or v1. Limit and use are those of a parent with a lower limit."""

    def __init__(self, root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> None:
        self._v2 = (root / "cgroup.controllers").exists()
        mount = root if self._v2 else root / "memory"
        entry = re.search(rb"^0::/(.*)$" if self._v2 else rb":memory:/(.*)$", read(membership), re.MULTILINE)
        own = mount / entry[1].decode() if entry else mount
        # A container sees its own cgroup at the mount point, whatever path /proc gives for it.
        own = own if own.exists() else mount
        self._lineage = [own, *(parent for parent in own.parents if parent.is_relative_to(mount))]
        self._limited = own
        self.limit: int | None = None
        self.read_limit()

    def read_limit(self) -> None:
        """Update `limit`. Kubernetes and systemd can change it under a running worker."""
        limit, self._limited = _NO_LIMIT, self._lineage[0]
        for folder in self._lineage:
            text = read(folder / ("memory.max" if self._v2 else "memory.limit_in_bytes")).strip()
            # Of two equal limits take the parent's, which is reached first because it counts other cgroups too.
            if text.isdigit() and int(text) <= limit:
                limit, self._limited = int(text), folder
        if not self._v2:  # v1 also tells of parents that a container cannot see
            limit = min(limit, total(_V1_INHERITED_LIMIT, read(self._lineage[0] / "memory.stat")) or limit)
        self.limit = limit if limit < _NO_LIMIT else None

    def used(self) -> int:
        return total(_V2_USE if self._v2 else _V1_USE, read(self._limited / "memory.stat"))

    def shared(self) -> int:
        """Files in memory, and shared memory of any other kind."""
        return total(_SHARED, read(self._lineage[0] / "memory.stat"))

    def processes(self) -> list[int]:
        """cgroup v2 lists a process of another PID namespace as 0."""
        return [pid for pid in map(int, read(self._lineage[0] / "cgroup.procs").split()) if pid]

    def charged(self) -> int:
        """The use including the page cache. Unlike `used`, it is always up to date."""
        return int(read(self._limited / ("memory.current" if self._v2 else "memory.usage_in_bytes")) or 0)

    def oom_kills(self) -> int:
        # On v2, a cgroup has the counter only if its parent has turned the controller on for it.
        texts = (read(folder / ("memory.events" if self._v2 else "memory.oom_control")) for folder in self._lineage)
        return total(_OOM_KILLS, next(filter(None, texts), b""))


class ProcessMeter:
    """The memory of a job process and its subprocesses, with each page counted once.

    `measure` takes microseconds, but sees only resident sizes, which mislead in two ways. They do not grow when a
    process writes to a page that it inherited, and a fork's size includes all that it shares with its parent.
    So `doubt` counts the bytes by which `size` may be wrong. `weigh` is slow and exact, and sets `doubt` to 0.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.subprocesses: list[int] = []
        self.doubt = 0
        self.weighed = False
        self._alive = True
        self.job_id = self.size_at_start = 0  # of the job that has the process to itself
        self._doubt_at_start = 0
        self._stat: int | None = None
        with suppress(OSError):
            self._stat = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        self._activity = Activity(0, 0, 0)
        self._of_subprocesses: dict[int, _Subprocess] = {}
        self._parent = procfs.activity(pid).parent
        self.inherited = self._resident = procfs.resident(self._parent)
        self._shared = self.inherited  # what the process could still copy
        self.size = self.inherited  # the template's size, plus `own`
        self.measure()
        self.fresh = self.size

    @property
    def own(self) -> int:
        """What killing the processes would free."""
        return max(0, self.size - self.inherited) if self._alive else 0

    def begin_job(self, job_id: int, size: int, doubt: int) -> None:
        self.job_id, self.size_at_start, self._doubt_at_start = job_id, size, doubt

    def measure(self) -> bool:
        """Update `size`. Returns False, and leaves it, if the process is dead."""
        self._alive = self._measure()
        return self._alive

    def weigh(self) -> None:
        """Make `size` exact."""
        if not self.measure():
            return
        # A process that has copied nothing holds as large a share of the template's pages as the template itself.
        of_template = procfs.shares(self._parent).proportional if self.subprocesses else None
        shares = procfs.shares(self.pid)
        if shares.proportional:
            own = _own(shares, of_template)
            for pid, subprocess in self._of_subprocesses.items():
                subprocess.own = _own(procfs.shares(pid), of_template)
                own += subprocess.own
            size = max(self.inherited + own, self._resident)
            if self.doubt and size > self.size:  # pages that earlier jobs copied are not this job's growth
                self.size_at_start += (size - self.size) * min(self._doubt_at_start, self.doubt) // self.doubt
            self.size, self._shared = size, max(0, self._resident - shares.private)
        self.doubt = self._doubt_at_start = 0
        self.weighed = True

    def close(self) -> None:
        if self._stat is not None:
            os.close(self._stat)
            self._stat = None

    def _measure(self) -> bool:
        try:
            now = Activity.parse(b"" if self._stat is None else os.pread(self._stat, 1024, 0))
        except OSError:
            return False
        if not now.pages:
            return False
        if now != self._activity:
            if not (resident := procfs.resident(self.pid)):
                return False
            grown = resident - self._resident
            copied = min(max(0, (now.faults - self._activity.faults) * PAGE - max(grown, 0)), self._shared)
            self.size += grown
            self.doubt += copied
            self._activity, self._resident, self._shared = now, resident, self._shared - copied
        if self.subprocesses or self._of_subprocesses:
            self._measure_subprocesses()
        return True

    def _measure_subprocesses(self) -> None:
        before, self._of_subprocesses = self._of_subprocesses, {}
        self.size -= sum(subprocess.own for subprocess in before.values())
        for pid in self.subprocesses:
            if not (now := procfs.activity(pid)).pages:
                continue
            if not (subprocess := before.pop(pid, None)):
                # Until it is weighed, take it for a fork that still shares all that it can.
                subprocess = _Subprocess(now, resident := procfs.resident(pid), max(0, resident - self._resident))
                self.doubt += resident
            elif now != subprocess.activity:
                grown = procfs.resident(pid) - subprocess.resident
                self.doubt += max(abs(grown), (now.faults - subprocess.activity.faults) * PAGE)
                subprocess = _Subprocess(now, subprocess.resident + grown, max(0, subprocess.own + grown))
            self._of_subprocesses[pid] = subprocess
            self.size += subprocess.own
        # What those that have exited shared with the others is still there.
        self.doubt += sum(subprocess.own for subprocess in before.values())
        self.size = max(self.size, self._resident)


@dataclass
class _Subprocess:
    activity: Activity
    resident: int
    own: int


def _own(shares: procfs.Shares, of_template: int | None) -> int:
    return shares.private if of_template is None else max(shares.private, shares.proportional - of_template)


def find_subprocesses(meters: Collection[ProcessMeter]) -> None:
    """Look among descendants and in the process group: an orphan is only in the group, and a new session leaves it."""
    groups = {meter.pid: set(procfs.descendants(meter.pid)) for meter in meters}
    with suppress(FileNotFoundError):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
            with suppress(OSError):
                if pid not in groups and (group := os.getpgid(pid)) in groups:
                    groups[group].add(pid)
    for meter in meters:
        meter.subprocesses = list(groups[meter.pid])
