"""After a change to the pod template, even a pool at zero starts one pod, to declare its schedules and test its image.

Two labels on the Deployment hold a hash of the template, and whether a pod of it has been ready. They are not
annotations, because changing one of those would raise the Deployment's generation.
"""

import hashlib
import json

from queueworker_operator.pool import GROUP, Manifest
from queueworker_operator.rules.conditions import is_rolled_out

_TEMPLATE = f"{GROUP}/template"
_TRIED = f"{GROUP}/tried"


def template_labels(template: Manifest, existing: Manifest) -> dict[str, str]:
    """The labels for a Deployment that is to have this pod template."""
    version = hashlib.sha256(json.dumps(template, sort_keys=True).encode()).hexdigest()[:16]
    labels, pods = existing.get("metadata", {}).get("labels", {}), existing.get("spec", {}).get("replicas", 0)
    has_run = labels.get(_TRIED) == "true" or (pods > 0 and is_rolled_out(existing, pods))
    return {_TEMPLATE: version, _TRIED: str(has_run and labels.get(_TEMPLATE) == version).lower()}


def is_tried(labels: dict[str, str]) -> bool:
    return labels[_TRIED] == "true"
