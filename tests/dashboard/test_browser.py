"""What people do, in a real browser."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.sample import PAGES, POD, add_failed, fill
from tests.support.programs import find_program
from tests.support.waiting import DEADLINE, wait_until

pytestmark = pytest.mark.system("chromium")
expect.set_options(timeout=DEADLINE * 1000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    """Fails the test on an error in the script, and on anything that the security policy had to block."""
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(DEADLINE * 1000)
        page.clock.install()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert errors == []


def refresh_until(page, text):
    wait_until(lambda: page.clock.fast_forward(3000) or text in page.inner_text("body"), f"the page to show {text!r}")


def test_from_signing_in_to_the_cause_and_a_retry(page, serve, sql):
    fill(sql)
    page.goto(f"{serve(password='open sesame').base_url}failed")
    page.get_by_label("Password").fill("open sesame")
    page.keyboard.press("Enter")

    page.get_by_role("link", name="shop.jobs.build_report").click()
    expect(page.locator("#error")).to_contain_text("Out of memory")
    expect(page.locator("dl")).to_contain_text("498 MiB of 512 MiB")
    expect(page.locator("dl")).to_contain_text(POD)
    expect(page.locator("#args")).to_contain_text('"month": 3')
    expect(page.locator("#runs details")).to_have_count(3)
    page.get_by_role("button", name="Retry").click()

    expect(page.get_by_role("status")).to_have_text("Retried job 15.")
    assert sql.job(15).state == "ready"
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Password")).to_be_visible()


def test_searching_by_keyboard_and_retrying_one_cause(page, client, sql):
    fill(sql)
    page.goto(f"{client.base_url}failed")

    page.keyboard.type("/bad gateway\n")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="Retry…").press("Enter")
    page.get_by_role("button", name="Retry 12 jobs").press("Enter")

    expect(page.get_by_role("status")).to_have_text("Retried 12 jobs.")
    assert sql.states()["failed"] == 4


def test_pausing_resuming_restarting_and_cancelling(page, client, sql):
    fill(sql)

    for path, button, notice in [
        ("queues", "Pause mail", "Paused"),
        ("queues", "Resume media", "Resumed"),
        ("workers", f"Restart {POD}", "restart"),
        ("batches", "Cancel batch 2", "Cancelled batch 2"),
        ("jobs/1", "Delete", "Deleted job 1"),
    ]:
        page.goto(f"{client.base_url}{path}")
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("status")).to_contain_text(notice)

    assert sql.value("SELECT queue FROM queueworker.paused_queue") == "mail"
    assert sql.value("SELECT name FROM queueworker.worker WHERE restart_requested") == POD
    assert sql.value("SELECT id FROM queueworker.batch WHERE cancelled_at IS NOT NULL") == 2


def test_a_live_page_keeps_typed_text_focus_and_scroll(page, client, sql):
    fill(sql)
    page.goto(f"{client.base_url}jobs?state=failed")
    page.get_by_role("searchbox").fill("half a wor")
    button = page.get_by_role("button", name="Retry job 1", exact=True)
    button.focus()

    add_failed(sql, "shop.jobs.newcomer", "Declined")
    refresh_until(page, "shop.jobs.newcomer")

    expect(button).to_be_focused()
    expect(button).to_be_in_viewport()
    assert page.evaluate("scrollY") > 0
    expect(page.get_by_role("searchbox")).to_have_value("half a wor")


def test_a_page_says_that_the_database_is_down_and_comes_back_by_itself(page, serve, proxy):
    page.goto(f"{serve(proxy.dsn).base_url}queues")

    proxy.cut(refuse_new=True)
    refresh_until(page, "The database is unavailable")
    expect(page.locator("#live")).to_have_text("Reconnecting")

    proxy.restore()
    refresh_until(page, "No queues yet")
    expect(page.locator("#live")).to_have_text("Live")


def test_no_page_is_wider_than_a_phone(page, client, sql):
    fill(sql)
    job_id = add_failed(sql, "x" * 200, "y" * 300, args={"z": "z" * 300})
    page.set_viewport_size({"width": 375, "height": 700})

    for path in [*PAGES, f"/jobs/{job_id}"]:
        page.goto(f"{client.base_url}{path[1:]}")
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
