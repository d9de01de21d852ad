"""The QueueWorker resource. The CRD has validated it and filled in its defaults, so none are repeated here."""

from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import msgspec

GROUP = "queueworker.dev"
VERSION = "v1alpha1"
KIND = "QueueWorker"
PLURAL = "queueworkers"

POOL_LABEL = f"{GROUP}/pool"
WORKER_CONTAINER = "worker"
MANAGER = "queueworker-operator"

SCHEMA_NOT_READY = "SchemaNotReady"

Manifest = dict[str, Any]


def timestamp(moment: datetime) -> str:
    """In the API server's format, such as 2030-01-31T09:00:00Z. Two of these can be compared as text."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


class PoolKey(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class SecretKeyRef(msgspec.Struct, frozen=True):
    name: str
    key: str


class SecretKeys(msgspec.Struct, frozen=True, rename="camel"):
    """Which key of the Secret holds each part of the connection."""

    secret_name: str
    host: str | None = None
    port: str | None = None
    user: str | None = None
    password: str | None = None
    dbname: str | None = None


class DatabaseSource(msgspec.Struct, frozen=True, rename="camel"):
    secret_key_ref: SecretKeyRef | None = None
    dsn: str | None = None
    secret_keys: SecretKeys | None = None
    ca_secret_key_ref: SecretKeyRef | None = None
    client_certificate_secret_name: str | None = None
    operator_secret_key_ref: SecretKeyRef | None = None


class Autoscaling(msgspec.Struct, frozen=True, rename="camel"):
    min_replicas: int
    max_replicas: int
    target_wait: str | int
    scale_down_delay: str | int
    fallback_replicas: int = 1  # the previous release's CRD lacks this field


class Spec(msgspec.Struct, frozen=True, rename="camel"):
    image: str
    app: str
    database: DatabaseSource
    strict_order: bool
    replicas: int
    paused: bool
    concurrency: int
    async_concurrency: int
    memory: str | int
    max_jobs: int
    max_time: str | int
    memory_guard: bool
    shutdown_timeout: str | int
    keep_succeeded: str | int
    # The previous release's CRD lacks these two fields, and the operator may be upgraded before the CRD.
    threads: int = 1
    halt_on_failures: bool = True
    queues: tuple[str, ...] = ()
    autoscaling: Autoscaling | None = None
    recycle_memory: str | int | None = None
    cpu: Any = None  # the CRD cannot limit it to a string or a number
    strategy: Manifest = {}
    disruption_budget: Manifest = {}
    template: Manifest = {}


class Metadata(msgspec.Struct, frozen=True, rename="camel"):
    namespace: str
    name: str
    uid: str
    generation: int
    labels: dict[str, str] = {}
    deletion_timestamp: str | None = None


class Pool(msgspec.Struct, frozen=True):
    metadata: Metadata
    spec: Spec
    status: Manifest = {}

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        return msgspec.convert(manifest, cls)

    @property
    def key(self) -> PoolKey:
        return PoolKey(self.metadata.namespace, self.metadata.name)

    @property
    def reference(self) -> Manifest:
        return {"apiVersion": f"{GROUP}/{VERSION}", "kind": KIND, "name": self.metadata.name, "uid": self.metadata.uid}

    @property
    def selector(self) -> str:
        return f"{POOL_LABEL}={self.metadata.name}"


class Problem(Exception):
    """Why a pool does not work. Its status shows the `reason`, such as SecretMissing, and the `message`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
