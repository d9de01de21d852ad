"""Facts about a pod, read from its manifest."""

from collections.abc import Iterable

from queueworker_operator.pool import WORKER_CONTAINER, Manifest, Pool


def is_pod_of(pool: Pool, pod: Manifest) -> bool:
    """Whether the pool's Deployment made this pod. The label is no proof: a copy made for debugging has it too."""
    replica_set = f"{pool.metadata.name}-{pod['metadata']['labels'].get('pod-template-hash')}"
    return any(owner["name"] == replica_set for owner in pod["metadata"].get("ownerReferences", ()))


def is_terminating(pod: Manifest) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def staying(pods: Iterable[Manifest]) -> list[Manifest]:
    return [pod for pod in pods if not is_terminating(pod)]


def has_ended(pod: Manifest) -> bool:
    """Whether the pod will never run again. Kubernetes keeps such pods until the cluster has 12,500 of them."""
    return pod.get("status", {}).get("phase") in ("Failed", "Succeeded")


def worker_status(pod: Manifest) -> Manifest:
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((status for status in statuses if status["name"] == WORKER_CONTAINER), {})


def endings(container: Manifest) -> list[Manifest]:
    """The terminations that a container's status shows: two at most, the older first."""
    states = container.get("lastState", {}), container.get("state", {})
    return [state["terminated"] for state in states if state.get("terminated")]


def last_ending(container: Manifest) -> Manifest:
    """How the container last ended. Empty if it never has."""
    return next(reversed(endings(container)), {})
