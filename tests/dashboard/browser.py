"""Runs one function of this file in a signed-in browser. browser.rs sets the scene."""

import json
import os
import re
import shutil
import sys
import urllib.request
from pathlib import Path
from urllib.parse import quote, urljoin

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
        [page.locator(".pairs a", has_text="critic"), page.locator(".handoffs a.whole")],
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
    markup, tree_id = quote(os.environ["MARKUP"], safe=""), tree.removeprefix("/trees/")
    paths += ["/problems", "/sessions", f"/session?id={markup}", f"/bot?name={markup}"]
    paths += [f"/compare?bot={markup}", f"/compare?left={tree_id}&right={tree_id}"]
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
    tree = f"{WORKED_TREE}?view=conversation"
    for path, place in [(tree, ".conversation"), (tree, "#step"), ("/session?id=build", ".chat")]:
        visit(page, path)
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


def sort_by(page, heading):
    page.get_by_role("link", name=heading).click()
    expect(page.locator("th[aria-sort]")).to_have_text(heading)


def a_problem_leads_to_its_example(page):
    visit(page, "/problems?since=7d")
    sort_by(page, "Last seen")
    expect(page.locator("tbody tr").first).to_contain_text("open too long")
    page.get_by_role("link", name="repeated work").click()
    expect(page.locator(".decisions")).to_contain_text("--acknowledge")
    page.get_by_role("list", name="Examples").get_by_role("link").click()
    expect(page.locator("#step")).to_contain_text("Refunded $240 as re_51Ab.")


def a_change_leads_to_what_got_worse(page):
    visit(page, "/compare")
    expect(page.locator(".diff ins").last).to_contain_text("Have reviewer approve")
    page.get_by_role("link", name="Compare before and after").click()
    cost = page.locator("tr", has_text="cost per request")
    expect(page.get_by_label("bot", exact=True)).to_have_value("support")
    expect(cost).to_contain_text("worse")
    # The form holds the time in the browser's zone, and must send the same instant back.
    earlier = page.locator("thead time").nth(1).get_attribute("datetime")
    page.get_by_label("Length").select_option("1")
    page.get_by_role("button", name="Compare").click()
    page.wait_for_url(re.compile("days=1"))
    expect(page.locator("thead time").nth(1)).to_have_attribute("datetime", earlier)


def two_trees_are_aligned(page):
    visit(page, "/trees?search=VAT+number")
    links = page.locator("a.whole")
    ids = [link.get_attribute("href").split("/")[2][:8] for link in [links.last, links.first]]
    visit(page, "/compare")
    page.get_by_label("A tree's id").fill(ids[0])
    page.get_by_label("Another tree's id").fill(ids[1])
    page.get_by_role("button", name="Align").click()
    page.locator(".only_right").get_by_role("link", name="message_teammate").click()
    expect(page.locator("#step")).to_contain_text("May I send this?")


def a_session_is_read_from_start_to_end(page):
    visit(page, "/sessions")
    sort_by(page, "Turns")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    speeches = page.locator(".speech")
    expect(speeches).to_have_count(10)
    expect(speeches.first).to_contain_text("has become slow")
    expect(speeches.locator("ol li")).to_have_count(3)
    speeches.last.get_by_role("link").click()
    expect(page.locator("h1")).to_have_text("Good. Build it in production.")


def a_bot_has_a_page(page):
    page.locator(".roster").get_by_role("link", name="billing", exact=True).click()
    page.get_by_role("link", name="7 days").click()
    for title, text in [
        ("Routines", "reconcile payments"),
        ("Tools", "list_charges"),
        ("Problems", "bank API returned"),
    ]:
        card = page.locator("section", has=page.get_by_role("heading", name=title))
        expect(card).to_contain_text(text)
    page.get_by_role("link", name=re.compile("^support.*billing")).click()
    expect(page.locator(".changes")).to_contain_text("support changed its system prompt")


def findings_and_handoffs_are_sorted(page):
    visit(page, "/findings?since=7d")
    page.get_by_role("link", name="Oldest").click()
    page.get_by_role("navigation", name="Rules").get_by_role("link", name="retry storm").click()
    expect(page.get_by_role("link", name="Oldest")).to_have_attribute("aria-current", "true")
    expect(page.locator(".findings li")).to_have_text([re.compile("Overloaded")])
    visit(page, "/handoffs")
    sort_by(page, "Waited")
    expect(page.locator("tbody tr").first).to_contain_text("timed out")


def no_page_is_wider_than_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, "/trees")
    tree = page.locator("a.whole").first.get_attribute("href")
    lists = ["/", "/trees", "/sessions", "/handoffs", "/problems", "/findings", "/compare"]
    others = ["/bot?name=support", "/session?id=invoice-search", "/sql?saved=loops"]
    for path in [*lists, *others, tree, f"{tree}?view=conversation"]:
        visit(page, path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
        expect(page.get_by_role("link", name="SQL", exact=True)).to_be_in_viewport()
    page.locator("a[data-depth]").first.click()
    expect(page.locator("#step")).to_be_in_viewport()
    page.get_by_role("button", name="Close this pane").click()
    expect(page.locator("#step")).to_have_css("position", "relative")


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
