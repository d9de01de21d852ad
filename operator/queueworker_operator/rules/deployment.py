"""From a pool's spec to its Deployment. The same spec always gives the same manifest, so nothing rolls by accident."""

from msgspec.structs import replace

from queueworker_operator.pool import GROUP, Manifest, Pool
from queueworker_operator.rules.draining import GRACE_PERIOD, grace_period, with_native_sidecars
from queueworker_operator.rules.labels import owned_metadata, pod_labels, pod_selector
from queueworker_operator.rules.merging import in_order_of_use, merge
from queueworker_operator.rules.worker_container import METRICS_PORT, worker_container
from queueworker_operator.rules.worker_database import certificate_files

# The worker image's user. It is set here as well, so that an image built for root also runs.
USER = {"runAsUser": 65532, "runAsGroup": 65532}
SCRATCH_VOLUME = "tmp"
SECRET_VERSION = f"{GROUP}/secret-version"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"


def deployed_secret_version(deployment: Manifest) -> str | None:
    annotations = deployment.get("spec", {}).get("template", {}).get("metadata", {}).get("annotations", {})
    version: str | None = annotations.get(SECRET_VERSION)
    return version


def build_deployment(pool: Pool, replicas: int, version_of_secret: str | None) -> Manifest:
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": owned_metadata(pool, pool.metadata.name),
        "spec": {
            "replicas": replicas,
            "selector": pod_selector(pool),
            "strategy": _strategy(pool.spec.strategy),
            "template": _pod_template(pool, version_of_secret),
        },
    }


def leaving_the_user_open(pool: Pool) -> Pool:
    """For OpenShift, which gives each namespace its own UIDs and refuses a pod that asks for another."""
    pod = pool.spec.template.get("spec") or {}
    context = dict.fromkeys(USER) | (pod.get("securityContext") or {})  # None removes ours
    template = pool.spec.template | {"spec": pod | {"securityContext": context}}
    return replace(pool, spec=replace(pool.spec, template=template))


def _strategy(asked: Manifest) -> Manifest:
    if asked.get("type") == "Recreate":
        return asked
    steps = {"maxSurge": "25%"} | asked.get("rollingUpdate", {})
    # A working pod goes only once its replacement is ready, if there is room for both.
    has_room = int(str(steps["maxSurge"]).removesuffix("%")) > 0
    return {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0 if has_room else 1} | steps}


def _pod_template(pool: Pool, version_of_secret: str | None) -> Manifest:
    ours = _our_template(pool)
    if version_of_secret:
        ours["metadata"]["annotations"][SECRET_VERSION] = version_of_secret
    template = merge(merge(ours, certificate_files(pool)), pool.spec.template)

    metadata, pod = template["metadata"], template["spec"]
    metadata["labels"] |= pod_selector(pool)["matchLabels"]
    if not _is_well_formed(pod):
        return {"metadata": metadata, "spec": pod}
    _declare_scratch_space(metadata["annotations"], pod["volumes"])
    pod[GRACE_PERIOD] = grace_period(pool.spec)
    worker = pod["containers"][0]
    worker["env"] = in_order_of_use(worker["env"])
    return {"metadata": metadata, "spec": with_native_sidecars(pod)}


def _our_template(pool: Pool) -> Manifest:
    return {
        "metadata": {
            "labels": pod_labels(pool),
            "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": str(METRICS_PORT)},
        },
        "spec": {
            "automountServiceAccountToken": False,
            # A Service named queueworker-metrics would otherwise set QUEUEWORKER_METRICS_PORT.
            "enableServiceLinks": False,
            "securityContext": {"runAsNonRoot": True, **USER, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [worker_container(pool)],
            "volumes": [{"name": SCRATCH_VOLUME, "emptyDir": {}}],
        },
    }


def _is_well_formed(pod: Manifest) -> bool:
    """The previous release's CRD accepts any template. We pass a malformed one on, for the API server to explain."""

    def is_list(items: object) -> bool:
        return isinstance(items, list) and all(isinstance(each, dict) for each in items)

    lists = pod["containers"], pod["volumes"], pod.get("initContainers", [])
    return all(map(is_list, lists)) and is_list(pod["containers"][0]["env"])


def _declare_scratch_space(annotations: dict[str, str], volumes: list[Manifest]) -> None:
    """The cluster autoscaler keeps the node of a pod that has an emptyDir, unless this annotation lists that volume."""
    if any(volume.get("name") == SCRATCH_VOLUME and "emptyDir" in volume for volume in volumes):
        names = {SCRATCH_VOLUME, *annotations.get(SAFE_TO_EVICT, "").split(",")} - {""}
        annotations[SAFE_TO_EVICT] = ",".join(sorted(names))
