"""Finding failed jobs, in Python and on the pages. The tests' database has the C locale."""

import html
import re
from contextlib import closing

import pytest

from queueworker.control import Control
from queueworker.dashboard import pages
from queueworker.errors import InvalidSetting
from queueworker.storage.people import browse, failures
from tests.dashboard.sample import add_failed


@pytest.fixture
def control(dsn):
    with closing(Control.connect(dsn)) as control:
        yield control


def test_a_search_finds_what_people_type_or_paste(control, client, sql):
    args = {"invoice": 90210, "customer": "Zoë", "city": "Οδός Straße", "path": "C:\\a+b", "order_id": "7"}
    from_sql = add_failed(sql, "bill", "Timed out after 60 s", reason="timeout", args=args)
    from_python = control.enqueue("bill", args)  # stored without spaces
    add_failed(sql, "bill", "ValueError: no", args={"invoice": 1, "zip": 90210, "customer": "Zoe"})

    for search in [
        *("invoice 90210", '"invoice": 90210', '"invoice":90210', '  "invoice": 90210,\n', "invoice: 90210", "order 7"),
        *("ZOË", "zoe\N{COMBINING DIAERESIS}", "customer: Zoë", "ΟΔΌΣ", "STRAßE", "c:\\a+b", "C:\\\\a+b"),
    ]:
        assert [job.id for job in control.list(search=search)] == [from_python, from_sql], search
        assert [group.last_id for group in control.fleet.failure_groups(search=search)] == [from_sql], search
    assert control.count(search=" 90210 ") == 3
    assert f"/jobs/{from_sql}" in client.get("/failed?search=timeout").text
    for search in ".*", "(", "***=", "\\", "[[:alpha:]]", "'%_", "".join(map(chr, range(0x20, 0x20 + 1000))):
        assert control.count(search=f"q{search}"[:1000]) == 0
    with pytest.raises(InvalidSetting, match="the limit is 1,000"):
        control.list(search="x" * 1001)
    with pytest.raises(InvalidSetting, match="say which jobs"):
        control.delete(search=" ")


def test_similar_failures_are_the_group_and_its_error_is_the_latest(control, client, sql):
    latest, _ = (add_failed(sql, "sync", f"ConnectionError: {when}") for when in ("just now", "long ago"))
    add_failed(sql, "sync", "ValueError: another cause")

    group = control.fleet.failure_groups()[0]
    similar = html.unescape(re.search(r'href="([^"]*)">Similar failures', client.get(f"/jobs/{latest}").text)[1])

    assert (group.count, group.last_id, group.last_error) == (2, latest, "ConnectionError: just now")
    assert re.findall(r'id="job-(\d+)"', client.get(client.base_url.join(similar)).text) == ["2", "1"]


def test_cancelled_jobs_hide_no_failed_one_and_a_partial_search_says_so(control, client, sql, monkeypatch):
    monkeypatch.setattr(failures, "GROUPED", 3)
    monkeypatch.setattr(browse, "WINDOW", 4)
    monkeypatch.setattr(pages, "LIST_SECONDS", 0)
    for _ in range(3):
        add_failed(sql, "charge", "Declined: old", queue="cards")
    control.cancel(*(sql.enqueue("newer") for _ in range(5)))

    found = control.fleet.failures()
    assert ([group.count for group in found.groups], found.partial) == ([3], False)
    assert len(control.page(state="failed", search="declined").jobs) == 3
    assert "pruned" not in client.get("/jobs?state=failed&search=absent").text

    for _ in range(3):
        add_failed(sql, "mail", "Bounced: new")

    assert control.fleet.failures(search="declined").partial
    assert [group.count for group in control.fleet.failure_groups(queue="cards")] == [3]
    assert "have not been searched" in client.get("/failed?search=declined").text
    assert "There may be more" in client.get("/jobs?state=failed&search=declined").text
