"""Keeps an isolation run waiting until the worker is clean, and notices when it never will be."""

import logging
import math
from time import monotonic

from queueworker.rules import blame
from queueworker.rules.job import ClaimedJob
from queueworker.runtime.ipc.flight_recorder import FlightRecorder
from queueworker.runtime.supervisor.leftovers import NOTICEABLE, Leftovers
from queueworker.runtime.supervisor.memory import Cgroup
from queueworker.runtime.supervisor.memory_gauge import MemoryGauge
from queueworker.units import MIB, format_size

# In seconds.
_WAIT_FOR_FILES = 3.0  # short, since no job is running that could delete them
_WAIT_FOR_PROGRAMS = 30.0  # long enough for a command such as `queueworker doctor` to end
_LOOK_INTERVAL = 0.1
_YOUNG_FOR = 60.0  # leftovers that a worker has within this time probably come with every worker

_CLEAN_DISK = 4 * MIB

log = logging.getLogger("queueworker")


class Cleanliness:
    def __init__(
        self,
        cgroup: Cgroup,
        gauge: MemoryGauge,
        flight_recorder: FlightRecorder,
        template_pid: int,
        pod_uid: str | None,
    ) -> None:
        self.problem: str | None = None  # why the worker has to make way for a new one
        self.clean_claim: int | None = None  # of the last isolation run that began with the pod's volumes empty
        self.leftovers = Leftovers(cgroup, template_pid, pod_uid)
        self._gauge, self._flight_recorder, self._in_a_pod = gauge, flight_recorder, bool(pod_uid)
        # A worker is never replaced before its first job, since its replacement would find the same leftovers.
        self._is_new = True
        self._began = -math.inf  # unknown in a container that has restarted
        self._alone: tuple[int, int] | None = None  # the job that has the worker to itself, and the files before it

        # For an isolation run that waits.
        self._waiting_since: float | None = None
        self._look_at = 0.0
        self._tried_unclean: set[int] = set()

        # For an idle worker that has files.
        self._idle_since: float | None = None
        self._biggest_use = 0
        self._warned = False

    def begin(self) -> None:
        if not self._gauge.contained:
            return
        has_restarted = self.leftovers.begin()
        if has_restarted:
            self._is_new = False
        else:
            self._began = monotonic()
        self.measure_files()

    def note_handover(self) -> None:
        self._is_new, self._alone, self._idle_since = False, None, None

    def measure_files(self) -> None:
        if self.leftovers.counted:
            self.leftovers.measure_files()
            visitors = self.leftovers.visitors and max(self.leftovers.visitors, MIB)  # the record rounds to MiB
            self._flight_recorder.note_leftovers(visitors, dirty=bool(self.problem) or self._has_files)

    def begin_run_alone(self, job: ClaimedJob) -> None:
        self._alone = job.id, self.leftovers.files

    def files_of(self, job_id: int) -> int:
        """The bytes of files in memory that the job has written. That is known only if it has the worker to itself."""
        return max(0, self.leftovers.files - self._alone[1]) if self._alone and self._alone[0] == job_id else 0

    def note_use(self, used: int, leftover: int) -> None:
        self._biggest_use = max(self._biggest_use, used - max(leftover, self.leftovers.files))

    def review_while_idle(self, now: float) -> None:
        """Files may be a cache that is meant to stay. The pod is replaced only if its jobs no longer fit with them."""
        if not self._in_a_pod or not self._has_files:
            self._idle_since = None
            return
        self._idle_since = self._idle_since or now
        if now - self._idle_since < _WAIT_FOR_FILES:
            return
        files = self.leftovers.files
        if not self._is_new and self._gauge.is_full(self._biggest_use + files):
            self._give_up(files, 0)
        elif not self._warned:
            self._warned = True
            log.warning("%s; this pod is replaced if a job does not fit beside that", self._describe(files, 0))

    def admits(self, job: ClaimedJob) -> bool:
        """Whether the job's isolation run may begin now. Ask only when the worker has been cleared for it."""
        now = monotonic()
        if self.problem or now < self._look_at:
            return False
        if self.leftovers.counted and not self._is_clean_enough(job, now):
            self._look_at = now + _LOOK_INTERVAL
            return False
        self._waiting_since = None
        if (volumes := self.leftovers.volumes) and (size := volumes.on_disk()) is not None and size < _CLEAN_DISK:
            self.clean_claim = job.claim
        return True

    @property
    def _has_files(self) -> bool:
        return not blame.is_clean(self.leftovers.files, self._gauge.limit)

    def _is_clean_enough(self, job: ClaimedJob, now: float) -> bool:
        visitors, others = self.leftovers.measure_programs()
        self.measure_files()
        files, programs, limit = self.leftovers.files_and_segments(), visitors + others, self._gauge.limit
        if blame.is_clean(files + programs, limit) and blame.can_tolerate(visitors, limit):
            self.leftovers.tolerate_visitors()
            return True
        if self._is_new:
            return True
        if self._waiting_since is None:
            self._waiting_since = now
            log.info("an isolation run waits for a clean worker: %s", self._describe(files, programs))
        if now - self._waiting_since <= (_WAIT_FOR_PROGRAMS if blame.is_clean(files, limit) else _WAIT_FOR_FILES):
            return False
        # This worker started after the job began to wait, and already has leftovers, such as a cache that every worker
        # builds. Its replacement would have them too, and the job would never run. So it gets one run here.
        if now - self._began < min(_YOUNG_FOR, job.waited / 1e6) and job.id not in self._tried_unclean:
            self._tried_unclean.add(job.id)
            return True
        self._give_up(files, programs)
        return False

    def _give_up(self, files: int, programs: int) -> None:
        remedy = "its pod has to be replaced" if self._in_a_pod else "start it again in a new container or cgroup"
        self.problem = f"this worker has stopped, because {self._describe(files, programs)}; {remedy}"
        self.measure_files()

    def _describe(self, files: int, programs: int) -> str:
        parts = {"files that were left in memory, as in /dev/shm,": files, "other programs": programs}
        taken = [f"{what} take {format_size(size)}" for what, size in parts.items() if size >= NOTICEABLE]
        return (
            f"{' and '.join(taken) or 'leftovers take a part'} of the memory limit of {format_size(self._gauge.limit)}"
        )
