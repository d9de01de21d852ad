"""Pools and pods as the API server would hand them to the operator."""

from pathlib import Path
from typing import Any

import yaml

from queueworker.rules import flight_record
from queueworker.units import MIB
from queueworker_operator.pool import Manifest, Pool

ROOT = Path(__file__).parents[2]
CRD = ROOT / "crds/queueworkers.yaml"
SCHEMA = yaml.safe_load(CRD.read_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
DEFAULTS = {name: field["default"] for name, field in SCHEMA["spec"]["properties"].items() if "default" in field}


def pool(*, status: Manifest | None = None, **spec: Any) -> Pool:
    required = {"image": "shop:1", "app": "shop.jobs:app", "database": {"secretKeyRef": {"name": "db", "key": "url"}}}
    metadata = {"namespace": "shop", "name": "mail", "uid": "pool-uid", "generation": 3}
    return Pool.from_manifest({"metadata": metadata, "spec": DEFAULTS | required | spec, "status": status or {}})


def pod(*, metadata: Manifest | None = None, **worker: Any) -> Manifest:
    return {
        "metadata": {"namespace": "shop", "name": "mail-1", "uid": "pod-uid"} | (metadata or {}),
        "status": {"containerStatuses": [{"name": "worker", "image": "shop:1", "ready": False} | worker]},
    }


def ended(worker_id: str = "a" * 16, *, job: int = 0, used: int = 0, limit: int = 256, **changes: Any) -> Manifest:
    """The state of a container that ran out of memory, while idle or with this job. Sizes are MiB."""
    record = (
        flight_record.blank(worker_id, limit=limit * MIB, seats=1)
        .replace(flight_record.JOB % 0, flight_record.JOB % job)
        .replace(flight_record.USAGE % (0, 0), flight_record.USAGE % (used, 0))
    )
    oom = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": "2030-01-01T12:00:00Z", "message": record.decode()}
    return {"terminated": oom | changes}
