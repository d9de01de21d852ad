"""kopf does the watching, and nothing else.

Only `on.event` is used. Its other handlers keep annotations or a finalizer on each pool, and a finalizer would block
deletion once the operator has been uninstalled.
"""

import asyncio
import itertools
from collections.abc import Collection
from typing import Any

import kopf

from queueworker_operator.kube.api import DEPLOYMENTS, PODS, POOLS, WATCHED, Resource
from queueworker_operator.loop.controllers import Controllers
from queueworker_operator.loop.liveness import Liveness
from queueworker_operator.pool import POOL_LABEL, Manifest, PoolKey
from queueworker_operator.rules.deaths import deaths

RETRY_INTERVAL = 3


def build_registry(
    controllers: Controllers, liveness: Liveness, duties: Collection[asyncio.Task[None]]
) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    # kopf's default would fall back to whatever kubeconfig it finds.
    kopf.on.login(registry=registry)(kopf.login_with_service_account)

    def receive(resource: Resource, event: kopf.RawEvent) -> Manifest:
        manifest = dict[str, Any](event["object"])
        liveness.audits[resource].note(manifest["metadata"])
        return manifest

    # At shutdown kopf waits 5 s for other tasks to end. Ours run for ever, so cancel them to stop at once.
    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        for duty in duties:
            duty.cancel()
        await asyncio.wait(duties)

    @kopf.on.event(*POOLS, registry=registry)
    async def pool_changed(event: kopf.RawEvent, **_: Any) -> None:
        metadata = receive(POOLS, event)["metadata"]
        key = PoolKey(metadata["namespace"], metadata["name"])
        controllers.note_pool(key, exists=event["type"] != "DELETED")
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
        key = PoolKey(pod["metadata"]["namespace"], pod["metadata"]["labels"][POOL_LABEL])
        controllers.wake(key)
        for death in deaths(pod):
            controllers.add_death(key, death)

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
    # kopf would otherwise exit after a minute without the API server, and so go into a crash loop.
    settings.networking.error_backoffs = itertools.repeat(RETRY_INTERVAL)
    return settings
