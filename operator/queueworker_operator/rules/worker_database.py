"""What a pool's pods are given to reach its database: variables, and the files of its certificates."""

import hmac
from collections.abc import Mapping

import msgspec

from queueworker.storage.connections.dsn_parts import PART_VARIABLES
from queueworker_operator.pool import WORKER_CONTAINER, DatabaseSource, Manifest, Pool, SecretKeyRef

CA_DIRECTORY = "/etc/queueworker/database"
CA_FILE = "ca.crt"
CLIENT_DIRECTORY = "/etc/queueworker/database-client"
CLIENT_CERTIFICATE, CLIENT_KEY = "tls.crt", "tls.key"
# libpq refuses a key that everyone may read. It accepts 0640 if root owns the file, as it does in a Secret's volume.
KEY_MODE = 0o640
ROOT_GROUP = 0

# By name. None for one that does not exist.
Secrets = Mapping[str, Manifest | None]


def part_refs(database: DatabaseSource) -> dict[str, SecretKeyRef]:
    """Where the separate parts of the connection are, by the names of the fields in `secretKeys`."""
    if (keys := database.secret_keys) is None:
        return {}
    given = msgspec.structs.asdict(keys)
    return {part: SecretKeyRef(keys.secret_name, given[part]) for part in PART_VARIABLES if given[part]}


def secret_version(pool: Pool, secrets: Secrets) -> str | None:
    """Changes with the values that workers read at their start, and not with a Secret's labels or other keys.

    A plain hash would let whoever sees a pod test guesses at the password. So it is keyed with the Secret's UID, which
    is random and read only with the Secret itself.
    """
    uids, values = [], []
    for ref in _secret_variables(pool.spec.database).values():
        if not (secret := secrets.get(ref.name)) or (value := secret.get("data", {}).get(ref.key)) is None:
            return None
        uids.append(secret["metadata"]["uid"])
        values.append(value)
    return hmac.new(",".join(uids).encode(), ",".join(values).encode(), "sha256").hexdigest()[:16] if values else None


def database_variables(database: DatabaseSource) -> list[Manifest]:
    """Not PGHOST, PGPASSWORD and the like, which would also apply to any other database that a job opens."""
    secrets = [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": ref.name, "key": ref.key}}}
        for name, ref in _secret_variables(database).items()
    ]
    return [{"name": "QUEUEWORKER_DSN", "value": database.dsn}, *secrets] if database.dsn else secrets


def certificate_files(pool: Pool) -> Manifest:
    """The part of a pod template that mounts the certificates. A renewed one is used without a restart."""
    database = pool.spec.database
    variables: dict[str, str] = {}
    volumes: list[tuple[str, str, Manifest]] = []
    pod: Manifest = {}
    if ca := database.ca_secret_key_ref:
        variables |= {"PGSSLROOTCERT": f"{CA_DIRECTORY}/{CA_FILE}", "PGSSLMODE": "verify-full"}
        items = [{"key": ca.key, "path": CA_FILE}]
        volumes.append(("database-ca", CA_DIRECTORY, {"secretName": ca.name, "items": items}))
    if client := database.client_certificate_secret_name:
        variables["PGSSLCERT"] = f"{CLIENT_DIRECTORY}/{CLIENT_CERTIFICATE}"
        variables["PGSSLKEY"] = f"{CLIENT_DIRECTORY}/{CLIENT_KEY}"
        items = [{"key": key, "path": key} for key in (CLIENT_CERTIFICATE, CLIENT_KEY)]
        secret = {"secretName": client, "items": items, "defaultMode": KEY_MODE}
        volumes.append(("database-client", CLIENT_DIRECTORY, secret))
        # The key's group is the pod's fsGroup, or else root's. We set no fsGroup, because OpenShift refuses any but
        # the one that it assigns.
        if not (pool.spec.template.get("spec", {}).get("securityContext") or {}).get("fsGroup"):
            pod["securityContext"] = {"supplementalGroups": [ROOT_GROUP]}
    if not volumes:
        return {}
    worker = {
        "name": WORKER_CONTAINER,
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "volumeMounts": [{"name": name, "mountPath": path, "readOnly": True} for name, path, _ in volumes],
    }
    pod |= {"containers": [worker], "volumes": [{"name": name, "secret": secret} for name, _, secret in volumes]}
    return {"spec": pod}


def _secret_variables(database: DatabaseSource) -> dict[str, SecretKeyRef]:
    whole = {"QUEUEWORKER_DSN": database.secret_key_ref} if database.secret_key_ref else {}
    return whole | {PART_VARIABLES[part]: ref for part, ref in part_refs(database).items()}
