"""Keeps Karpenter and the cluster autoscaler away from a pool's pods while they run long jobs."""

import logging

from queueworker_operator.kube.api import Kube, KubeError
from queueworker_operator.pool import Pool
from queueworker_operator.readings import Figures, Reading
from queueworker_operator.rules.long_jobs import shield_changes

log = logging.getLogger(__name__)


class Shield:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        # None until the first update, because a previous leader may have marked pods.
        self._shielded: frozenset[str] | None = None

    def is_outdated(self, reading: Reading | None) -> bool:
        """While the database cannot be read, the pods stay as they are."""
        return isinstance(reading, Figures) and reading.pods_with_long_jobs != self._shielded

    async def update(self, pool: Pool, reading: Reading | None) -> None:
        if not (isinstance(reading, Figures) and self.is_outdated(reading)):
            return
        try:
            for pod in await self._kube.list_pods(pool):
                if changes := shield_changes(pool, pod, reading.pods_with_long_jobs):
                    await self._kube.annotate_pod(pod, changes)
        except KubeError as error:
            log.warning("Pool %s: could not mark the pods that run long jobs: %s", pool.key, error)
        else:
            self._shielded = reading.pods_with_long_jobs
