"""Records in the database what became of the jobs of a pod that ran out of memory or was evicted.

Each death gets a task that retries until it succeeds, because kopf delivers an event only once and the pod may go.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from queueworker.storage.connections.database import Database
from queueworker.storage.workers.oom import Settlement, settle_eviction, settle_oom
from queueworker.units import format_size
from queueworker_operator.databases.shared import Databases
from queueworker_operator.kube.api import Kube, KubeError
from queueworker_operator.kube.events import build_event
from queueworker_operator.pool import PoolKey, Problem
from queueworker_operator.rules.deaths import Death, EvictedPod, OomDeath, describe
from queueworker_operator.rules.memory import Oom

log = logging.getLogger(__name__)

RETRY_INTERVAL = 1
# Pauses stay well below a lease. After a database outage, the real cause is then recorded before a worker's rescue.
RETRY_GROWTH = 1.1
LONGEST_RETRY_INTERVAL = 10
# The operator may never be able to read a pool's database. Without this limit, tasks and dead pods would pile up.
GIVE_UP_AFTER = 3600
EVENT_TRIES = 10
# Each watch event of a pod shows its last death again. If we have forgotten it, settling it twice changes nothing.
DEATHS_REMEMBERED = 1000


class Settler:
    def __init__(self, key: PoolKey, kube: Kube, databases: Databases, on_settled: Callable[[], None]) -> None:
        self.oom_kills = self.evictions = 0
        self.settled = 0  # deaths, including those that turned out to need nothing
        self.last_oom: Oom | None = None
        self._on_settled = on_settled
        self._key, self._kube, self._databases = key, kube, databases
        self._known: deque[str] = deque(maxlen=DEATHS_REMEMBERED)
        self._unsettled: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, death: Death) -> None:
        if death.identity not in self._known:
            self._known.append(death.identity)
            self._unsettled.add(death.identity)
            settling = self._settle_oom(death) if isinstance(death, OomDeath) else self._settle_eviction(death)
            task = asyncio.create_task(settling)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def has_settled(self, death: Death) -> bool:
        return death.identity in self._known and death.identity not in self._unsettled

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _settle_oom(self, death: OomDeath) -> None:
        if settlement := await self._write(death, partial(settle_oom, record=death.record, pod_uid=death.pod_uid)):
            self.oom_kills += 1
            self.last_oom = Oom(datetime.now(UTC), format_size(death.record.memory.limit), describe(death, settlement))
            await self._report(f"{death.pod_name}.oom-{death.record.worker_id}", "OOMKilled", self.last_oom.message)

    async def _settle_eviction(self, death: EvictedPod) -> None:
        settle = partial(settle_eviction, evicted=death.eviction, record=death.record, pod_uid=death.pod_uid)
        settlement = await self._write(death, settle) or Settlement()
        if death.always_report or settlement != Settlement():
            self.evictions += 1
            await self._report(f"{death.pod_name}.evicted", "Evicted", describe(death, settlement))

    async def _write(self, death: Death, settle: Callable[[Database], Settlement | None]) -> Settlement | None:
        settlement, has_warned = None, False
        waited, pause = 0.0, float(RETRY_INTERVAL)
        while waited < GIVE_UP_AFTER:
            # Looked up each time: the pool's Secret may not have been read yet, or may be corrected meanwhile.
            if database := self._databases.of(self._key):
                try:
                    settlement = await database.run(settle)
                    break
                except Problem as problem:
                    if not has_warned:
                        log.warning("Pool %s: the jobs of pod %s have to wait: %s", self._key, death.pod_name, problem)
                    has_warned = True
            await asyncio.sleep(pause)
            waited, pause = waited + pause, min(pause * RETRY_GROWTH, LONGEST_RETRY_INTERVAL)
        else:
            log.warning("Pool %s: the jobs of pod %s are left to their lease", self._key, death.pod_name)
        self._unsettled.discard(death.identity)
        self.settled += 1
        self._on_settled()
        return settlement

    async def _report(self, name: str, reason: str, message: str) -> None:
        log.warning("Pool %s: %s", self._key, message)
        now = datetime.now(UTC)
        for tries_left in reversed(range(EVENT_TRIES)):
            try:
                if pool := await self._kube.get_pool(self._key):
                    await self._kube.create_event(build_event(pool, name, "Warning", reason, message, now))
                return
            except KubeError as error:
                if not tries_left:
                    log.warning("Pool %s: gave up the Event %s: %s", self._key, name, error)
            await asyncio.sleep(RETRY_INTERVAL)
