"""Runs one function of this file in a signed-in browser. browser.rs sets the scene."""

import os
import re
import shutil
import sys
import urllib.request
from pathlib import Path
from urllib.parse import urljoin

from playwright.sync_api import expect, sync_playwright

DASHBOARD = os.environ["DASHBOARD"]
PATIENCE_MS = 120_000


def visit(page, path):
    page.goto(urljoin(DASHBOARD, path))
    expect(page.locator("[aria-busy]")).to_have_count(0)


def send_late_tree():
    request = urllib.request.Request(
        f"{os.environ['COLLECTOR']}/v1/traces",
        Path(os.environ["LATE_TREE"]).read_bytes(),
        {"Content-Type": "application/x-protobuf"},
    )
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


def the_team_page_leads_to_a_failed_handoff_and_its_message(page):
    assert "token" not in page.url
    ways = [
        [page.get_by_role("link", name="the handoff to critic failed")],
        [page.locator(".pairs a", has_text="critic"), page.locator(".handoffs a")],
    ]
    for links in ways:
        visit(page, "/")
        for link in links:
            link.click()
        expect(page.locator("#step")).to_contain_text("What would put buyers off?")
        expect(page.locator("#step .failed")).to_contain_text("connection refused")
        expect(page.locator(".row.chosen.failed")).to_contain_text("critic")


def a_new_tree_arrives_without_a_reload(page):
    visit(page, "/trees")
    page.evaluate("window.isSamePage = true")
    page.get_by_role("link", name="Get a second opinion.").focus()
    send_late_tree()
    expect(page.locator("tbody tr").first).to_contain_text("A late request.")
    expect(page.get_by_role("link", name="Get a second opinion.")).to_be_focused()
    assert page.evaluate("window.isSamePage")


def an_empty_page_fills_with_the_first_span(page):
    expect(page.get_by_role("heading", name="No spans yet")).to_be_visible()
    send_late_tree()
    expect(page.locator(".roster")).to_contain_text("latecomer")


def a_tree_is_read_by_keyboard(page):
    page.keyboard.press("/")
    page.keyboard.type("0000000000000001\n")
    step = page.locator("#step")
    expect(step).to_contain_text("It is signed.")
    page.keyboard.press("ArrowDown")
    expect(step).to_contain_text("I will ask.")
    page.keyboard.press("ArrowDown")
    expect(step).to_contain_text("Please sign off the report.")
    receiver = page.locator(".row", has_text="read_file")
    page.keyboard.press("ArrowLeft")
    expect(receiver).to_be_hidden()
    page.keyboard.press("ArrowRight")
    expect(receiver).to_be_visible()
    page.keyboard.press("Enter")
    expect(step).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator(".chosen")).to_be_focused()
    page.reload()
    expect(step).to_contain_text("by content")


def a_link_opens_the_end_of_a_long_tree(page):
    visit(page, f"/trees/{2500:016x}")
    expect(page.locator(".chosen")).to_contain_text("<b>2500</b></noscript>")
    expect(page.locator(".chosen")).to_be_in_viewport()
    assert page.evaluate("document.querySelectorAll('.row').length") == 2500


def a_query_is_run_charted_and_downloaded(page):
    visit(page, "/sql")
    editor = page.get_by_role("textbox", name="Query")
    editor.fill("SELECT nothing FROM turns")
    editor.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("nothing")
    editor.fill("SELECT bot, count(*) AS n FROM turns WHERE bot LIKE 're%' GROUP BY 1 ORDER BY 1")
    editor.press("Control+Enter")
    expect(page.locator(".answer td")).to_have_text(["researcher", "1", "reviewer", "2"])
    page.get_by_role("link", name="Chart").click()
    expect(page.locator(".bars rect").first).to_have_attribute("width", "50.00%")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert download.value.path().read_text() == "bot,n\nresearcher,1\nreviewer,2\n"


def trace_text_stays_text(page):
    tree = "/trees/0000000000000020"
    query = "/sql?query=SELECT message, spans FROM trees"
    paths = ["/", "/trees", "/handoffs", "/findings", query, f"{query}&view=chart"]
    paths += [f"{tree}?view=conversation", *(f"{tree}?span=000000000000002{n}" for n in range(4))]
    for path in paths:
        visit(page, path)
        expect(page.locator("main")).to_contain_text(re.compile('"><img src=/leak'))
        expect(page.locator("main :is(img, script, [onerror])")).to_have_count(0)
    expect(page.locator("#step")).to_contain_text(os.environ["MARKUP"])


def the_theme_is_kept(page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.get_by_role("button", name="Switch between light and dark").click()
    visit(page, "/trees")
    assert background() == light


def main():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-background-networking", "--disable-component-update", "--no-pings"],
        )
        page = browser.new_page(color_scheme="light")
        page.set_default_timeout(PATIENCE_MS)
        faults, requests = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(DASHBOARD)
        globals()[sys.argv[1]](page)
        origin = urljoin(DASHBOARD, "/")
        faults += [url for url in requests if not url.startswith(origin) or url.endswith("/leak")]
        assert not faults, faults


main()
