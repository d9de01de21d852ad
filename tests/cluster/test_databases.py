"""Databases as teams have them: credentials in parts, client certificates, and a proxy in the pod."""

import ssl
from contextlib import closing
from pathlib import Path

import pytest
from psycopg import sql as quoting
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.cluster.cluster import PROXY, TRIALS_IMAGE, CommandFailed, Manifest, Namespace
from tests.cluster.test_tenants import add_service
from tests.support.sql import Sql
from tests.support.tls import TlsFront, certificate
from tests.support.waiting import wait_until

PASSWORD = " p@ss/w'rd\\ $(HOME) %41:é"


def add_secret(shop: Namespace, name: str, values: dict[str, str]) -> None:
    shop.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values})


def readability(shop: Namespace, pool: str, reason: str) -> str:
    """The message of the pool's DatabaseReadable condition, once it has this reason."""

    def message() -> str | None:
        found: list[Manifest] = shop.status(pool).get("conditions", [])
        return {(each["type"], each["reason"]): each["message"] for each in found}.get(("DatabaseReadable", reason))

    return wait_until(message, f"the database of pool {pool} to be {reason}")


def test_a_pool_under_any_uid_connects_with_separate_keys_and_a_client_certificate_that_rotates(
    shop: Namespace, dsn: str, sql: Sql, host_ip: str, tmp_path: Path
) -> None:
    user, server = shop.name, certificate(tmp_path, "postgres")
    role = quoting.SQL("CREATE ROLE {} LOGIN SUPERUSER PASSWORD {}").format(quoting.Identifier(user), PASSWORD)
    sql.rows(role.as_string())

    def issue_and_trust_only(name: str) -> None:
        crt, key = certificate(tmp_path, name)
        add_secret(shop, "client", {"tls.crt": crt.read_text(), "tls.key": key.read_text()})
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=crt)
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_cert_chain(*server)
        front.context = context

    with closing(TlsFront(dsn, *server)) as front:
        add_service(shop, "postgres", host_ip, front.port)
        issue_and_trust_only("first")
        parts = {"host": "postgres", "port": str(front.port), "user": user, "password": PASSWORD}
        parts["dbname"] = conninfo_to_dict(dsn)["dbname"]
        add_secret(shop, "app", parts | {"ca.crt": server[0].read_text()})
        database = {
            "secretKeys": {"secretName": "app"} | {part: part for part in parts},
            "caSecretKeyRef": {"name": "app", "key": "ca.crt"},
            "clientCertificateSecretName": "client",
        }
        any_uid = {"spec": {"securityContext": {"runAsUser": 1000660000, "runAsGroup": 1000660000}}}
        shop.add_pool("mail", database=database, template=any_uid)
        shop.wait_for("mail", "Ready")
        readability(shop, "mail", "Readable")
        [pod] = shop.staying_pods("mail")
        assert "mail-" in shop.kubectl("exec", pod, "--", "queueworker", "workers", "list")

        issue_and_trust_only("second")
        shop.kubectl("annotate", f"pod/{pod}", "queueworker/mail", "rotated=now")  # or each would take a minute
        sql.rows("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s", user)
        job = sql.enqueue("shop.jobs.send_receipt", {"order_id": 1})

        assert sql.wait_for_end(job).state == "succeeded"
        operators = "SELECT count(*) FROM pg_stat_activity WHERE usename = %s AND application_name ~ 'operator'"
        wait_until(lambda: sql.value(operators, user), "the operator to connect again")
        assert (shop.staying_pods("mail"), shop.restarts("mail")) == ({pod}, [0])


def test_a_pool_behind_a_proxy_stays_ready_whatever_the_operator_can_read(shop: Namespace, dsn: str, sql: Sql) -> None:
    given = conninfo_to_dict(dsn)
    shop.add_secret(make_conninfo(dsn, host="127.0.0.1", port=5432), "proxied")
    command = ["python3", "-c", PROXY, "5432", given["host"], given["port"]]
    sidecar = {"name": "proxy", "image": TRIALS_IMAGE, "command": command, "restartPolicy": "Always"}
    shop.add_pool("mail", secret="proxied", template={"spec": {"initContainers": [sidecar]}})

    shop.wait_for("mail", "Ready")
    assert "operatorSecretKeyRef" in readability(shop, "mail", "NeedsOwnConnection")
    assert "jobs" not in shop.status("mail")
    pods = shop.staying_pods("mail")

    shop.change_pool("mail", database={"operatorSecretKeyRef": {"name": "shop-db", "key": "url"}})
    readability(shop, "mail", "Readable")
    assert "jobs" in shop.status("mail")

    sql.rows(
        """
        INSERT INTO queueworker.worker (id, expires_at, concurrency, release, name, pool, queues, policies)
        VALUES ('huge', now() + interval '1 hour', 1, 'any', 'huge', 'other', ARRAY[repeat('x', 8000000)], '{}')
        """
    )
    assert "more than 2Mi" in readability(shop, "mail", "AnswerTooLarge")
    assert (shop.conditions("mail")["Ready"], shop.staying_pods("mail")) == ("True", pods)


def test_a_database_that_is_named_wrongly_is_refused_at_once(shop: Namespace) -> None:
    refusals = {
        "name the database": {},
        "leave the password out": {"dsn": "postgresql://shop:hunter2@db/shop"},
        "connection string once": {"dsn": "host=db", "secretKeyRef": {"name": "shop-db", "key": "url"}},
        "name the key of each part": {"secretKeys": {"secretName": "app"}},
    }
    for advice, database in refusals.items():
        with pytest.raises(CommandFailed, match=advice):
            shop.add_pool("mail", database=database)
