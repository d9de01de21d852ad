"""kopf does the watching, and nothing else.

Only `on.event` is used. Its other handlers keep annotations or a finalizer on each pool, and a finalizer would block
deletion once the operator has been uninstalled.
"""

import asyncio
from typing import Any

import kopf

from queueworker_operator.databases.shared import Databases
from queueworker_operator.kube.api import DEPLOYMENTS, PODS, POOLS, WATCHED, Kube, Resource
from queueworker_operator.loop.controller import Controller
from queueworker_operator.loop.liveness import Liveness
from queueworker_operator.pool import POOL_LABEL, Manifest, PoolKey
from queueworker_operator.rules.deaths import oom_deaths


class Controllers:
    """Starts a pool's controller at the first sign of the pool, which may be an event of one of its pods."""

    def __init__(self, kube: Kube) -> None:
        self.running: dict[PoolKey, Controller] = {}
        self._kube, self._databases = kube, Databases()
        self._tasks: set[asyncio.Task[None]] = set()

    def wake(self, key: PoolKey) -> Controller:
        if key not in self.running:
            self.running[key] = Controller(key, self._kube, self._databases)
            task = asyncio.create_task(self._run(key))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self.running[key].wake()
        return self.running[key]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _run(self, key: PoolKey) -> None:
        try:
            await self.running[key].run()
        finally:
            del self.running[key]


def build_registry(controllers: Controllers, liveness: Liveness) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    # kopf's default would fall back to whatever kubeconfig it finds.
    kopf.on.login(registry=registry)(kopf.login_with_service_account)

    def receive(resource: Resource, event: kopf.RawEvent) -> Manifest:
        manifest = dict[str, Any](event["object"])
        liveness.audits[resource].note(manifest["metadata"])
        return manifest

    @kopf.on.probe(registry=registry)
    async def alive(**_: Any) -> None:
        if problem := liveness.problem(controllers.running.values()):
            raise kopf.PermanentError(problem)

    # kopf gives tasks that it does not know five seconds to end, and ours never would.
    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        liveness.close()
        await controllers.stop()

    @kopf.on.event(*POOLS, registry=registry)
    async def pool_changed(event: kopf.RawEvent, **_: Any) -> None:
        metadata = receive(POOLS, event)["metadata"]
        key = PoolKey(metadata["namespace"], metadata["name"])
        controller = controllers.running.get(key)
        if not (controller and controller.has_written(metadata["resourceVersion"])):
            controllers.wake(key)

    @kopf.on.event(*DEPLOYMENTS, registry=registry)
    async def deployment_changed(event: kopf.RawEvent, **_: Any) -> None:
        metadata = receive(DEPLOYMENTS, event)["metadata"]
        controllers.wake(PoolKey(metadata["namespace"], metadata["name"]))

    @kopf.on.event(*PODS, labels={POOL_LABEL: kopf.PRESENT}, registry=registry)
    async def pod_changed(event: kopf.RawEvent, **_: Any) -> None:
        pod = receive(PODS, event)
        controller = controllers.wake(PoolKey(pod["metadata"]["namespace"], pod["metadata"]["labels"][POOL_LABEL]))
        for death in oom_deaths(pod):
            controller.settler.add(death)

    return registry


def build_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    # Scanning would need the right to watch namespaces and CRDs.
    settings.scanning.disabled = True
    for resource, selector in WATCHED.items():
        if selector:
            settings.watching.label_selectors[resource.group, resource.version, resource.plural] = selector
    # A watch that dies silently would otherwise never be renewed.
    settings.watching.connect_timeout = 15
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    return settings
