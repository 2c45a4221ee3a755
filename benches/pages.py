"""Times each of the dashboard's pages and panels on a full store, and a very large tree in Chromium."""

import html
import json
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

from common import argument_parser, markdown_table, progress, run
from contenders.server import Client, Server, free_address
from workload import Workload

PAGE_LIMIT_MS = 100
TREE_LIMIT_MS = 1000
REPEATS = 5
LARGE_TREE = f"{0xB16 << 52:016x}"


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--scale", type=float, default=1, help="1 is a million spans")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tree-spans", type=int, default=10_000)
    options = parser.parse_args()
    workload = Workload.make("lean", options.scale, options.seed, options.simulate, [])

    with tempfile.TemporaryDirectory() as name:
        folder, otlp, ui = Path(name), free_address(), free_address()
        data, large = folder / "data", folder / "large.json"
        large.write_text(json.dumps(large_tree(options.tree_spans)))
        progress(f"importing {workload.spans:,} spans")
        run(folder, options.swarm, "import", "--data", data, workload.requests[0].parent, large)
        listen = ["--http", otlp, "--grpc", "off", "--ui", ui]
        with Server([options.swarm, "collect", "--data", data, *listen], otlp, folder) as server:
            server.wait_until((data / "collector.json").exists)
            token = (data / "operator-token").read_text().strip()
            with closing(Client(ui, {"Authorization": f"Bearer {token}"})) as client:
                pages = {}
                for page in page_paths(workload, client):
                    pages[page] = time_path(client, page)
                    for panel in panel_paths(client.call(page)):
                        pages[panel] = pages.get(panel) or time_path(client, panel)
            tree = time_large_tree(f"http://{ui}", token)

    times = {**pages, f"a tree of {options.tree_spans:,} spans, until usable": tree}
    rows = [
        [what, f"{ms[0]:.0f}", f"{statistics.median(ms[1:]):.0f}"] for what, ms in times.items()
    ]
    print(markdown_table([f"With {workload.spans:,} spans", "First, ms", "Then, ms"], rows))
    slowest_page = max(statistics.median(ms[1:]) for ms in pages.values())
    return int(slowest_page > PAGE_LIMIT_MS or statistics.median(tree[1:]) > TREE_LIMIT_MS)


def page_paths(workload: Workload, client: Client) -> list[str]:
    """Every page, over all time where it takes a period."""
    left, right = (tree.tree_id for tree in workload.trees[:2])
    session = json.loads(client.call("/api/sessions?limit=1"))[0]
    name, bot = (urlencode({key: session["bot"]}) for key in ["name", "bot"])
    lists = ["/", "/trees", "/handoffs", "/findings", "/problems", "/sessions", f"/bot?{name}"]
    sorted_lists = ["/trees?sort=cost", "/handoffs?sort=duration", "/sessions?sort=cost"]
    filtered = ["/trees?status=failed", "/handoffs?status=failed"]
    return [
        *(f"{path}{'&' if '?' in path else '?'}since=all" for path in lists),
        *sorted_lists,
        *filtered,
        f"/trees/{left}",
        f"/trees/{left}?view=conversation",
        f"/session?{urlencode({'id': session['session_id']})}&{bot}",
        "/compare",
        f"/compare?{bot}",
        f"/compare?left={left}&right={right}",
        "/sql",
    ]


def panel_paths(page: bytes) -> list[str]:
    """What a page fetches after its first paint."""
    sources = re.findall(r'data-source="([^"]+)"[^>]* aria-busy', page.decode())
    return [html.unescape(source) for source in sources]


def time_path(client: Client, path: str) -> list[float]:
    times = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        client.call(path)
        times.append(1e3 * (time.perf_counter() - start))
    return times


def time_large_tree(origin: str, token: str) -> list[float]:
    """From asking for the page until a key press has opened one of its spans."""
    times = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(600_000)
        page.goto(f"{origin}/sql?token={token}")
        for _ in range(1 + REPEATS):
            page.goto(f"{origin}/sql")
            start = time.perf_counter()
            page.goto(f"{origin}/trees/{LARGE_TREE}", wait_until="domcontentloaded")
            page.keyboard.press("ArrowDown")
            while not page.evaluate(
                "document.querySelector('#step .kicker')?.innerHTML == 'Tool call'"
            ):
                time.sleep(0.005)
            times.append(1e3 * (time.perf_counter() - start))
    return times


def large_tree(size: int) -> dict[str, object]:
    """One turn that calls a tool and a model by turns, as OTLP/JSON."""
    resource = {"attributes": list(attributes({"agent.name": "marathon"}))}
    spans = [span(0, {"gen_ai.operation.name": "invoke_agent"}, size)]
    for number in range(1, size):
        tool = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "read_file",
            "gen_ai.tool.call.arguments": json.dumps({"path": f"notes/{number}.md"}),
            "gen_ai.tool.call.result": f"Line {number}. " * 40,
        }
        chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
        spans.append({**span(number, tool if number % 2 else chat, 1), "parentSpanId": LARGE_TREE})
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}


def span(number: int, values: dict[str, str], seconds: int) -> dict[str, object]:
    start = 1_767_225_600 + number
    return {
        "traceId": LARGE_TREE * 2,
        "spanId": f"{int(LARGE_TREE, 16) + number:016x}",
        "name": values["gen_ai.operation.name"],
        "startTimeUnixNano": f"{start}000000000",
        "endTimeUnixNano": f"{start + seconds}000000000",
        "attributes": list(attributes(values)),
    }


def attributes(values: dict[str, str]) -> Iterator[dict[str, object]]:
    return ({"key": key, "value": {"stringValue": value}} for key, value in values.items())


if __name__ == "__main__":
    sys.exit(main())
