"""Signs a browser in at the URL given, then replays what another port of that host is sent."""

import http.client
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urljoin, urlsplit

from playwright.sync_api import expect, sync_playwright

DASHBOARD = sys.argv[1]
received: list[dict[str, str]] = []


class Neighbour(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        received.append({name.lower(): value for name, value in self.headers.items()})
        self.send_response(200)
        self.end_headers()


def status_with(cookie: str, path: str) -> int:
    connection = http.client.HTTPConnection(urlsplit(DASHBOARD).netloc)
    connection.request("GET", path, headers={"Cookie": cookie, "Service-Worker": "script"})
    return connection.getresponse().status


neighbour = ThreadingHTTPServer(("127.0.0.1", 0), Neighbour)
threading.Thread(target=neighbour.serve_forever, daemon=True).start()
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"),
        args=["--disable-background-networking", "--disable-component-update", "--no-pings"],
    )
    page = browser.new_page()
    page.set_default_timeout(120_000)
    page.goto(DASHBOARD)
    page.wait_for_function("() => navigator.serviceWorker.controller")
    page.reload()

    page.goto(f"http://127.0.0.1:{neighbour.server_port}/")
    assert "swarm-page-key" not in received[0]
    for path in ["/trees", "/sql.csv?query=SELECT+1", "/sign-in.js", "/api/trees"]:
        assert status_with(received[0]["cookie"], path) == 401, path

    page.goto(urljoin(DASHBOARD, "/trees"))
    expect(page.get_by_text("Get the report signed off.")).to_be_visible(timeout=120_000)
