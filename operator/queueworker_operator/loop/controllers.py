"""The controllers of all pools, which run only while this replica leads.

A standby watches too, and remembers the pools and deaths that it sees. When it takes over, it can therefore settle a
pod that died and was deleted while no replica was leading.
"""

import asyncio

from queueworker_operator.databases.shared import Databases
from queueworker_operator.kube.api import Kube
from queueworker_operator.loop.controller import Controller
from queueworker_operator.pool import PoolKey
from queueworker_operator.rules.deaths import Death

# A new leader settles all of these, as it cannot know which are done. Settling a death twice changes nothing.
DEATHS_NOTED = 1000


class Controllers:
    def __init__(self, kube: Kube) -> None:
        self.running: dict[PoolKey, Controller] = {}
        self._kube, self._databases = kube, Databases()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_leading = False
        self._pools: set[PoolKey] = set()
        self._deaths: dict[str, tuple[PoolKey, Death]] = {}

    async def lead(self) -> None:
        """Run a controller for each pool, until this task is cancelled."""
        self._is_leading = True
        try:
            for key in self._pools:
                self.wake(key)
            for key, death in list(self._deaths.values()):
                self.add_death(key, death)
            await asyncio.Event().wait()
        finally:
            self._is_leading = False
            await self._stop()

    def note_pool(self, key: PoolKey, *, exists: bool) -> None:
        if exists:
            self._pools.add(key)
        else:
            self._pools.discard(key)

    def wake(self, key: PoolKey) -> None:
        """Starts a pool's controller at the first sign of the pool, which may be an event of one of its pods."""
        if not self._is_leading:
            return
        if key not in self.running:
            self.running[key] = Controller(key, self._kube, self._databases)
            task = asyncio.create_task(self._run(key))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self.running[key].wake()

    def add_death(self, key: PoolKey, death: Death) -> None:
        self._deaths[death.identity] = key, death
        if len(self._deaths) > DEATHS_NOTED:
            del self._deaths[next(iter(self._deaths))]
        if self._is_leading:
            self.wake(key)
            self.running[key].settler.add(death)

    async def _run(self, key: PoolKey) -> None:
        try:
            await self.running[key].run()
        finally:
            del self.running[key]

    async def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        # A task that is cancelled before its first step cleans nothing up.
        while self.running:
            self.running.popitem()[1].settler.close()
