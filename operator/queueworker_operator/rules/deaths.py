"""How a pod's worker died, whether the pod has to go, and the words that report it."""

import signal
from dataclasses import dataclass

from queueworker.rules import eviction, flight_record
from queueworker.rules.blame import GUARD_AT
from queueworker.rules.eviction import Eviction
from queueworker.rules.flight_record import FlightRecord
from queueworker.storage.workers.oom import Settlement
from queueworker_operator.pool import Manifest
from queueworker_operator.rules.pods import endings, has_ended, is_terminating, last_ending, worker_status

KILLED = 128 + signal.SIGKILL
LONGEST_NAME = 220  # real job names are shorter, but these come from a tenant's database
JOBS_NAMED = 5
LONGEST_WORDS = 500


@dataclass(frozen=True)
class OomDeath:
    pod_name: str
    pod_uid: str
    record: FlightRecord

    @property
    def identity(self) -> str:
        """A restarted container keeps its pod, but not its worker id."""
        return f"{self.pod_uid}.{self.record.worker_id}"


@dataclass(frozen=True)
class EvictedPod:
    pod_name: str
    pod_uid: str
    eviction: Eviction
    record: FlightRecord | None
    # Whether to post an Event even if the pod had no jobs. False for a routine drain and for a pod that never started.
    # Also False once the pod is being deleted, or a standby that takes over days later would report it again.
    always_report: bool

    @property
    def identity(self) -> str:
        return self.pod_uid


Death = OomDeath | EvictedPod


def is_death_by_jobs(pod: Manifest) -> bool:
    """Whether the worker last ran out of memory while it ran jobs. If so, a new worker will probably start well."""
    ended = last_ending(worker_status(pod))
    record = _record_of(ended)
    return record is not None and _has_jobs(record) and _ran_out_of_memory(pod, ended, record)


def is_held_back_by_ooms(pod: Manifest) -> bool:
    """Whether OOMs have put the worker in back-off. From the second restart on, the kubelet waits 10 s to 5 minutes."""
    worker = worker_status(pod)
    state = worker.get("state", {})
    # The status can go on saying `terminated` for much of that wait.
    is_waiting = state.get("waiting", {}).get("reason") == "CrashLoopBackOff" or (
        "terminated" in state and worker.get("restartCount", 0) > 0
    )
    return is_waiting and is_death_by_jobs(pod) and not is_terminating(pod)


def is_dirty(pod: Manifest) -> bool:
    """Whether the worker stopped over memory that a restart does not free, such as files in /dev/shm."""
    return any((record := _record_of(ended)) and record.dirty for ended in endings(worker_status(pod)))


def has_to_go(pod: Manifest) -> bool:
    is_spent = has_ended(pod) or is_dirty(pod) or is_held_back_by_ooms(pod)
    return is_spent and not is_terminating(pod)


def deaths(pod: Manifest) -> list[Death]:
    return [*oom_deaths(pod), *filter(None, [_evicted(pod)])]


def _evicted(pod: Manifest) -> EvictedPod | None:
    """An eviction by the kubelet sets `status.reason`. A drain or preemption sets only a DisruptionTarget condition."""
    status, metadata = pod.get("status", {}), pod["metadata"]
    # A pod whose node has gone is declared Failed too. Its worker may still be running, so the lease decides.
    disruption = _disruption(pod) if "terminated" in worker_status(pod).get("state", {}) else {}
    cause = status if status.get("reason") else disruption
    if not (cause and has_ended(pod)):
        return None
    words = " ".join((cause.get("message") or cause.get("reason", "")).split())[:LONGEST_WORDS]
    record = _record_of(last_ending(worker_status(pod)))
    by_kubelet = bool(worker_status(pod)) and cause.get("reason") in ("Evicted", "TerminationByKubelet")
    is_news = by_kubelet and not is_terminating(pod)
    return EvictedPod(metadata["name"], metadata["uid"], Eviction(metadata["name"], words), record, is_news)


def oom_deaths(pod: Manifest) -> list[OomDeath]:
    """The OOMs that the pod's status shows. One without a flight record is left out, and its jobs wait for rescue."""
    worker, metadata = worker_status(pod), pod["metadata"]
    if has_ended(pod) and pod["status"].get("reason"):
        # The last kill was an eviction. It reads OOMKilled too, if the kernel had killed a job process earlier.
        worker = worker | {"state": {}}
    return [
        OomDeath(metadata["name"], metadata["uid"], record)
        for ended in endings(worker)
        if (record := _record_of(ended)) and _ran_out_of_memory(pod, ended, record)
    ]


def _record_of(ended: Manifest) -> FlightRecord | None:
    return flight_record.parse(ended.get("message", ""))


def _ran_out_of_memory(pod: Manifest, ended: Manifest, record: FlightRecord) -> bool:
    """The reason OOMKilled is no proof: once the kernel has killed one job process, every later exit has it.

    So the worker itself must have died of SIGKILL, and before the end of its pod's grace period.
    """
    if ended.get("exitCode") != KILLED:
        return False
    if ended.get("reason") == "Error":
        # The runtime sometimes misses an OOM. A failed probe and an eviction look the same, so the record decides.
        return _was_at_the_limit(record) and not _is_told_to_stop(pod)
    # deletionTimestamp is the end of the grace period. Both are RFC 3339 in UTC, and so compare as text.
    deadline, finished = pod["metadata"].get("deletionTimestamp"), ended.get("finishedAt")
    return ended.get("reason") == "OOMKilled" and not (deadline and finished and finished >= deadline)


def _was_at_the_limit(record: FlightRecord) -> bool:
    """Memory is sampled only while jobs run, so an idle worker's record may still show the peak of its last job."""
    # The threshold is the memory guard's. A job that jumps past the limit between two samples is missed, and rescued.
    return _has_jobs(record) and 0 < record.memory.limit * GUARD_AT <= record.memory.used


def _has_jobs(record: FlightRecord) -> bool:
    return bool(record.running) or not record.memory.complete


def _is_told_to_stop(pod: Manifest) -> bool:
    """The kubelet evicts a pod without deleting it, under node pressure or when the node shuts down."""
    return is_terminating(pod) or bool(_disruption(pod))


def _disruption(pod: Manifest) -> Manifest:
    conditions = pod.get("status", {}).get("conditions", [])
    return next((each for each in conditions if (each["type"], each["status"]) == ("DisruptionTarget", "True")), {})


def describe(death: Death, settlement: Settlement) -> str:
    groups = {
        **{f"Failed as {reason}": jobs for reason, jobs in settlement.failed.items()},
        "Moved to an oom_queue": settlement.moved,
        "To run alone, as suspects": settlement.suspects,
        "Returned free of charge": settlement.returned,
        "Already rescued, cause corrected": settlement.corrected,
    }
    if isinstance(death, OomDeath):
        sentences = [f"Pod {death.pod_name} ran out of memory."]
    else:
        sentences = [eviction.describe(death.eviction)]
    for verdict, jobs in groups.items():
        if jobs:
            named = ", ".join(f"job {job.id} ({job.name[:LONGEST_NAME]})" for job in jobs[:JOBS_NAMED])
            rest = f" and {len(jobs) - JOBS_NAMED} more" if len(jobs) > JOBS_NAMED else ""
            sentences.append(f"{verdict}: {named}{rest}.")
    return " ".join(sentences)
