"""Streams Relay's ATOF file to the collector, and keeps that file small.

Relay drops what it cannot deliver. Here the position in the file moves only once the collector
has answered, so whatever was written during an outage follows when the outage ends.

Run as a program, this waits until all that is in the file now has been delivered.
"""

import os
import sys
import time
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

FOLDER = Path.home() / "traces"
EVENTS = FOLDER / "events.jsonl"
UNSENT_TRAJECTORIES = FOLDER / "atif"
# Only on OpenShell. On Docker, the gateway adds the token.
TOKEN = Path(__file__).with_name("ingest.token")
MAX_FILE_BYTES = 64 << 20
BATCH_BYTES = 4 << 20
PAUSE_SECONDS = 0.5
CATCH_UP_SECONDS = 60
# The collector has read the batch and will never take it.
REFUSED_FOR_GOOD = (400, 413, 422)


def post(url: str, body: bytes, content_type: str) -> int:
    """Returns the answer's status, or 502 if there is none."""
    headers = {"Content-Type": content_type}
    if TOKEN.exists():
        headers["Authorization"] = f"Bearer {TOKEN.read_text()}"
        # OpenShell refuses a placeholder early in a body. The length stays, for protobuf's sake.
        body = body.replace(b"openshell:resolve:env:", b"openshell_resolve_env_")
    try:
        with urlopen(Request(url, body, headers), timeout=30) as response:
            return int(response.status)
    except HTTPError as refusal:
        return refusal.code
    except (OSError, HTTPException):
        return 502


def position(events: Path) -> int:
    """How many bytes of `events` the collector has had."""
    try:
        delivered = int(events.with_suffix(".sent").read_text())
        return delivered if delivered <= events.stat().st_size else 0
    except (FileNotFoundError, ValueError):
        return 0


class Shipper:
    def __init__(self, url: str, events: Path = EVENTS, max_bytes: int = MAX_FILE_BYTES) -> None:
        """Must be called before Relay opens the file."""
        self.url, self.events, self.max_bytes = url, events, max_bytes
        events.parent.mkdir(exist_ok=True)
        with events.open("ab+") as file:
            # A bot that was killed in mid-line must not spoil the next event too.
            file.seek(max(file.tell() - 1, 0))
            if file.read() not in (b"", b"\n"):
                file.write(b"\n")

    def run(self) -> None:
        while True:
            try:
                self.step()
                # Relay keeps each trajectory that it fails to push. The events say as much.
                for trajectory in UNSENT_TRAJECTORIES.glob("*.json"):
                    trajectory.unlink()
            except OSError as error:
                print(f"swarm: cannot ship trace events: {error}", file=sys.stderr)
            time.sleep(PAUSE_SECONDS)

    def step(self) -> None:
        while self.send_batch():
            pass
        if self.events.stat().st_size > self.max_bytes:
            self.trim()

    def send_batch(self) -> bool:
        start = position(self.events)
        with self.events.open("rb") as file:
            file.seek(start)
            batch = b"".join(line for line in file.readlines(BATCH_BYTES) if line.endswith(b"\n"))
        if not batch:
            return False
        status = post(self.url, batch, "application/x-ndjson")
        if status in REFUSED_FOR_GOOD:
            print(f"swarm: the collector refused trace events: HTTP {status}", file=sys.stderr)
        elif not 200 <= status < 300:
            return False
        self.record(start + len(batch))
        return True

    def record(self, delivered: int) -> None:
        draft = self.events.with_suffix(".draft")
        draft.write_text(str(delivered))
        draft.replace(self.events.with_suffix(".sent"))

    def trim(self) -> None:
        """Keeps only the newest undelivered events. In place, since Relay holds the file open."""
        delivered = position(self.events)
        with self.events.open("ab+", buffering=0) as file:
            start = max(delivered, file.seek(0, os.SEEK_END) - self.max_bytes // 2)
            self.record(0)
            file.seek(start)
            kept = file.readall()
            file.truncate(0)
            file.write(kept if start == delivered else kept.partition(b"\n")[2])
        if start > delivered:
            print(f"swarm: dropped {start - delivered} bytes of unsent events", file=sys.stderr)


def catch_up() -> int:
    goal = EVENTS.stat().st_size
    deadline = time.monotonic() + CATCH_UP_SECONDS
    while position(EVENTS) < min(goal, EVENTS.stat().st_size):
        if time.monotonic() > deadline:
            return 1
        time.sleep(0.05)
    return 0


if __name__ == "__main__":
    sys.exit(catch_up())
