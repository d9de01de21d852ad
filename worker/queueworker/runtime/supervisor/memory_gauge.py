"""The memory of the whole worker, and its limit."""

import os
from collections.abc import Iterable
from time import monotonic

from queueworker.rules.blame import GUARD_AT
from queueworker.rules.room import statistics_lag
from queueworker.runtime import procfs
from queueworker.runtime.supervisor.memory import Cgroup, ProcessMeter
from queueworker.units import MIB

_SWELLING = 4 * MIB
_SWELLING_LASTS = 2.0  # seconds


class MemoryGauge:
    """Asks the cgroup if the limit is the cgroup's. Otherwise it adds up the worker's processes."""

    def __init__(self, cgroup: Cgroup, limit: int, template_pid: int) -> None:
        self.limit = limit
        self.contained = False  # the cgroup is the worker's own, so its use is ours
        self._cgroup = cgroup
        # Ignore a setting that equals the cgroup's limit. The operator passes one, and it would keep a resized pod at
        # its old limit.
        self._setting = limit if limit != cgroup.limit else None
        self._template_pid = template_pid
        self._cpus = os.cpu_count() or 1  # of the node, whatever our share is
        self._cgroup_reports = cgroup.used() > 0
        self._processes_report = procfs.shares(os.getpid()).proportional > 0
        self._supervisor = self._settled = procfs.resident(os.getpid())
        self._swollen_since: float | None = None
        self._beside_supervisor = 0
        self.read_limit()
        self.weigh_base()

    @property
    def works(self) -> bool:
        return self.contained or self._processes_report

    @property
    def swelling(self) -> int:
        """The supervisor's growth in the last 2 s. It is usually the arguments of claimed jobs, and soon free again."""
        return max(0, self._supervisor - self._settled)

    def read_limit(self) -> None:
        self._cgroup.read_limit()
        of_cgroup = self._cgroup.limit
        self.limit = min(filter(None, [self._setting, of_cgroup]), default=0)
        # A cgroup with a larger limit than ours is shared with other programs, so its use says nothing about us.
        self.contained = self._cgroup_reports and of_cgroup is not None and of_cgroup <= self.limit * 1.01

    def weigh_base(self) -> None:
        """Measure what the template adds to the supervisor. The pages that job processes inherit are counted here."""
        shared = procfs.resident(os.getpid()) - procfs.shares(os.getpid()).private
        self._beside_supervisor = procfs.resident(self._template_pid) - shared

    def of_cgroup(self) -> int:
        return self._cgroup.used() if self.contained else 0

    def of_processes(self, meters: Iterable[ProcessMeter]) -> int:
        self.measure_supervisor()
        return self._supervisor + self._beside_supervisor + sum(meter.own for meter in meters)

    def measure_supervisor(self) -> None:
        self._supervisor, now = procfs.resident(os.getpid()), monotonic()
        self._swollen_since = self._swollen_since or now
        if self.swelling < _SWELLING or now - self._swollen_since > _SWELLING_LASTS:
            self._settled, self._swollen_since = self._supervisor, None

    def is_full(self, used: int) -> bool:
        """Just below the threshold `used` may be out of date, so there the cgroup's exact charge decides."""
        full = self.limit * GUARD_AT
        if not self.limit or used >= full:
            return bool(self.limit)
        lag = statistics_lag(self.limit, self._cpus, procfs.PAGE) if self.contained else 0
        return used + lag >= full and self._cgroup.charged() >= full
