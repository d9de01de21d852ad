"""Notices what a restart of the operator would cure: a watch that delivers nothing, or a pass that never ends.

A quiet watch looks the same as a dead one, so each is checked against a plain list now and then. An API server that is
away fails no probe, since a restart would not bring it back.
"""

import asyncio
import logging
from collections.abc import Iterable, Mapping, Sequence
from time import monotonic

from queueworker_operator.kube.api import WATCHED, Kube, KubeError, Resource
from queueworker_operator.loop.controller import Controller
from queueworker_operator.pool import Manifest

log = logging.getLogger(__name__)

# Longer than kopf takes to replace a silent connection by itself.
AUDIT_INTERVAL = 90
# Every request has a deadline, and those of one pass add up to far less.
LONGEST_PASS = 300


class WatchAudit:
    """Checks the watch of one resource. It has stalled if two audits in a row find it at the same outdated version."""

    def __init__(self) -> None:
        self.has_stalled = False
        self._delivered: dict[str, str] = {}
        self._behind: dict[str, str | None] = {}
        self._unlisted: set[str] = set()

    def note(self, metadata: Manifest) -> None:
        self._delivered[metadata["uid"]] = metadata["resourceVersion"]

    def compare(self, listed: Mapping[str, str]) -> None:
        """Takes the version of each object by its UID."""
        behind = {uid: self._delivered.get(uid) for uid in listed if self._delivered.get(uid) != listed[uid]}
        self.has_stalled = bool(behind.items() & self._behind.items())
        self._behind = behind
        # Forget an object only when two lists in a row lack it. It may have been created just after the first.
        unlisted = self._delivered.keys() - listed.keys()
        for uid in unlisted & self._unlisted:
            del self._delivered[uid]
        self._unlisted = unlisted


class Liveness:
    def __init__(self, kube: Kube, namespaces: Sequence[str]) -> None:
        self.audits = {resource: WatchAudit() for resource in WATCHED}
        self._kube, self._namespaces = kube, namespaces

    def problem(self, controllers: Iterable[Controller]) -> str | None:
        for resource, audit in self.audits.items():
            if audit.has_stalled:
                return f"the watch of {resource.plural} has stalled"
        for controller in controllers:
            if controller.pass_began and monotonic() - controller.pass_began > LONGEST_PASS:
                return f"the controller of pool {controller.key} has stalled"
        return None

    async def keep_auditing(self) -> None:
        while True:
            await asyncio.sleep(AUDIT_INTERVAL)
            for resource in WATCHED:
                await self._audit(resource)

    async def _audit(self, resource: Resource) -> None:
        try:
            self.audits[resource].compare(await self._kube.list_versions(resource, self._namespaces))
        except KubeError as error:
            log.warning("Could not check the watch of %s: %s", resource.plural, error)
