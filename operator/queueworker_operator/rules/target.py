"""From a pool's Secrets to what the operator connects to. Whoever wrote them is not trusted."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from queueworker.errors import QueueWorkerError
from queueworker.storage.connections.dsn import describe, parse_dsn
from queueworker.storage.connections.dsn_parts import with_parts
from queueworker_operator.pool import DatabaseSource, Pool, Problem, SecretKeyRef
from queueworker_operator.readings import NEEDS_OWN_CONNECTION, OWN_CONNECTION_ADVICE, Unreadable
from queueworker_operator.rules.worker_database import CLIENT_CERTIFICATE, CLIENT_KEY, Secrets, part_refs

# Only these are passed on. Many others name files, and a tenant must not make the operator read its own.
PARAMETERS = {
    *("host", "port", "dbname", "user", "password", "options", "target_session_attrs"),
    *("sslmode", "sslnegotiation", "sslsni", "ssl_min_protocol_version", "channel_binding"),
}
# Other methods, such as GSSAPI, would log in with the operator's own identity and not the tenant's.
PASSWORD_METHODS = {"none", "password", "md5", "scram-sha-256"}
PUBLIC_AUTHORITIES = "system"
LONGEST_NAME = 300

_HOST = re.compile(r"[\w.:-]+", re.ASCII)
_SHORT_NAME = re.compile(r"[a-z][a-z0-9-]*", re.IGNORECASE)
_CERTIFICATE = b"-----BEGIN CERTIFICATE-----"
_PLAIN_KEY = re.compile(rb"-----BEGIN (RSA |EC )?PRIVATE KEY-----\s+(?!\s|Proc-Type)")
_URL_EXAMPLE = "postgresql://USER:PASSWORD@HOST/DATABASE"


@dataclass(frozen=True)
class Target:
    """Equal for pools that reach one database as one user, however their Secrets spell it."""

    dsn: str = field(repr=False)
    # What to resolve for each of the DSN's hosts. Those stay as written, for the server's certificate to match.
    lookups: tuple[str, ...] = ()
    # The content of each file, by the libpq parameter that is to name it.
    files: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    # The namespace of the first pool that used this target. Large answers are limited by namespace.
    namespace: str = field(default="", compare=False)

    @property
    def name(self) -> str:
        """The database, whoever connects to it: host:port/dbname. It becomes a label of metrics."""
        given = {name: str(value) for name, value in conninfo_to_dict(self.dsn).items()}
        defaults = {"port": "5432", "dbname": given["user"]}
        return describe(defaults | given | {"host": ",".join(self.lookups)})[:LONGEST_NAME]


def secret_names(database: DatabaseSource) -> list[str]:
    """The names of all the Secrets that `operator_target` reads."""
    refs = database.secret_key_ref, *part_refs(database).values(), database.ca_secret_key_ref
    names = [ref.name for ref in (*refs, database.operator_secret_key_ref) if ref]
    return list(dict.fromkeys(filter(None, [*names, database.client_certificate_secret_name])))


def operator_target(pool: Pool, secrets: Secrets) -> Target:
    """Raises Unreadable for what only the operator cannot use, and Problem for what stops the workers too."""
    given, files = _workers_parameters(pool, secrets), _files(pool, secrets)
    if own := pool.spec.database.operator_secret_key_ref:
        try:
            given = _parameters_in(pool, secrets, own, "operatorSecretKeyRef")
        except Problem as problem:
            raise Unreadable(problem.reason, problem.message) from None

    def unusable(why: str) -> Unreadable:
        if own:
            return Unreadable("SecretInvalid", f"Key {own.key} of Secret {own.name}: {why}")
        return Unreadable(NEEDS_OWN_CONNECTION, f"In spec.database, {why}. {OWN_CONNECTION_ADVICE}")

    hosts = (given.get("host") or given.get("hostaddr", "")).split(",")
    lookups = given["hostaddr"].split(",") if given.get("hostaddr") else hosts
    if len(hosts) != len(lookups) or not all(map(_HOST.fullmatch, hosts + lookups)):
        raise unusable("name each host, by DNS name or IP address; the operator cannot use a Unix socket")
    if not given.get("user"):
        raise unusable(f"name the user, as in {_URL_EXAMPLE}")

    parameters = {name: given[name] for name in given.keys() & PARAMETERS} | {"host": ",".join(hosts)}
    if set(given.get("require_auth", "").split(",")) <= PASSWORD_METHODS:
        parameters["require_auth"] = given["require_auth"]
    if given.get("sslrootcert") == PUBLIC_AUTHORITIES:
        parameters["sslrootcert"] = PUBLIC_AUTHORITIES
        files.pop("sslrootcert", None)
    elif "sslrootcert" in files:
        parameters.setdefault("sslmode", "verify-full")
    elif given.get("sslmode", "").startswith("verify"):
        raise unusable(
            "give the CA that the operator is to verify the server with. Set spec.database.caSecretKeyRef, "
            "or add sslrootcert=system if a public authority signed the certificate"
        )
    return Target(
        make_conninfo(**dict(sorted(parameters.items()))),
        tuple(_qualified(name, pool.metadata.namespace) for name in lookups),
        tuple(files.items()),
        pool.metadata.namespace,
    )


def _workers_parameters(pool: Pool, secrets: Secrets) -> dict[str, str]:
    database, given = pool.spec.database, {}
    if database.secret_key_ref:
        given = _parameters_in(pool, secrets, database.secret_key_ref, "secretKeyRef")
    elif database.dsn:
        try:
            given = parse_dsn(database.dsn)
        except QueueWorkerError as error:
            raise Problem("SpecInvalid", f"spec.database.dsn: {error}") from None
    refs, parts = part_refs(database), {}
    example = " ".join(f"--from-literal={ref.key}={part.upper()}" for part, ref in refs.items())
    for part, ref in refs.items():
        parts[part] = _value(pool, secrets, ref, example, f"secretKeys.{part}").decode(errors="replace")
        try:
            with_parts({}, {part: parts[part]})
        except QueueWorkerError as error:
            raise _invalid(ref, str(error)) from None
    return with_parts(given, parts)


def _parameters_in(pool: Pool, secrets: Secrets, source: SecretKeyRef, spec_field: str) -> dict[str, str]:
    text = _value(pool, secrets, source, f"--from-literal={source.key}={_URL_EXAMPLE}", f"{spec_field}.key")
    try:
        return parse_dsn(text.decode(errors="replace"))
    except QueueWorkerError as error:
        raise _invalid(source, str(error)) from None


def _files(pool: Pool, secrets: Secrets) -> dict[str, bytes]:
    database, files = pool.spec.database, {}
    if ca := database.ca_secret_key_ref:
        files["sslrootcert"] = _value(pool, secrets, ca, f"--from-file={ca.key}=FILE", "caSecretKeyRef.key")
        if _CERTIFICATE not in files["sslrootcert"]:
            raise _invalid(ca, "it holds no certificate in PEM form")
    if name := database.client_certificate_secret_name:
        certificate, key = SecretKeyRef(name, CLIENT_CERTIFICATE), SecretKeyRef(name, CLIENT_KEY)
        example = f"--from-file={certificate.key}=FILE --from-file={key.key}=FILE"
        files["sslcert"], files["sslkey"] = (_value(pool, secrets, ref, example) for ref in (certificate, key))
        if _CERTIFICATE not in files["sslcert"]:
            raise _invalid(certificate, "it holds no certificate in PEM form")
        if not _PLAIN_KEY.search(files["sslkey"]):
            raise _invalid(key, "it holds no private key in PEM form without a passphrase")
    return files


def _value(pool: Pool, secrets: Secrets, source: SecretKeyRef, example: str, key_field: str | None = None) -> bytes:
    if (secret := secrets.get(source.name)) is None:
        raise Problem(
            "SecretMissing",
            f"There is no Secret {source.name}. Create it: kubectl -n {pool.metadata.namespace} create secret "
            f"generic {source.name} {example}",
        )
    data: Mapping[str, str] = secret.get("data", {})
    if source.key not in data:
        other = f", or set spec.database.{key_field} to one that it has" if key_field else ". It has"
        raise Problem(
            "SecretMissing",
            f"Secret {source.name} has no key {source.key}. Add it{other}: {', '.join(data) or 'none so far'}",
        )
    return base64.b64decode(data[source.key])


def _invalid(source: SecretKeyRef, why: str) -> Problem:
    return Problem("SecretInvalid", f"Key {source.key} of Secret {source.name}: {why}")


def _qualified(host: str, namespace: str) -> str:
    """A Service's short name means the pool's namespace, but here it would resolve in the operator's."""
    return f"{host}.{namespace}.svc" if _SHORT_NAME.fullmatch(host) and host.lower() != "localhost" else host
