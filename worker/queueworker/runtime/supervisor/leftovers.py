"""Measuring what is in a worker's container and belongs to none of its processes: files, and other programs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from queueworker.runtime import procfs
from queueworker.runtime.supervisor.memory import Cgroup
from queueworker.units import MIB

NOTICEABLE = 2 * MIB  # more than a shell takes
_MOST_FILES = 1000


class Leftovers:
    """How far files in memory and other programs have grown since the worker began. Until `begin`, all are 0."""

    def __init__(self, cgroup: Cgroup, template_pid: int, pod_uid: str | None) -> None:
        self.counted = False  # not in a cgroup that is shared with other programs, where they say nothing about us
        self.files = 0
        self.visitors = 0  # without those that are `tolerated`
        self.tolerated = 0  # visitors that an isolation run has begun beside, for as long as they stay
        self.volumes = Volumes() if pod_uid else None
        self._cgroup, self._template_pid, self._pod_uid = cgroup, template_pid, pod_uid
        self._base = _Base()

    @property
    def inherited(self) -> int:
        """The part of `files` that an earlier worker of the pod left."""
        return min(self._base.inherited, self.files)

    def begin(self) -> bool:
        """Take the first readings. Returns whether an earlier worker has run in this pod."""
        visitors, others = other_programs(self._cgroup, self._template_pid)
        self.counted = bool(self._pod_uid) or others < NOTICEABLE
        self.visitors = visitors if self.counted else 0
        files = self._files_in_memory()
        earlier = files_at_first_start(self._pod_uid, files) if self._pod_uid else None
        first = files if earlier is None else earlier
        self._base = _Base(first, max(0, files - first), self._cgroup.shared(), others)
        return earlier is not None

    def measure_files(self) -> None:
        if self.counted:
            self.files = max(0, self._files_in_memory() - self._base.files)

    def measure_programs(self) -> "Programs":
        """Update `visitors`. Returns all visitors, and the growth of the other programs."""
        if not self.counted:
            return Programs()
        visitors, others = other_programs(self._cgroup, self._template_pid)
        self.tolerated = min(self.tolerated, visitors)
        self.visitors = visitors - self.tolerated
        return Programs(visitors, max(0, others - self._base.others))

    def tolerate_visitors(self) -> None:
        self.tolerated, self.visitors = self.tolerated + self.visitors, 0

    def files_and_segments(self) -> int:
        """`files`, or more if there is shared memory that is in no volume, such as System V's segments."""
        return max(self.files, self._cgroup.shared() - self._base.shared)

    def _files_in_memory(self) -> int:
        return self.volumes.in_memory() if self.volumes else self._cgroup.shared()


class _Base(NamedTuple):
    """What was there when the worker began."""

    files: int = 0  # in a pod, when its first worker began
    inherited: int = 0  # the files that earlier workers of the pod have added to those
    shared: int = 0
    others: int = 0


class Volumes:
    """The places that a pod's jobs can write to, and whose files outlast a restart of the container."""

    def __init__(self, mountinfo: Path = Path("/proc/self/mountinfo")) -> None:
        in_memory: dict[bytes, bytes] = {}  # by device, since one can be mounted twice
        self._on_disk: list[Path] = []
        for line in procfs.read(mountinfo).splitlines():
            mount, _, source = line.partition(b" - ")
            _, _, device, root, path, options = mount.split()[:6]
            if not options.startswith(b"rw"):
                continue
            if source.startswith(b"tmpfs "):
                if root == b"/":  # else it is a folder in a file system of the node, such as an agent's in /run
                    in_memory[device] = path
            elif b"kubernetes.io~empty-dir" in root:
                self._on_disk.append(Path(os.fsdecode(path)))
        self._in_memory = list(in_memory.values())

    def in_memory(self) -> int:
        """Bytes in volumes such as /dev/shm. The cgroup's figure would miss what an earlier container wrote."""
        size = 0
        for path in self._in_memory:
            with suppress(OSError):
                usage = os.statvfs(path)
                size += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
        return size

    def on_disk(self) -> int | None:
        """None if the files are too many to count without holding up the supervisor."""
        sizes = list(islice(self._sizes_on_disk(), _MOST_FILES))
        return sum(sizes) if len(sizes) < _MOST_FILES else None

    def _sizes_on_disk(self) -> Iterator[int]:
        for volume in self._on_disk:
            with suppress(OSError):
                for path in volume.rglob("*"):
                    with suppress(OSError):
                        yield path.lstat().st_blocks * 512


def files_at_first_start(pod_uid: str, now: int, folder: Path = Path("/dev/shm")) -> int | None:
    """What the pod's volumes held in memory when its first worker began, or None if this is that worker."""
    note = folder / f".queueworker-{pod_uid}"
    if (text := procfs.read(note)).isdigit():
        return int(text)
    with suppress(OSError):
        note.write_text(str(now))
    return None


class Programs(NamedTuple):
    """The memory of the processes in the cgroup that are not the worker's."""

    visitors: int = 0  # started from outside the container, as by `kubectl exec`, and so by no job
    others: int = 0  # such as a daemon that a job left


def other_programs(cgroup: Cgroup, template_pid: int) -> Programs:
    own = _lineage(os.getpid())
    visitors = others = 0
    for pid in cgroup.processes():
        lineage = _lineage(pid)
        if pid in own or template_pid in lineage:
            continue
        # A visitor's parent is outside the container, and shows as 0. An orphan is adopted by process 1.
        if lineage[-1] in (1, own[-1]):
            others += procfs.resident(pid)
        else:
            visitors += procfs.resident(pid)
    return Programs(visitors, others)


def _lineage(pid: int) -> list[int]:
    lineage = [pid]
    while parent := procfs.activity(lineage[-1]).parent:
        lineage.append(parent)
    return lineage
