"""The two things that the operator does to pods itself. All else is left to their Deployment."""

import logging
from collections.abc import Callable, Mapping, Sequence

from queueworker_operator.kube.api import DELETION_COST, Kube, KubeError
from queueworker_operator.pool import Manifest, Pool
from queueworker_operator.rules.deaths import OomDeath, is_held_back_by_ooms, oom_deaths

log = logging.getLogger(__name__)


async def spare_busy_pods(kube: Kube, pool: Pool, jobs_by_pod: Mapping[str, int]) -> None:
    """Have the ReplicaSet remove idle pods first."""
    for pod in await kube.list_pods(pool):
        cost = jobs_by_pod.get(pod["metadata"]["uid"], 0)
        if _is_of(pool, pod) and pod["metadata"].get("annotations", {}).get(DELETION_COST, "0") != str(cost):
            await kube.set_deletion_cost(pod, cost)


async def replace_held_back_pods(
    kube: Kube, pool: Pool, pods: Sequence[Manifest], is_settled: Callable[[OomDeath], bool]
) -> None:
    """A new pod starts without back-off. The old one holds the only record of its OOM, so that is settled first."""
    for pod in pods:
        is_due = _is_of(pool, pod) and is_held_back_by_ooms(pod) and all(map(is_settled, oom_deaths(pod)))
        name = pod["metadata"]["name"]
        try:
            if is_due and await kube.delete_pod(pod):
                log.info("Pool %s: replaced pod %s, which was in back-off after OOMs", pool.key, name)
        except KubeError as error:
            # The kubelet restarts it in the end, and meanwhile the pool's status has to say why it waits.
            log.warning("Pool %s: could not replace pod %s, which is in back-off after OOMs: %s", pool.key, name, error)


def _is_of(pool: Pool, pod: Manifest) -> bool:
    """Any pod can carry the pool's label, for example a copy made for debugging."""
    replica_set = f"{pool.metadata.name}-{pod['metadata']['labels'].get('pod-template-hash')}"
    return any(owner["name"] == replica_set for owner in pod["metadata"].get("ownerReferences", ()))
