"""What people do, in Chromium and in Firefox. Starting a page is slow, so the scenarios are few and long."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.sample import PAGES, POD, add_failed, fill
from tests.support.programs import find_program
from tests.support.waiting import DEADLINE, wait_until

expect.set_options(timeout=DEADLINE * 1000)

# The lowest contrast of any badge, whose background is translucent and is therefore painted over a card's.
LOWEST_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d");
  const luminance = (...layers) => {
    for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const grounds = [...document.querySelectorAll("body, .card")].map((each) => getComputedStyle(each).backgroundColor);
  return Math.min(21, ...[...document.querySelectorAll(".badge")].flatMap((badge) => grounds.map((ground) => {
    const { color, backgroundColor } = getComputedStyle(badge);
    const ratio = luminance(color) / luminance(ground, backgroundColor);
    return Math.max(ratio, 1 / ratio);
  })));
}"""
OVERFLOW = (
    """Math.max(...[...document.querySelectorAll("html, .card")].map((each) => each.scrollWidth - each.clientWidth))"""
)


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=pytest.mark.system(name)) for name in ("chromium", "firefox-esr")]
)
def browser(request):
    """Chromium is light and Firefox is dark."""
    program = find_program(request.param)
    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        else:  # this channel drives an ordinary Firefox, through WebDriver BiDi
            dark = {"layout.css.prefers-color-scheme.content-override": 0}
            yield playwright.firefox.launch(executable_path=program, channel="moz-firefox", firefox_user_prefs=dark)


@pytest.fixture
def page(browser):
    """Fails the test on an error in the script, and on anything that the security policy had to block."""
    with browser.new_context(viewport={"width": 1200, "height": 700}) as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(DEADLINE * 1000)
        page.clock.install()
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script("addEventListener('securitypolicyviolation', (event) => reportError(event.blockedURI))")
        yield page
    assert errors == []


def refresh_until(page, text, pointer=None):
    def is_shown():
        if pointer:  # or it would seem to have rested, on a clock that runs so fast
            page.mouse.move(pointer["x"] + 5, pointer["y"] + 5)
            page.mouse.move(pointer["x"] + 6, pointer["y"] + 5)
        page.clock.fast_forward(3000)
        return text in page.inner_text("body")

    wait_until(is_shown, f"the page to show {text!r}")


def press(page, button, notice):
    page.get_by_role("button", name=button).press("Enter")
    expect(page.get_by_role("status")).to_contain_text(notice)


def test_from_signing_in_to_the_cause_a_retry_and_signing_out(page, serve, sql):
    fill(sql)
    page.goto(f"{serve(password='open sesame').base_url}failed")
    page.get_by_label("Password").fill("open sesame")
    page.keyboard.press("Enter")

    page.get_by_role("link", name="shop.jobs.build_report").click()
    expect(page.locator("#error")).to_contain_text("Out of memory")
    expect(page.locator("dl")).to_contain_text("498 MiB of 512 MiB")
    expect(page.locator("dl")).to_contain_text(POD)
    expect(page.locator("#runs details")).to_have_count(3)
    sql.rows("SELECT queueworker.retry('{13,14,15}')")
    refresh_until(page, "ready")
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Go back").click()
    expect(page.locator("dialog")).to_have_count(0)
    page.get_by_role("button", name="Delete").dblclick()
    expect(page.get_by_role("dialog")).to_contain_text("Delete this job and its history?")
    press(page, "Yes, delete", "Deleted job ")
    expect(page.locator("h1")).to_have_text("Failed jobs")

    page.wait_for_load_state()
    page.keyboard.type("/bad gateway\n")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="Retry…").press("Enter")
    send = "(form) => fetch(form.action, { method: 'POST', body: new URLSearchParams(new FormData(form)) })"
    page.locator("main form").evaluate(send)  # the first click of two, whose answer the browser drops
    press(page, "Retry 12 jobs", "Retried 12 jobs.")
    expect(page.get_by_role("searchbox")).to_have_value("bad gateway")
    assert sql.states()["failed"] == 1

    page.wait_for_load_state()
    page.reload()
    expect(page.get_by_role("status")).to_have_count(0)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Password")).to_be_visible()


def test_nothing_moves_under_the_pointer_and_a_live_page_keeps_its_state(page, serve, sql, proxy):
    fill(sql)
    sql.enqueue("shop.jobs.lonely", queue="orphans")  # pausing it takes a warning off the page
    url = serve(proxy.dsn).base_url
    page.goto(str(url))

    chart = page.get_by_role("slider").first
    chart.press("Home")
    chart.press("ArrowRight")
    expect(chart).to_have_attribute("aria-valuenow", "2")
    expect(page.locator(".reading").first).to_have_text(
        re.compile(r"^\d+ \w+ \d\d:\d\d.\d\d:\d\d UTC: [\d,]+ runs/min")
    )

    button = page.locator("#queue-orphans button")
    button.hover()
    top = pytest.approx(button.bounding_box()["y"], abs=1)
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("status")).to_contain_text("Paused orphans.")
    page.wait_for_load_state()
    assert button.bounding_box()["y"] == top
    assert page.evaluate("getComputedStyle(document.querySelector('main')).animationName") == "deaf"

    page.locator("main").evaluate("(main) => Promise.all(main.getAnimations().map((each) => each.finished))")
    page.mouse.move(button.bounding_box()["x"] + 5, button.bounding_box()["y"] + 5)
    sql.enqueue("shop.jobs.lonely", queue="added")
    refresh_until(page, "Held", pointer=button.bounding_box())
    assert button.bounding_box()["y"] == top
    page.mouse.move(5, 5)
    refresh_until(page, "added")

    page.goto(f"{url}jobs?state=failed")
    page.get_by_role("searchbox").fill("half a wor")
    button = page.get_by_role("button", name="Retry job 1", exact=True)
    button.focus()
    add_failed(sql, "shop.jobs.newcomer", "Declined")
    refresh_until(page, "shop.jobs.newcomer")
    expect(button).to_be_focused()
    assert page.evaluate("scrollY") > 0
    expect(page.get_by_role("searchbox")).to_have_value("half a wor")

    proxy.cut(refuse_new=True)
    refresh_until(page, "The database is unavailable")
    expect(page.locator("#live")).to_have_text("Reconnecting")
    proxy.restore()
    refresh_until(page, "shop.jobs.newcomer")
    expect(page.locator("#live")).to_have_text("Live")


def test_long_names_fit_on_a_phone_and_a_desktop_and_badges_can_be_read(page, client, sql):
    fill(sql)
    queue = "q" * 100
    job_id = add_failed(sql, "x" * 200, "y" * 300, args={"z": "z" * 300}, queue=queue)
    sql.enqueue("waiting", queue=queue)
    sql.rows("UPDATE queueworker.schedule SET queue = %s, timezone = 'America/Argentina/ComodRivadavia'", queue)
    sql.rows("UPDATE queueworker.worker SET name = %s, queues = ARRAY[%s] WHERE id = 'a'", queue, "w" * 100)
    sql.rows("UPDATE queueworker.batch SET name = %s", queue)

    for path in [*PAGES, f"/jobs/{job_id}"]:
        page.goto(f"{client.base_url}{path[1:]}")
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5, path
        for width in 360, 1200:
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(OVERFLOW) == 0, (path, width)
