"""Marks the pods that are busy before a scale-down, and deletes those that are of no more use."""

import logging
from collections.abc import Callable, Mapping, Sequence

from queueworker_operator.kube.api import Kube, KubeError
from queueworker_operator.kube.events import post_event
from queueworker_operator.pool import Manifest, Pool
from queueworker_operator.rules.deaths import Death, deaths, has_to_go, is_dirty
from queueworker_operator.rules.pods import has_ended, is_pod_of

log = logging.getLogger(__name__)

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_DIRTY = "had lost memory to files that jobs left, as in /dev/shm, or to other programs"


async def spare_busy_pods(kube: Kube, pool: Pool, jobs_by_pod: Mapping[str, int]) -> None:
    """Have the ReplicaSet remove idle pods first."""
    for pod in await kube.list_pods(pool):
        cost = jobs_by_pod.get(pod["metadata"]["uid"], 0)
        if is_pod_of(pool, pod) and pod["metadata"].get("annotations", {}).get(DELETION_COST, "0") != str(cost):
            await kube.annotate_pod(pod, {DELETION_COST: str(cost)})


async def remove_spent_pods(
    kube: Kube, pool: Pool, pods: Sequence[Manifest], is_settled: Callable[[Death], bool]
) -> list[Manifest]:
    """Delete the pods that have to go, and return the others that have not ended.

    A pod holds the only record of its death, so it stays until that death is settled. Its replacement starts without
    back-off, and with an empty /dev/shm.
    """
    counting = []
    for pod in pods:
        is_due = is_pod_of(pool, pod) and has_to_go(pod) and all(map(is_settled, deaths(pod)))
        if not (is_due and await _remove(kube, pool, pod)) and not has_ended(pod):
            counting.append(pod)
    return counting


async def _remove(kube: Kube, pool: Pool, pod: Manifest) -> bool:
    name = pod["metadata"]["name"]
    why = "had ended" if has_ended(pod) else _DIRTY if is_dirty(pod) else "was in back-off after OOMs"
    try:
        if not await kube.delete_pod(pod):
            return False
    except KubeError as error:
        # The kubelet restarts its worker in the end, and meanwhile the pool's status has to say why it waits.
        log.warning("Pool %s: could not remove pod %s, which %s: %s", pool.key, name, why, error)
        return False
    log.info("Pool %s: removed pod %s, which %s", pool.key, name, why)
    if why == _DIRTY:
        message = f"Replaced pod {name}, which {why}."
        await post_event(kube, pool, f"replaced-{pod['metadata']['uid']}", "Warning", "PodReplaced", message)
    return True
