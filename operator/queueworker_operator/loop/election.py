"""Lets one replica of the operator act at a time.

The Kubernetes client's own election is not used. It never releases the Lease, it relies on the wall clock, and it
keeps leading while a renewal hangs.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from time import monotonic

from queueworker_operator.kube.api import Kube, KubeError
from queueworker_operator.rules.lease import Sighting, held_by, may_be_running, released, sighted

log = logging.getLogger(__name__)

# A leader stops 10 s after it sent its last successful renewal. A standby starts 15 s after it saw that renewal.
LEADS_FOR = 10
LEASE_DURATION = 15
RENEW_INTERVAL = 2
STANDBY_INTERVAL = 1
# Leaves time for a second try when a connection has died silently.
TRY_TIMEOUT = 4

Work = Callable[[], Coroutine[None, None, None]]


class Election:
    def __init__(self, kube: Kube, namespace: str, name: str, replica: str, predecessors: str | None = None) -> None:
        """`predecessors` selects the pods of an earlier release, which act without asking for the Lease."""
        self.lease = f"{namespace}/{name}"
        self.has_seen_lease = False
        self._kube, self._namespace, self._name = kube, namespace, name
        self._replica, self._predecessors = replica, predecessors
        self._sighting = Sighting()
        self._leads_until = -math.inf
        self._last_news = ""

    def is_leading(self) -> bool:
        """Computed from the clock and not stored, so a process that wakes from a long freeze gets False at once."""
        return monotonic() < self._leads_until

    async def run(self, work: Work) -> None:
        """Run `work` whenever this replica leads, until cancelled. An API server that is away only pauses it."""
        try:
            while True:
                await self._try_to_hold()
                if self.is_leading():
                    await self._lead(work)
                await asyncio.sleep(STANDBY_INTERVAL)
        finally:
            await self._release()

    async def _lead(self, work: Work) -> None:
        async with asyncio.TaskGroup() as tasks:
            working = tasks.create_task(work())
            while self.is_leading():
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._leads_until - monotonic()):
                        await asyncio.sleep(RENEW_INTERVAL)
                        await self._try_to_hold()
            working.cancel()
        self._tell(logging.WARNING, f"No longer leading: the Lease {self.lease} was not renewed")

    async def _try_to_hold(self) -> None:
        try:
            async with asyncio.timeout(TRY_TIMEOUT):
                await self._hold_if_open()
        except TimeoutError:
            self._tell(logging.WARNING, f"Could not get the Lease {self.lease}: no answer in {TRY_TIMEOUT} s")
        except KubeError as error:
            # A conflict only means that another replica was quicker.
            if error.status != HTTPStatus.CONFLICT:
                self._tell(logging.WARNING, f"Could not get the Lease {self.lease}: {error}")

    async def _hold_if_open(self) -> None:
        lease = await self._kube.get_lease(self._namespace, self._name)
        self.has_seen_lease = True
        self._sighting = sighted(self._sighting, lease, monotonic())
        if not self._sighting.is_open_to(self._replica, monotonic()):
            self._leads_until = -math.inf
            self._tell(logging.INFO, f"Standing by: {self._sighting.holder} leads")
        elif not self.is_leading() and (predecessor := await self._running_predecessor()):
            self._tell(logging.INFO, f"Standing by until {predecessor}, which takes no Lease, has stopped")
        else:
            lease = lease or {"metadata": {"namespace": self._namespace, "name": self._name}}
            sent = monotonic()
            await self._kube.write_lease(held_by(self._replica, lease, LEASE_DURATION, datetime.now(UTC)))
            self._leads_until = sent + LEADS_FOR
            self._tell(logging.INFO, f"Leading, with the Lease {self.lease}")

    async def _running_predecessor(self) -> str | None:
        pods = await self._kube.select_pods(self._namespace, self._predecessors) if self._predecessors else []
        return next((pod["metadata"]["name"] for pod in pods if may_be_running(pod, datetime.now(UTC))), None)

    async def _release(self) -> None:
        """Give the Lease back, so that the standby need not wait 15 s for it to run out."""
        self._leads_until = -math.inf
        with suppress(KubeError, TimeoutError):
            async with asyncio.timeout(TRY_TIMEOUT):
                lease = await self._kube.get_lease(self._namespace, self._name)
                if lease and lease.get("spec", {}).get("holderIdentity") == self._replica:
                    await self._kube.write_lease(released(lease))

    def _tell(self, level: int, news: str) -> None:
        if news != self._last_news:
            log.log(level, "%s", news)
        self._last_news = news


class Unopposed:
    """Stands in for the election when the operator runs without --lease, as a single replica."""

    lease = ""
    has_seen_lease = True

    def is_leading(self) -> bool:
        return True

    async def run(self, work: Work) -> None:
        await work()
