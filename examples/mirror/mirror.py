"""Copies a repository's GitHub issues and a Discourse forum's topics into a folder, as Markdown.

Run it on the host, on a schedule. Each run fetches only what changed since the last. The bot that
reads the folder needs neither a route to the internet nor a token. GITHUB_TOKEN is used if set.
"""

import argparse
import json
import os
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

PAGE_SIZE = 100
ATTEMPTS = 5


def fetch(url: str, query: dict[str, Any], token: str = "") -> Any:
    request = Request(f"{url}?{urlencode(query)}", headers={"User-Agent": "swarm-mirror"})
    if token:
        # Unredirected, so that the token never follows a redirect to another host.
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    for attempt in count(1):
        try:
            with urlopen(request, timeout=60) as response:
                return json.load(response)
        except HTTPError as refusal:
            if refusal.code != 429 or attempt == ATTEMPTS:
                raise
            time.sleep(int(refusal.headers.get("Retry-After", 10)))


def write(path: Path, text: str) -> None:
    """Replaces a file in one step, so that the bot never reads half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def last_change(folder: Path) -> str:
    """The time of the newest change that the folder has. Both sites write times that sort as text."""
    mark = folder / ".last-change"
    return mark.read_text() if mark.exists() else "1971-01-01T00:00:00Z"


def document(title: str, link: str, posts: list[tuple[str, str, str]]) -> str:
    sections = (f"## {author}, {when}\n\n{text}\n" for author, when, text in posts)
    return "\n".join([f"# {title}\n{link}\n", *sections])


def github_list(url: str, **query: str) -> Iterator[Any]:
    token = os.environ.get("GITHUB_TOKEN", "")
    for page in count(1):
        items = fetch(url, {**query, "per_page": PAGE_SIZE, "page": page}, token)
        yield from items
        if len(items) < PAGE_SIZE:
            return


def mirror_github(api: str, repository: str, folder: Path) -> None:
    url = f"{api}/repos/{repository}/issues"
    # Oldest first, so that a run that meets the rate limit is resumed by the next.
    changed = github_list(
        url, state="all", sort="updated", direction="asc", since=last_change(folder)
    )
    for issue in list(changed):
        number = int(issue["number"])
        if "pull_request" not in issue:
            comments = github_list(f"{url}/{number}/comments") if issue["comments"] else iter([])
            posts = [
                (
                    post["user"]["login"] if post["user"] else "ghost",
                    post["created_at"],
                    post["body"] or "",
                )
                for post in [issue, *comments]
            ]
            title = f"{issue['title']} ({issue['state']})"
            write(folder / f"{number}.md", document(title, issue["html_url"], posts))
        write(folder / ".last-change", issue["updated_at"])


def changed_topics(forum: str, since: str) -> Iterator[Any]:
    for page in count(0):
        listing = fetch(f"{forum}/latest.json", {"page": page})["topic_list"]
        changed = [topic for topic in listing["topics"] if topic["bumped_at"] > since]
        yield from changed
        if not changed or not listing.get("more_topics_url"):
            return


def topic_posts(url: str) -> Iterator[Any]:
    for page in count(1):
        topic = fetch(f"{url}.json", {"page": page, "include_raw": "true"})
        yield from topic["post_stream"]["posts"]
        if page * topic["chunk_size"] >= len(topic["post_stream"]["stream"]):
            return


def mirror_discourse(forum: str, folder: Path) -> None:
    for topic in sorted(changed_topics(forum, last_change(folder)), key=lambda it: it["bumped_at"]):
        number = int(topic["id"])
        url = f"{forum}/t/{number}"
        posts = [(post["username"], post["created_at"], post["raw"]) for post in topic_posts(url)]
        write(folder / f"{number}.md", document(topic["title"], url, posts))
        write(folder / ".last-change", topic["bumped_at"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--github", metavar="OWNER/REPOSITORY")
    parser.add_argument("--github-api", default="https://api.github.com", metavar="URL")
    parser.add_argument("--discourse", metavar="URL")
    arguments = parser.parse_args()
    os.umask(0o022)  # The bot is another user.
    if arguments.github:
        mirror_github(arguments.github_api, arguments.github, arguments.folder / "github")
    if arguments.discourse:
        mirror_discourse(arguments.discourse.rstrip("/"), arguments.folder / "forum")


if __name__ == "__main__":
    main()
