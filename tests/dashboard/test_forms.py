"""A form acts once, and its notice says what has happened."""

import html
import re
from concurrent.futures import ThreadPoolExecutor

from queueworker.dashboard import login
from tests.dashboard.sample import POD, fill


def form_on(page):
    return dict(re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', page.text))


def notice(answer):
    found = re.search(r'role="(?:status|alert)">(.*?)</p>', answer.text)
    return found and html.unescape(found[1])


def test_a_form_acts_once_on_any_number_of_replicas(serve, sql):
    fill(sql)
    replicas = [serve(), serve()]
    form = form_on(replicas[0].get("/bulk/retry?state=failed"))

    def send(replica):
        return replica.post("/bulk/retry?state=failed", data=form, follow_redirects=True)

    with ThreadPoolExecutor() as threads:
        answers = list(threads.map(send, replicas * 2))
    assert all(notice(answer).endswith("Retried 16 jobs.") for answer in answers)

    sql.rows("UPDATE queueworker.sent_form SET ended_at = now() - interval '2m'")
    sql.rows("SELECT queueworker.cancel('{1}')")
    sql.rows("UPDATE queueworker.finished_job SET state = 'failed', failure_reason = 'exception'")
    assert notice(send(replicas[1])).startswith("This form was sent before, so nothing was changed now.")
    assert sql.job(1).state == "failed"
    [first] = [answer for answer in answers if "again" not in answer.url.params]
    assert notice(replicas[0].get(first.url)) is None


def test_notices_name_their_object_and_say_when_nothing_has_happened(client, sql):
    fill(sql)
    running = sql.value("SELECT min(id) FROM queueworker.job WHERE claim_id IS NOT NULL")

    for path, expected in [
        ("/queues/mail/pause", "Paused mail. Its running jobs will finish."),
        ("/queues/mail/pause", "mail was paused already."),
        ("/queues/mail/resume", "Resumed mail."),
        ("/queues/mail/resume", "mail was not paused."),
        ("/workers/a/restart", f"Asked {POD} to restart."),
        ("/workers/a/restart", f"{POD} was restarting already."),
        ("/workers/gone/restart", "Nothing was changed: no live worker"),
        ("/batches/1/cancel", "Batch 1 (Catalogue import) had finished already, so nothing was cancelled."),
        ("/batches/2/cancel", "Cancelled batch 2 (Newsletter), with 0 of its 24,000 members."),
        ("/batches/2/cancel", "Batch 2 (Newsletter) was cancelled already."),
        (f"/jobs/{running}/cancel", f"Asked running job {running} to stop."),
        ("/jobs/1/delete", "Deleted job 1."),
        ("/jobs/1/delete", "Skipped job 1: there is no such job."),
    ]:
        assert notice(client.post(path, follow_redirects=True)).startswith(expected)
    assert notice(client.get("/?done=pause")) is None


def test_signing_out_ends_that_session_on_every_replica_and_no_other(serve, sql):
    first, second = serve(password="sesame"), serve(password="sesame")
    second.post("/login", data={"password": "sesame"})
    copied = {"cookie": f"{login.COOKIE}={first.post('/login', data={'password': 'sesame'}).cookies[login.COOKIE]}"}
    assert second.get("/queues", headers=copied).status_code == 200

    token = first.post("/queues/other/resume").next_request.url.params["done"]

    first.post("/logout")

    assert "other" not in first.get("/login", params={"done": token, "again": 1}).text
    assert second.get("/queues").status_code == 200
    turned_away = second.post("/queues/mail/pause?back=/queues", headers=copied).next_request.url
    assert turned_away.params["back"] == "/queues"
    assert notice(second.get(turned_away)).startswith("Your session had ended, so nothing was changed.")
    assert sql.rows("SELECT FROM queueworker.paused_queue") == []
