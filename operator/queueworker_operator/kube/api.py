"""Every request that the operator makes to the API server, watches aside. The chart's role mirrors it.

Manifests stay plain JSON: importing the client's generated models would triple the operator's memory.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple

import aiohttp
from kubernetes.aio.client.api_client import ApiClient

from queueworker_operator.pool import GROUP, MANAGER, PLURAL, POOL_LABEL, VERSION, Manifest, Pool, PoolKey

TIMEOUT = 15
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class Resource(NamedTuple):
    group: str
    version: str
    plural: str

    def path(self, namespace: str | None, name: str | None = None) -> str:
        root = f"/apis/{self.group}" if self.group else "/api"
        parts = root, self.version, namespace and f"namespaces/{namespace}", self.plural, name
        return "/".join(part for part in parts if part)


POOLS = Resource(GROUP, VERSION, PLURAL)
DEPLOYMENTS = Resource("apps", "v1", "deployments")
BUDGETS = Resource("policy", "v1", "poddisruptionbudgets")
PODS = Resource("", "v1", "pods")
SECRETS = Resource("", "v1", "secrets")
EVENTS = Resource("", "v1", "events")
LEASES = Resource("coordination.k8s.io", "v1", "leases")
# Each with its label selector.
WATCHED = {POOLS: "", DEPLOYMENTS: POOL_LABEL, PODS: POOL_LABEL}


class KubeError(Exception):
    """The API server refused a request or, without a `status`, did not answer it."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Kube:
    def __init__(self, client: ApiClient, may_write: Callable[[], bool] = lambda: True) -> None:
        self._client, self._may_write = client, may_write
        self._is_openshift: bool | None = None

    async def get_pool(self, key: PoolKey) -> Pool | None:
        # The name may come from a pod's label, which can be empty. The path would then be that of the list.
        manifest = await self._get(POOLS.path(*key)) if key.name else None
        return Pool.from_manifest(manifest) if manifest else None

    async def write_status(self, pool: Pool, status: Manifest) -> str:
        """Return the version that this gave the pool."""
        manifest = {
            "apiVersion": pool.reference["apiVersion"],
            "kind": pool.reference["kind"],
            "metadata": {"name": pool.metadata.name},
            "status": status,
        }
        written = await self._apply(f"{POOLS.path(*pool.key)}/status", manifest)
        return str(written["metadata"]["resourceVersion"])

    async def get_deployment(self, key: PoolKey) -> Manifest | None:
        return await self._get(DEPLOYMENTS.path(*key))

    async def apply_deployment(self, key: PoolKey, manifest: Manifest) -> Manifest:
        return await self._apply(DEPLOYMENTS.path(*key), manifest)

    async def scale_deployment(self, key: PoolKey, replicas: int) -> Manifest:
        return await self._merge(DEPLOYMENTS.path(*key), {"spec": {"replicas": replicas}})

    async def get_budget(self, namespace: str, name: str) -> Manifest | None:
        return await self._get(BUDGETS.path(namespace, name))

    async def apply_budget(self, budget: Manifest) -> Manifest:
        return await self._apply(BUDGETS.path(budget["metadata"]["namespace"], budget["metadata"]["name"]), budget)

    async def delete_budget(self, budget: Manifest) -> None:
        with _tolerating(HTTPStatus.NOT_FOUND):
            await self._request("DELETE", BUDGETS.path(budget["metadata"]["namespace"], budget["metadata"]["name"]))

    async def is_openshift(self) -> bool:
        """Asked once. Every account may see which API groups there are."""
        if self._is_openshift is None:
            self._is_openshift = await self._get("/apis/security.openshift.io") is not None
        return self._is_openshift

    async def list_pods(self, pool: Pool) -> list[Manifest]:
        return await self.select_pods(pool.metadata.namespace, pool.selector)

    async def select_pods(self, namespace: str, selector: str) -> list[Manifest]:
        # Version 0 is answered from the API server's cache.
        pods = await self._request(
            "GET", PODS.path(namespace), query={"labelSelector": selector, "resourceVersion": "0"}
        )
        return list(pods["items"])

    async def annotate_pod(self, pod: Manifest, annotations: Mapping[str, str | None]) -> None:
        """A value of None removes the annotation."""
        with _tolerating(HTTPStatus.NOT_FOUND):
            await self._merge(_pod_path(pod), {"metadata": {"annotations": dict(annotations)}})

    async def delete_pod(self, pod: Manifest) -> bool:
        """Returns False if the pod has changed since it was read: it may be running jobs again, or have a new death."""
        options = {"preconditions": {name: pod["metadata"][name] for name in ("uid", "resourceVersion")}}
        with _tolerating(HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            await self._request("DELETE", _pod_path(pod), options)
            return True
        return False

    async def list_versions(self, resource: Resource, namespaces: Sequence[str]) -> dict[str, str]:
        """The version of each watched object by its UID, in these namespaces or else in all."""
        versions: dict[str, str] = {}
        for path in [resource.path(namespace) for namespace in namespaces] or [resource.path(None)]:
            listed = await self._request("GET", path, query={"labelSelector": WATCHED[resource]}, accept=METADATA_ONLY)
            versions |= {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in listed["items"] or ()}
        return versions

    async def get_secret(self, namespace: str, name: str) -> Manifest | None:
        return await self._get(SECRETS.path(namespace, name))

    async def create_event(self, event: Manifest) -> None:
        """Does nothing if an Event of that name exists, so it is safe to repeat."""
        with _tolerating(HTTPStatus.CONFLICT):
            await self._request("POST", EVENTS.path(event["metadata"]["namespace"]), event)

    async def get_lease(self, namespace: str, name: str) -> Manifest | None:
        return await self._get(LEASES.path(namespace, name))

    async def write_lease(self, lease: Manifest) -> None:
        """Refused with a conflict if another replica has written it since it was read."""
        metadata = lease["metadata"]
        if "resourceVersion" in metadata:
            await self._request("PUT", LEASES.path(metadata["namespace"], metadata["name"]), lease)
        else:
            await self._request("POST", LEASES.path(metadata["namespace"]), lease)

    async def _get(self, path: str) -> Manifest | None:
        with _tolerating(HTTPStatus.NOT_FOUND):
            return await self._request("GET", path)
        return None

    async def _apply(self, path: str, manifest: Manifest) -> Manifest:
        query = {"fieldManager": MANAGER, "force": "true", "fieldValidation": "Strict"}
        return await self._request("PATCH", path, manifest, query=query, content_type="application/apply-patch+yaml")

    async def _merge(self, path: str, patch: Manifest) -> Manifest:
        return await self._request("PATCH", path, patch, content_type="application/merge-patch+json")

    async def _request(
        self,
        method: str,
        path: str,
        body: Manifest | None = None,
        *,
        query: dict[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> Manifest:
        request = await self._client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": accept, "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        # A process that was frozen may have lost the Lease meanwhile, and runs on briefly before it is cancelled.
        if method != "GET" and not self._may_write():
            raise KubeError(f"{method} {path} was not sent, because this replica no longer leads")
        try:
            response = await self._client.call_api(*request, _request_timeout=TIMEOUT)
            content: bytes = await response.read()  # type: ignore[no-untyped-call]
        except (aiohttp.ClientError, TimeoutError) as error:
            raise KubeError(f"the API server did not answer {method} {path}: {error!r}") from error
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise KubeError(_refusal(content), response.status)
        return dict(json.loads(content))


def applied_version(manifest: Manifest) -> object:
    """A value that changes when somebody edits a field that we apply. resourceVersion also changes with the status."""
    return [manifest["metadata"].get(name) for name in ("uid", "generation", "labels", "ownerReferences")]


def _refusal(content: bytes) -> str:
    with suppress(ValueError, KeyError):
        return str(json.loads(content)["message"])
    return content.decode(errors="replace")


@contextmanager
def _tolerating(*statuses: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except KubeError as error:
        if error.status not in statuses:
            raise


def _pod_path(pod: Manifest) -> str:
    return PODS.path(pod["metadata"]["namespace"], pod["metadata"]["name"])
