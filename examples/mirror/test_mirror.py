"""Runs the mirror against a stand-in for both sites."""

import json
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

import mirror
import pytest

WHEN = "2027-01-02T03:04:05Z"
POST = {"user": {"login": "ada"}, "created_at": WHEN, "updated_at": WHEN}
ISSUE = {**POST, "title": "Slow", "state": "open", "html_url": "link", "body": None, "comments": 1}
PAGES: dict[str, Any] = {
    "/repos/a/b/issues": [{**ISSUE, "number": 7}, {**ISSUE, "number": 8, "pull_request": {}}],
    "/repos/a/b/issues/7/comments": [{**POST, "body": "Ещё медленнее"}],
    "/latest.json": {"topic_list": {"topics": [{"id": 3, "title": "Help", "bumped_at": WHEN}]}},
    "/t/3.json": {
        "chunk_size": 1,
        "post_stream": {"stream": [1, 2], "posts": [{**POST, "username": "bob", "raw": "How?"}]},
    },
}
asked: list[str] = []


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        asked.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(PAGES[self.path.partition("?")[0]]).encode())


@pytest.fixture
def site() -> Iterator[str]:
    asked.clear()
    with HTTPServer(("127.0.0.1", 0), Site) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_issues_are_mirrored_with_their_comments_and_then_only_changes(
    site: str, tmp_path: Path
) -> None:
    mirror.mirror_github(site, "a/b", tmp_path)
    assert [file.name for file in tmp_path.glob("*.md")] == ["7.md"]
    text = (tmp_path / "7.md").read_text(encoding="utf-8")
    assert text.startswith("# Slow (open)\nlink\n") and text.endswith("Ещё медленнее\n")

    asked.clear()
    mirror.mirror_github(site, "a/b", tmp_path)
    assert "since=2027-01-02" in asked[0]


def test_every_page_of_a_topic_is_mirrored_once(site: str, tmp_path: Path) -> None:
    for _ in range(2):
        mirror.mirror_discourse(site, tmp_path)
    assert (tmp_path / "3.md").read_text().count("How?") == 2
    assert sum(path.startswith("/t/3.json") for path in asked) == 2
