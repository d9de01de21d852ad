"""The labels of what the operator makes for a pool: ours, and those of the pool itself."""

from fnmatch import fnmatchcase

from queueworker_operator.pool import MANAGER, POOL_LABEL, Manifest, Pool

# Never copied from the pool. Argo CD, Flux and the like delete objects that have these labels and are not in Git.
TRACKING = (
    "*argoproj.io/*",
    "*.fluxcd.io/*",
    "fluxcd.io/*",
    "applyset.kubernetes.io/*",
    "*kapp.k14s.io/*",
    "objectset.rio.cattle.io/*",
    "config*.gke.io/*",
    "skaffold.dev/*",
    "tanka.dev/*",
)
# Not copied to pods. These change with every release of a chart, and would roll the pool each time.
VERSIONS = ("helm.sh/chart", "chart", "app.kubernetes.io/version")


def pod_selector(pool: Pool) -> Manifest:
    return {"matchLabels": {POOL_LABEL: pool.metadata.name}}


def owned_metadata(pool: Pool, name: str) -> Manifest:
    """For an object that is deleted with the pool."""
    return {
        "namespace": pool.metadata.namespace,
        "name": name,
        "labels": _labels(pool, leaving_out=TRACKING),
        "ownerReferences": [pool.reference | {"controller": True, "blockOwnerDeletion": True}],
    }


def pod_labels(pool: Pool) -> dict[str, str]:
    """A change to these rolls the pool."""
    return _labels(pool, leaving_out=(*TRACKING, *VERSIONS, "pod-template-hash"))


def _labels(pool: Pool, leaving_out: tuple[str, ...]) -> dict[str, str]:
    theirs = {
        name: value
        for name, value in pool.metadata.labels.items()
        if not any(fnmatchcase(name, pattern) for pattern in leaving_out)
    }
    return theirs | {
        POOL_LABEL: pool.metadata.name,
        "app.kubernetes.io/name": "queueworker",
        # Argo CD before version 3 tracks by this one, so the pool's own value must not get through.
        "app.kubernetes.io/instance": pool.metadata.name,
        "app.kubernetes.io/managed-by": MANAGER,
    }
