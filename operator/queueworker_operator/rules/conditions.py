"""From what the operator saw to a pool's conditions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from queueworker_operator.pool import SCHEMA_NOT_READY, Manifest, Pool, Problem, timestamp
from queueworker_operator.readings import Reading
from queueworker_operator.rules.diagnosis import pod_problems
from queueworker_operator.rules.failing import halt, halted_job, jobs_failing
from queueworker_operator.rules.memory import Oom
from queueworker_operator.rules.pods import is_terminating, staying
from queueworker_operator.rules.readability import database_fault, readability

MESSAGE_LIMIT = 1000
# A quota counts a pod until it has gone, and the ReplicaSet then takes a moment to try again.
QUOTA_LAG = timedelta(seconds=30)


@dataclass(frozen=True)
class Observation:
    desired_pods: int
    deployment: Manifest = field(default_factory=dict)
    pods: Sequence[Manifest] = ()
    # Why the Deployment could not be applied, or the spec or the Secret not be used.
    problem: Problem | None = None
    # None until the database has first been asked.
    reading: Reading | None = None
    # The last death of a pod that this operator process settled.
    oom: Oom | None = None
    # A passing error of the API server, which has kept the Deployment from being updated.
    delay: str | None = None


def build_conditions(pool: Pool, seen: Observation, now: datetime) -> list[Manifest]:
    since = {(each["type"], each["status"]): each["lastTransitionTime"] for each in pool.status.get("conditions", [])}

    def condition(kind: str, holds: bool | None, reason: str, message: str) -> Manifest:
        status = "Unknown" if holds is None else str(holds)
        return {
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message[:MESSAGE_LIMIT],
            "observedGeneration": pool.metadata.generation,
            "lastTransitionTime": since.get((kind, status), timestamp(now)),
        }

    problem, change = next(_problems(pool, seen, now), None), _change(pool, seen)
    if problem:
        ready, reason, message = False, problem.reason, problem.message
    elif change and not _only_scales(pool):
        ready, (reason, message) = False, change
    elif pool.spec.paused:
        ready, reason, message = True, "Paused", "The pool has no pods. To resume, set spec.paused to false"
    elif seen.desired_pods == 0 and not pool.spec.autoscaling:
        ready, reason, message = True, "Ready", "The pool is at zero pods. Its image is not tried until a pod starts"
    else:
        ready, reason, message = True, "Ready", "The pool works as specified"

    if change and problem:
        progressing = condition("Progressing", False, "Blocked", change[1])
    elif change:
        progressing = condition("Progressing", True, *change)
    else:
        progressing = condition("Progressing", False, "RolledOut", "All desired pods are up to date and ready")
    return [
        condition("Ready", ready, reason, message),
        progressing,
        condition("Degraded", True, reason, message) if problem else condition("Degraded", False, "NoFault", ""),
        condition("DatabaseReadable", *readability(pool, seen.reading)),
        condition("JobsFailing", *jobs_failing(seen.reading)),
    ]


def condition_of(status: Manifest, kind: str) -> Manifest:
    return next((each for each in status.get("conditions", []) if each["type"] == kind), {})


def ready_condition(status: Manifest) -> Manifest:
    return condition_of(status, "Ready")


def is_rolled_out(deployment: Manifest, desired_pods: int) -> bool:
    # A new Deployment of zero pods has nothing to roll out. Kubernetes confirms only a few a second, so do not wait.
    if desired_pods == 0 and deployment.get("metadata", {}).get("generation") == 1:
        return True
    status = deployment.get("status", {})
    counts = {status.get(name, 0) for name in ("replicas", "updatedReplicas", "readyReplicas")}
    return _is_observed(deployment) and counts == {desired_pods}


def _is_observed(deployment: Manifest) -> bool:
    status = deployment.get("status", {})
    return "observedGeneration" in status and status["observedGeneration"] >= deployment["metadata"]["generation"]


def _only_scales(pool: Pool) -> bool:
    """An autoscaled pool that was Ready with this spec stays Ready while pods come and go."""
    was = ready_condition(pool.status)
    was_ready = (was.get("status"), was.get("observedGeneration")) == ("True", pool.metadata.generation)
    return was_ready and pool.spec.autoscaling is not None


def _change(pool: Pool, seen: Observation) -> tuple[str, str] | None:
    """The reason and message of the Progressing condition, or None if nothing is under way."""
    if seen.delay:
        return "Progressing", f"Trying again after an error of the API server: {seen.delay}"
    if pool.spec.paused and seen.pods:
        return "Draining", f"Pods that are still finishing their jobs: {len(seen.pods)}"
    if not is_rolled_out(seen.deployment, seen.desired_pods):
        status = seen.deployment.get("status", {})
        updated, ready = status.get("updatedReplicas", 0), status.get("readyReplicas", 0)
        counts = f"Of {seen.desired_pods} desired pods, {updated} are up to date and {ready} ready"
        old = status.get("replicas", 0) - updated
        return (
            "Progressing",
            f"{counts}. Old pods that wait for new ones to pass their trial: {old}" if old > 0 else counts,
        )
    if seen.reading is None and not seen.problem:
        return "Progressing", "Waiting for the database's first answer"
    return None


def _problems(pool: Pool, seen: Observation, now: datetime) -> Iterator[Problem]:
    """Causes come before their effects, because only the first is shown."""
    if seen.problem:
        yield seen.problem
    if fault := database_fault(pool, seen.reading, seen.pods, now):
        yield fault
    if (job := halted_job(seen.reading)) and _is_still_wanted(job.revision, pool, seen):
        yield halt(job)
    conditions = {
        (each["type"], each["status"]): each for each in seen.deployment.get("status", {}).get("conditions", [])
    }
    if (rejection := conditions.get(("ReplicaFailure", "True"))) and not _waits_for_room(rejection, seen, now):
        yield Problem("PodsRejected", rejection["message"])
    for pod in staying(seen.pods):
        yield from pod_problems(pool, pod)
    if is_rolled_out(seen.deployment, seen.desired_pods):
        # Workers create the schema, so its absence is a problem only once they are ready.
        if isinstance(seen.reading, Problem) and seen.reading.reason == SCHEMA_NOT_READY:
            yield seen.reading
    elif stall := conditions.get(("Progressing", "False")):
        describe = f"kubectl -n {pool.metadata.namespace} describe pods -l {pool.selector}"
        yield Problem("RolloutStalled", f"{stall['message']} To see why: {describe}")


def _is_still_wanted(revision: str, pool: Pool, seen: Observation) -> bool:
    """Whether the halted revision is still being rolled out. The database reports a halt for seconds after a fix."""
    was = ready_condition(pool.status)
    is_known = (was.get("reason"), was.get("observedGeneration")) == ("RolloutHalted", pool.metadata.generation)
    has_pods = any(pod["metadata"]["labels"].get("pod-template-hash") == revision for pod in staying(seen.pods))
    return has_pods and (is_known or _is_observed(seen.deployment))


def _waits_for_room(rejection: Manifest, seen: Observation, now: datetime) -> bool:
    """Under a full quota, each new pod of a healthy rollout is refused until an old one has gone."""
    if "exceeded quota" not in rejection["message"]:
        return False
    surge = seen.deployment["spec"]["strategy"].get("rollingUpdate", {}).get("maxSurge", 0)
    is_recent = not surge and now - datetime.fromisoformat(rejection["lastTransitionTime"]) < QUOTA_LAG
    return is_recent or any(map(is_terminating, seen.pods))
