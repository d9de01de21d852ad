import html
import re
from urllib.parse import urlsplit

import pytest

from queueworker.control import changes
from queueworker.dashboard import actions, formats, pages
from queueworker.storage.people import browse
from tests.dashboard.sample import PAGES, add_failed, fill


def confirmation(client, page):
    """The page's question, and a function that presses its button and gives the page that follows."""
    target = client.base_url.join(html.unescape(re.search(r'method="post" action="(.*?)"', page)[1]))
    form = dict(re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', page))
    return re.search(r"<h1>(.*?)</h1>", page)[1], lambda: client.post(target, data=form, follow_redirects=True).text


def test_empty_pages_say_what_to_do(client):
    for path in PAGES:
        assert 'class="card empty"' in client.get(path).raise_for_status().text


def test_every_link_stays_under_the_prefix_and_leads_to_a_page(client, sql):
    fill(sql)
    shown = "".join(client.get(path).text for path in [*PAGES, "/jobs/1", "/jobs?state=failed&reason=timeout"])
    links = {html.unescape(link) for link in re.findall(r'(?:href|src)="([^#].*?)"', shown)}

    for link in {re.sub(r"\d+|queue=\w+", "", link): link for link in sorted(links)}.values():
        assert link.startswith("/ops/jobs/")
        assert client.get(client.base_url.join(link)).status_code == 200, link


def test_bad_input_is_explained(client, sql):
    job_id = sql.enqueue("waiting")

    for path, status, message in [
        ("/jobs/99", 404, "There is no job 99"),
        ("/jobs/x", 400, "must be a whole number"),
        (f"/jobs/{'9' * 19}", 400, "is not an id"),
        ("/jobs?state=done", 400, "is not a state"),
        ("/jobs?older_than=soon", 400, "is not a duration"),
        ("/jobs?search=%00&done=retry&changed=x", 200, "No jobs match"),
        ("/?span=1y", 400, "is not a span"),
        ("/bulk/delete", 400, "Say which jobs"),
        ("/bulk/close", 404, "no page at this address"),
    ]:
        answer = client.get(path)
        assert (answer.status_code, message in answer.text) == (status, True), path
    assert "its state is ready" in client.post(f"/jobs/{job_id}/retry", follow_redirects=True).text
    for ids in "", "0", "1.x", "1.", "9" * 19, "1." * 2**19 + "1":
        assert client.post("/bulk/delete?state=ready", data={"ids": ids}).status_code == 400
    assert sql.states() == {"ready": 1}


def test_database_trouble_is_explained_without_the_password(serve, dsn, empty_dsn):
    denied = serve(dsn.replace(urlsplit(dsn).password, "not-for-display")).get("/")

    assert (denied.status_code, "refuses the connection" in denied.text) == (503, True)
    assert "not-for-display" not in denied.text
    assert "queueworker migrate" in serve(empty_dsn).get("/").text


def test_large_arguments_are_cut_short_and_can_be_downloaded(client, sql):
    args = {"data": "é" * 2_500_000}
    job_id = sql.enqueue("large", args)

    assert len(client.get("/jobs").text) < len(page := client.get(f"/jobs/{job_id}").text) < 50_000
    assert "Download all 5 MiB" in page
    assert client.get(f"/jobs/{job_id}/args.json").json() == args


def test_lists_do_not_unpack_large_compressed_arguments(client, sql):
    sql.rows("ALTER TABLE queueworker.job ALTER args SET STORAGE EXTENDED")  # also on a server built without lz4
    job_id = sql.enqueue("large", {"rows": [f"product number {n}" for n in range(100_000)]})

    assert "{...}" in client.get("/jobs").text
    assert "product number 7" in client.get(f"/jobs/{job_id}").text


def test_a_bulk_change_takes_only_jobs_that_were_counted_and_still_match(client, sql):
    comes_due, _, is_put_off = (sql.enqueue(name) for name in "abc")
    put_off = "UPDATE queueworker.job SET waits_for = 'time', run_at = now() + %s::interval WHERE id = %s"
    sql.rows(put_off, "1h", comes_due)
    question, confirm = confirmation(client, client.get("/bulk/delete?state=ready").text)
    sql.rows(put_off, "0", comes_due)
    sql.rows(put_off, "1h", is_put_off)
    late = sql.enqueue("late")

    assert question == "Delete 2 jobs?"
    assert "Deleted job 2. Skipped job 3" in confirm()
    assert [job.id for job in sql.jobs()] == [comes_due, is_put_off, late]


def test_more_jobs_than_one_question_covers_get_another(client, sql, monkeypatch):
    monkeypatch.setattr(pages, "MOST_CONFIRMED", 2)
    for _ in range(3):
        add_failed(sql, "charge", "Declined")

    question, confirm = confirmation(client, client.get("/bulk/retry?state=failed").text)
    next_question, confirm_next = confirmation(client, confirm())

    assert (question, next_question) == ("Retry 2 jobs?", "Retry 1 job?")
    assert sql.states() == {"ready": 2, "failed": 1}
    assert "Retried job 1." in confirm_next()


def test_a_count_that_runs_out_of_time_says_so_and_goes_on(client, sql, monkeypatch):
    monkeypatch.setattr(browse, "WINDOW", 2)
    monkeypatch.setattr(pages, "COUNT_SECONDS", 0)
    for name in "wanted", "other", "other":
        sql.enqueue(name)

    page = client.get("/bulk/cancel?name=wanted").text
    older = client.base_url.join(html.unescape(re.search(r'href="([^"]*)">Older', page)[1]))

    assert "No match so far" in page
    assert "Cancel 1 job?" in client.get(older).text


def test_a_bulk_change_that_runs_out_of_time_asks_again(client, sql, monkeypatch):
    monkeypatch.setattr(changes, "CHUNK", 2)
    monkeypatch.setattr(actions, "BULK_SECONDS", -1)
    for _ in range(3):
        add_failed(sql, "charge", "Declined")
    _, confirm = confirmation(client, client.get("/bulk/retry?state=failed").text)

    rest = confirm()

    assert "Time ran out after 2 of 3 jobs. Confirm again" in rest
    question, confirm = confirmation(client, client.get("/bulk/retry?state=failed").text)
    assert "Retry 1 job?" in rest
    assert question == "Retry 1 job?"
    assert "Retried job 3." in confirm()  # late too, but with nothing left to do


def test_a_bulk_change_that_fails_part_way_says_what_stays_changed(client, sql, monkeypatch):
    monkeypatch.setattr(changes, "CHUNK", 2)
    for _ in range(3):
        add_failed(sql, "charge", "Declined")
    sql.rows("ALTER TABLE queueworker.job ADD CHECK (id <> 3)")
    _, confirm = confirmation(client, client.get("/bulk/retry?state=failed").text)

    rest = confirm()

    assert "Stopped after 2 of 3 jobs, which stay changed" in rest
    assert "Retry 1 job?" in rest


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0s"), (0.25, "250ms"), (1.44, "1.4s"), (59.7, "1m"), (3720, "1h2m")]
)
def test_durations_are_rounded_for_reading(seconds, text):
    assert formats.duration(seconds) == text


def test_the_charts_add_up_the_runs_of_one_queue_to_the_last_full_period(client, sql):
    sql.rows(
        "INSERT INTO queueworker.activity SELECT date_bin('10s', now(), 'epoch') - ago::interval, 90, 10, run, 50, 0, "
        "q FROM (VALUES ('10s', 100, 'mail'), ('3h', 300, 'mail'), ('2d', 900, 'mail'), ('1h', 900, 'other')) "
        "AS periods (ago, run, q)"
    )

    page = client.get("/?queue=mail&span=24h").text

    assert "<b>20</b> of 200" in page
    assert "<b>2s</b> mean" in page
    assert "<b>500ms</b> mean" in page


def test_the_steps_of_a_chart_start_at_fixed_times_and_are_dated(client, sql):
    sql.enqueue("any")

    page = client.get("/?span=24h").text

    assert {int(start) % 1440 for start in re.findall(r'data-at="(\d+)"', page)} == {0}
    assert re.search(r'class="times".*?<span>\d+ \w+ \d\d:\d\d</span>', page)
