"""Writes docs/reference/crd.md from the CRD's schema: python -m tests.operator.crd_reference"""

import json
from collections.abc import Iterator

from queueworker_operator.pool import Manifest
from tests.operator.samples import ROOT, SCHEMA

PAGE = ROOT / "docs/reference/crd.md"

TEMPLATE = """\
<!-- Edit crds/queueworkers.yaml, then run: python -m tests.operator.crd_reference -->

# The QueueWorker resource

`apiVersion: queueworker.dev/v1alpha1`, `kind: QueueWorker`, short name `qw`. One resource is one pool, and
[Kubernetes](../operations/kubernetes.md) shows how to run it. `kubectl explain queueworker.spec` gives the same
descriptions.

Durations are seconds (`3600`) or have units (`90s`, `1h30m`, `7d`). Sizes are Kubernetes quantities (`512Mi`).

## spec

| Field | Type | Default | Meaning |
| --- | --- | --- | --- |
{spec}

## status

| Field | Type | Meaning |
| --- | --- | --- |
{status}
"""


def render() -> str:
    spec = (
        f"| `{path}` | {kind(field)} | {'required' if required else default(field)} | {field['description']} |"
        for path, field, required in fields(SCHEMA["spec"])
    )
    status = (f"| `{path}` | {kind(field)} | {field['description']} |" for path, field, _ in fields(SCHEMA["status"]))
    return TEMPLATE.format(spec="\n".join(spec), status="\n".join(status))


def fields(parent: Manifest, prefix: str = "") -> Iterator[tuple[str, Manifest, bool]]:
    for name, field in parent.get("properties", {}).items():
        yield prefix + name, field, name in parent.get("required", ())
        if prefix + name != "template.spec":
            yield from fields(field, f"{prefix}{name}.")


def kind(field: Manifest) -> str:
    if "x-kubernetes-preserve-unknown-fields" in field:
        return "string or number"
    if "items" in field:
        return f"list of {field['items']['type']}s"
    if "maximum" in field:
        return f"{field['minimum']} to {field['maximum']}"
    if "minimum" in field:
        return f"{field['minimum']} or more"
    return field.get("type", "string or integer")


def default(field: Manifest) -> str:
    return "`{}`".format(json.dumps(field["default"]).strip('"')) if "default" in field else ""


if __name__ == "__main__":
    PAGE.write_text(render())
