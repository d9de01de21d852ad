"""The dashboard as it is deployed: inside an application, beside workers in pods, and behind a proxy that ends TLS."""

import html
import re
import ssl
from contextlib import closing

import httpx
import pytest
from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from queueworker.control import Control
from queueworker.dashboard import create_dashboard
from tests.dashboard.serving import served
from tests.support.tls import certificate
from tests.support.waiting import DEADLINE, wait_until


def submit(client, page, action, **fields):
    """Sends the page's first form whose address has `action` in it, as a browser would."""
    target, body = re.search(rf'method="post" action="([^"]*{action}[^"]*)"(.*?)</form>', page.text, re.S).groups()
    hidden = dict(re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', body))
    return client.post(page.url.join(html.unescape(target)), data=hidden | fields)


def test_a_mounted_dashboard_shows_pods_and_pools_and_restarts_only_the_chosen_pod(dsn, sql, workers):
    workers.start("basic", queues="default", pod_name="shop-x2k4q", pool_name="shop")
    workers.start("basic", queues="mail", pod_name="mailer-m8zt7", pool_name="mailer")
    job_id = sql.enqueue("tests.apps.basic.note", {"key": 1})
    sql.wait_for_state(job_id, "succeeded")
    ids = wait_until(lambda: len(rows := sql.rows("SELECT name, id FROM queueworker.worker")) == 2 and dict(rows))
    web, admin = FastAPI(), FastAPI()
    web.mount("/admin", admin)

    with closing(Control.connect(dsn)) as control, served(web) as port:
        admin.mount("/jobs", create_dashboard(control, authorize=lambda request: "staff" in request.cookies))
        url = f"http://127.0.0.1:{port}"
        options = {"follow_redirects": True, "timeout": DEADLINE, "trust_env": False, "verify": False}
        with httpx.Client(base_url=f"{url}/admin/jobs", headers={"origin": url}, **options) as client:
            assert client.get("/workers").status_code == 403
            client.cookies["staff"] = "yes"

            page = client.get("/workers")
            assert re.search(r"mailer-m8zt7.*?pool mailer", page.text, re.S)
            assert re.search(r"shop-x2k4q.*?pool shop", page.text, re.S)
            assert "shop-x2k4q" in client.get(f"/jobs/{job_id}").text
            answer = submit(client, page, f"{ids['shop-x2k4q']}/restart")

    assert answer.url.path == "/admin/jobs/workers"
    assert "Asked shop-x2k4q to restart." in answer.text
    newcomers = "SELECT name FROM queueworker.worker WHERE id <> ALL (%s)"
    assert wait_until(lambda: sql.rows(newcomers, list(ids.values())), "the pod to be back") == [("shop-x2k4q",)]
    assert sql.value("SELECT restart_requested FROM queueworker.worker WHERE id = %s", ids["mailer-m8zt7"]) is False


def proxy_to(upstream):
    """Passes the Host header on, as an ingress does."""

    async def proxy(scope, receive, send):
        request = Request(scope, receive)
        headers = {**request.headers, "x-forwarded-for": "192.0.2.1", "x-forwarded-proto": "https"}
        url = f"{upstream}{request.url.path}?{request.url.query}"
        async with httpx.AsyncClient(timeout=DEADLINE, trust_env=False, verify=False) as client:
            answer = await client.request(request.method, url, headers=headers, content=await request.body())
        await Response(answer.content, answer.status_code, answer.headers)(scope, receive, send)

    return proxy


@pytest.mark.system("openssl")
def test_behind_a_proxy_that_ends_tls_the_cookie_is_secure_and_no_step_leaves_https(commands, dsn, sql, tmp_path):
    sql.enqueue("waiting", queue="mail")
    env = {"QUEUEWORKER_DSN": dsn, "QUEUEWORKER_DASHBOARD_PASSWORD": "open sesame"}
    dashboard = commands.start("dashboard", port=0, allowed_host="jobs.example.com", env=env)
    upstream = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", dashboard.output), "its address")[0]
    crt, key = certificate(tmp_path, "localhost")
    headers = {"host": "jobs.example.com", "origin": "https://jobs.example.com"}
    options = {"follow_redirects": True, "timeout": DEADLINE, "trust_env": False}

    with (
        served(proxy_to(upstream), ssl_certfile=crt, ssl_keyfile=key, lifespan="off") as port,
        httpx.Client(verify=ssl.create_default_context(cafile=crt), headers=headers, **options) as client,
    ):
        queues = submit(client, client.get(f"https://localhost:{port}/queues"), "/login", password="open sesame")
        paused = submit(client, queues, "/mail/pause")
        foreign = client.post(paused.url.join("/queues/mail/resume"), headers={"origin": "https://other.example"})
        signed_out = submit(client, paused, "/logout")

    assert "Secure" in queues.history[0].headers["set-cookie"].split("; ")
    assert (paused.url.scheme, paused.url.path, "Paused mail." in paused.text) == ("https", "/queues", True)
    assert foreign.status_code == 403
    assert sql.value("SELECT queue FROM queueworker.paused_queue") == "mail"
    assert (signed_out.url.scheme, signed_out.url.path) == ("https", "/login")
