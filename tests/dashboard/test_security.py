from urllib.parse import urlsplit

import pytest

from queueworker import App, batch, chain
from queueworker.control import Control
from queueworker.dashboard import actions, create_dashboard, login
from queueworker.errors import InvalidSetting
from tests.dashboard.sample import PAGES, add_failed, fill

PASSWORD = "öpen sesame"
WRITES = [
    route.path.format(id=1, action="delete", queue="mail", worker="a") + "?state=failed" for route in actions.ROUTES
]


def test_a_mounted_dashboard_is_never_open_by_default(dsn):
    for options in ({}, {"password": ""}):
        with pytest.raises(InvalidSetting, match="say who may use"):
            create_dashboard(Control.connect(dsn), **options)


def test_authorize_decides_and_may_be_async(serve):
    async def is_staff(request):
        return request.headers.get("x-role") == "staff"

    client = serve(authorize=is_staff)

    assert client.get("/").status_code == client.post("/queues/mail/pause").status_code == 403
    assert client.get("/", headers={"x-role": "staff"}).status_code == 200


def test_without_a_session_only_the_probe_and_the_login_answer(serve, sql):
    add_failed(sql, "charge", "Declined")
    client = serve(password=PASSWORD)

    answers = [*map(client.get, [*PAGES, "/jobs/1", "/jobs/1/args.json", "/bulk/retry"]), *map(client.post, WRITES)]

    assert {answer.headers["location"].partition("?")[0] for answer in answers} == {"/ops/jobs/login"}
    assert sql.states() == {"failed": 1}
    assert client.get("/healthz", headers={"host": "10.1.2.3:8321"}).text == "ok\n"
    assert client.get("/static/%2e%2e/login.py").status_code == 404


def test_a_session_works_on_every_replica_until_it_expires_or_the_password_changes(serve, monkeypatch):
    client = serve(password=PASSWORD)

    def status(client, session):
        return client.get("/", headers={"cookie": f"{login.COOKIE}={session}"}).status_code

    answer = client.post("/login", data={"password": PASSWORD})
    session = answer.cookies[login.COOKIE]
    monkeypatch.setattr(login, "SESSION_SECONDS", -1)
    expired = client.post("/login", data={"password": PASSWORD}).headers["set-cookie"].split(";")[0].split("=")[1]

    assert {"HttpOnly", "SameSite=lax", "Path=/ops/jobs/"} <= set(answer.headers["set-cookie"].split("; "))
    assert status(serve(password=PASSWORD), session) == 200
    assert status(serve(password="another"), session) == 303
    assert [status(client, each) for each in (f"9{session}", expired, "x.y")] == [303] * 3


def test_guessing_is_slowed_down(serve):
    client = serve(password=PASSWORD)

    wrong = [client.post("/login", data={"password": "guess"}) for _ in range(login.GUESSES_PER_MINUTE)]

    assert {answer.status_code for answer in wrong} == {403}
    assert client.post("/login", data={"password": PASSWORD}).status_code == 429


def test_foreign_host_names_are_refused(serve):
    client = serve(allowed_hosts=["Jobs.example.com"])

    def statuses(*hosts):
        return {client.get("/queues", headers={"host": host}).status_code for host in hosts}

    assert statuses("localhost:9", "[::1]:9", "jobs.example.com") == {200}
    assert statuses("other.example", "localhost.other.example", "localhost:9@other.example") == {400}


def test_writes_from_other_sites_are_refused(client, sql):
    fill(sql)
    before, own = sql.states(), client.headers.pop("origin")
    foreign = [{}, {"origin": "null"}, {"origin": "http://127.0.0.1:9"}, {"origin": own, "sec-fetch-site": "same-site"}]

    assert {client.post(path, headers=headers).status_code for path in WRITES for headers in foreign} == {403}
    assert client.get("/queues/mail/pause").status_code == 405
    assert sql.states() == before


def test_a_read_only_dashboard_offers_no_change_and_accepts_none(serve, sql):
    fill(sql)
    before, client = sql.states(), serve(read_only=True)

    for path in [*PAGES, "/jobs/1", "/bulk/delete?state=failed"]:
        page = client.get(path).raise_for_status().text
        assert 'method="post"' not in page
        assert "/bulk/" not in page
    assert {client.post(path).status_code for path in WRITES} == {403}
    assert sql.states() == before


def test_a_redirect_never_leaves_the_dashboard(client):
    for back in ("https://other.example/", "//other.example", "/\\other.example", "/\t/other.example"):
        assert client.post("/queues/a/pause", params={"back": back}).headers["location"].startswith("/ops/jobs/?done=")


def test_users_text_stays_text_under_a_strict_policy(client, sql):
    markup = '"><b id=injected>'
    fill(sql)
    job_id = add_failed(sql, markup, f"{markup}\n\n{markup}", args={markup: markup})
    for table in ("worker", "batch"):
        sql.rows(f"UPDATE queueworker.{table} SET name = %s", markup)

    for path in [*PAGES, f"/jobs/{job_id}", "/bulk/retry", "/absent"]:
        answer = client.get(path, params={"search": markup, "name": markup, "back": f"/{markup}"})
        assert "<b id=injected" not in answer.text
        assert answer.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert "&lt;b id=injected&gt;" in client.get(f"/jobs/{job_id}").text
    assert client.get(f"/jobs/{job_id}/args.json").headers["content-disposition"].startswith("attachment")


def test_a_role_that_may_only_read_sees_every_page_and_learns_what_signing_out_has_done(serve, dsn, sql):
    fill(sql)
    app, url = App(dsn), urlsplit(dsn)
    job, role = app.job(name="plain")(lambda: None), f"reader_{url.path[1:]}"
    _, inner, _ = chain(job.prepare(), batch([job.prepare()]), job.prepare()).enqueue()
    app.close()
    step = sql.value("SELECT max(id) FROM queueworker.job")
    sql.rows(f"""
        CREATE ROLE {role} LOGIN PASSWORD 'plain';
        GRANT USAGE ON SCHEMA queueworker TO {role};
        GRANT SELECT ON ALL TABLES IN SCHEMA queueworker TO {role}
    """)
    reader = url._replace(netloc=f"{role}:plain@{url.hostname}:{url.port}").geturl()
    client = serve(reader, password=PASSWORD, read_only=True)
    client.post("/login", data={"password": PASSWORD})

    for path in [*PAGES, "/jobs/1", f"/jobs/{step}", f"/batches/{inner.id}", "/bulk/delete?state=scheduled"]:
        assert client.get(path).status_code == 200, path
    assert "Signed out in this browser only" in client.post("/logout").text
    assert client.get("/").status_code == 303
