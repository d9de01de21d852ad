"""The chart's dashboard, from the operator's image, reached as its notes say."""

import re
from contextlib import closing

import httpx

from queueworker.storage.connections.database import Database
from queueworker.storage.schema.migrate import migrate
from tests.cluster.cluster import ARBITRARY_USER, ROOT, Namespace, run
from tests.support.sql import Sql
from tests.support.waiting import DEADLINE, wait_until
from tests.support.workers import Commands


def test_the_dashboard_shows_jobs_after_signing_in(shop: Namespace, dsn: str, sql: Sql, commands: Commands) -> None:
    with closing(Database(dsn)) as database:
        migrate(database)
    sql.enqueue("shop.send_receipt")
    shop.kubectl("create", "secret", "generic", "login", "--from-literal=password=open sesame")
    values = (
        "dashboard.enabled=true,dashboard.database.secretKeyRef.name=shop-db,dashboard.password.secretKeyRef.name=login"
    )
    only = f"--namespace={shop.name}", "--show-only=templates/dashboard.yaml", "--kube-version=1.34.0"
    manifests = run("helm", "template", "qw", ROOT / "charts/queueworker", *only, f"--set={values},{ARBITRARY_USER}")

    shop.kubectl("apply", "--filename=-", stdin=manifests)
    shop.kubectl("rollout", "status", "deployment/qw-dashboard")

    forward = commands.spawn("kubectl", f"--namespace={shop.name}", "port-forward", "service/qw-dashboard", ":80")
    address = wait_until(lambda: re.search(r"127\.0\.0\.1:\d+", forward.output), "the port to be forwarded")[0]
    url = f"http://{address}"
    with httpx.Client(base_url=url, headers={"origin": url}, timeout=DEADLINE, trust_env=False) as client:
        assert client.get("/jobs").status_code == 303
        client.post("/login", data={"password": "open sesame"})
        # A pod that gets little of a busy node can miss the deadline for connecting. The page then reloads itself.
        wait_until(lambda: client.get("/jobs").status_code != 503, "the dashboard to reach the database")
        assert "shop.send_receipt" in client.get("/jobs").text
