"""Writes a pool's status only when it has changed, and not often: each write goes to etcd and to every watcher."""

import logging
import math
from time import monotonic

from queueworker_operator.kube.api import Kube
from queueworker_operator.kube.events import post_event
from queueworker_operator.pool import Manifest, Pool
from queueworker_operator.rules.conditions import condition_of, ready_condition

log = logging.getLogger(__name__)

# `kubectl wait` may be waiting for a condition, so that is written sooner. A busy pool's counts change all the time.
SECONDS_BETWEEN_CONDITIONS = 2
SECONDS_BETWEEN_FIGURES = 4
# These conditions post an Event when they become true, and one with this reason when they become false again.
ANNOUNCED = {"Degraded": "Recovered", "JobsFailing": "FailuresEnded"}


class StatusWriter:
    def __init__(self, kube: Kube) -> None:
        self.written_version: str | None = None
        self._kube = kube
        self._written_at = -math.inf

    @property
    def may_write_figures(self) -> bool:
        return monotonic() - self._written_at >= SECONDS_BETWEEN_FIGURES

    async def write(self, pool: Pool, status: Manifest) -> float:
        """If it is too soon after the last write, return the seconds to wait. Otherwise return infinity."""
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
        for kind in ANNOUNCED:
            await self._announce(pool, condition_of(pool.status, kind), condition_of(status, kind))
        return math.inf

    async def _announce(self, pool: Pool, before: Manifest, now: Manifest) -> None:
        suffix = f"{now.get('type', '').lower()}-{self.written_version}"
        if now.get("status") == "True" and now["reason"] != before.get("reason"):
            await post_event(self._kube, pool, suffix, "Warning", now["reason"], now["message"])
        elif (before.get("status"), now.get("status")) == ("True", "False"):
            await post_event(self._kube, pool, suffix, "Normal", ANNOUNCED[now["type"]], f"{before['reason']} is over")
