"""Writes a pool's status only when it has changed, and not often: each write goes to etcd and to every watcher."""

import logging
import math
from time import monotonic

from queueworker_operator.kube.api import Kube
from queueworker_operator.pool import Manifest, Pool
from queueworker_operator.rules.conditions import ready_condition

log = logging.getLogger(__name__)

# Somebody may be waiting for a condition. Nobody waits for a count, and a busy pool's never stop changing.
SECONDS_BETWEEN_CONDITIONS = 2
SECONDS_BETWEEN_FIGURES = 4


class StatusWriter:
    def __init__(self, kube: Kube) -> None:
        self.written_version: str | None = None
        self._kube = kube
        self._written_at = -math.inf

    @property
    def takes_figures(self) -> bool:
        return monotonic() - self._written_at >= SECONDS_BETWEEN_FIGURES

    async def write(self, pool: Pool, status: Manifest) -> float:
        """Return how soon to come back with a status that had to wait; infinity if none had to."""
        if status == pool.status:
            return math.inf
        is_news = status["conditions"] != pool.status.get("conditions")
        pause = SECONDS_BETWEEN_CONDITIONS if is_news else SECONDS_BETWEEN_FIGURES
        if (wait := self._written_at + pause - monotonic()) > 0:
            return wait
        self.written_version = await self._kube.write_status(pool, status)
        self._written_at = monotonic()
        if (ready := ready_condition(status))["reason"] != ready_condition(pool.status).get("reason"):
            log.info("Pool %s: %s: %s", pool.key, ready["reason"], ready["message"])
        return math.inf
