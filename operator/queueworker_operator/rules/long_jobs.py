"""Which pods to shield from node consolidation: those that run a long job, and only for as long as they do."""

from collections.abc import Collection, Iterable

from queueworker.storage.figures.demand import Workload
from queueworker_operator.pool import Manifest, Pool
from queueworker_operator.rules.pods import is_pod_of

# Seconds. A job that is younger when its node is chosen still gets the pod's grace period.
LONG_JOB = 60
SHIELD = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


def pods_with_long_jobs(pool: str, workloads: Iterable[Workload]) -> frozenset[str]:
    """The UIDs of the pool's pods that have had a claim for more than LONG_JOB."""
    return frozenset(
        each.pod_uid
        for each in workloads
        if each.pool == pool and each.pod_uid and max(each.ages, default=0) > LONG_JOB
    )


def shield_changes(pool: Pool, pod: Manifest, with_long_jobs: Collection[str]) -> dict[str, str | None]:
    """The annotations to change, with None for one to remove. Any that spec.template sets is left alone."""
    if not is_pod_of(pool, pod):
        return {}
    has, chosen = pod["metadata"].get("annotations", {}), pool.spec.template.get("metadata", {}).get("annotations", {})
    ours = {name: value for name, value in SHIELD.items() if name not in chosen}
    if pod["metadata"]["uid"] in with_long_jobs:
        return {name: value for name, value in ours.items() if has.get(name) != value}
    return {name: None for name, value in ours.items() if has.get(name) == value}
