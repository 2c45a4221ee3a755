"""Runs one function of this file in a signed-in browser. browser.rs sets the scene."""

import json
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
WORKED_TREE = "/trees/c0ffee0000000001"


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
    expect(page.locator("#connection")).to_have_text("Live")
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
    expect(step).to_contain_text("matched by text")


def a_link_opens_the_end_of_a_long_tree(page):
    visit(page, f"/trees/{2500:016x}")
    expect(page.locator(".chosen")).to_contain_text("<b>2500</b></noscript>")
    expect(page.locator(".chosen")).to_be_in_viewport()
    expect(page.locator(".chosen .brief")).to_contain_text("2500.txt")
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


def a_list_is_sorted_and_read_by_keyboard(page):
    visit(page, "/trees")
    page.get_by_role("link", name="Duration").click()
    expect(page.locator("tbody tr").first).to_contain_text("Get the report signed off.")
    for key in ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("Get a second opinion.")


def a_bar_of_a_chart_leads_to_its_trees(page):
    visit(page, "/?since=all")
    page.locator(".columns").first.locator("a").first.click()
    expect(page.locator(".trees a.whole")).to_have_text(["Get the report signed off."])


def markdown_is_rendered_and_does_nothing(page):
    visit(page, f"{WORKED_TREE}?view=conversation")
    for place in [".conversation", "#step"]:
        reply = page.locator(f"{place} .markdown").last
        expect(reply.locator("strong")).to_have_text("fixed")
        expect(reply.locator("td")).to_have_text(["File", "State", "a.rs", "done"])
        expect(reply).to_contain_text("docs (javascript:alert(1)) <img src=/leak onerror=alert(1)>")
    expect(page.locator(".markdown :is(a, img, script, [onerror])")).to_have_count(0)


def a_step_is_unfolded_copied_and_widened(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visit(page, WORKED_TREE)
    step = page.locator("#step")
    page.locator(".row", has_text="cargo build").click()
    crates = step.locator(".member", has_text="crates")
    expect(crates).to_be_visible()
    step.locator("summary", has_text="in a string").click()
    expect(crates).to_be_hidden()
    step.get_by_role("button", name="Copy").first.click()
    assert json.loads(page.evaluate("navigator.clipboard.readText()"))["command"] == "cargo build"
    step.get_by_text("Raw JSON").click()
    expect(step).to_contain_text('"span_id": "c0ffee0000000003"')
    narrow = step.bounding_box()["width"]
    page.get_by_role("button", name="Widen").click()
    page.reload()
    assert step.bounding_box()["width"] > 1.5 * narrow


def times_are_shown_and_typed_in_the_local_zone(page):
    for since, until, rows in [("23:14", "23:15", 0), ("23:13", "23:14", 1)]:
        visit(page, "/trees")
        page.get_by_text("Other times").click()
        page.get_by_label("From", exact=True).fill(f"2026-09-21T{since}")
        page.get_by_label("To", exact=True).fill(f"2026-09-21T{until}")
        page.get_by_role("button", name="Show").click()
        expect(page.locator(".range summary")).to_contain_text(f"{since}:00 to")
        expect(page.locator("tbody tr")).to_have_count(rows)
    expect(page.locator("tbody time")).to_contain_text("23:13:20")


def a_view_says_so_when_it_is_stale(page):
    expect(page.locator("#connection")).to_contain_text("Stale")


def main():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-background-networking", "--disable-component-update", "--no-pings"],
        )
        page = browser.new_page(color_scheme="light", timezone_id="Asia/Tokyo")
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
