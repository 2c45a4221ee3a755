"""Tells the collector how the bot is, every few seconds, and calls no model.

It runs beside Hermes and not in it, so that it can also tell of a Hermes that is frozen, has
crashed, or did not load the plugin.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from http.client import HTTPException
from pathlib import Path
from threading import Event, Thread
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

Json = dict[str, Any]

INTERVAL_SECONDS = 5
INTERVAL_WHILE_STARTING_SECONDS = 1
TIMEOUT_SECONDS = 5
# For how long Hermes may give no answer before it is stuck: as it starts or ends, and otherwise.
START_SECONDS = 180
SILENCE_SECONDS = 30
# Spans leave within a second. A bot is not traced once they have been late for a while.
LATE_SECONDS = 10
BACKLOG_SECONDS = 45
MAX_ROUTINES = 100
MAX_NAME_CHARACTERS = 200
NETWORK_ERRORS = (OSError, HTTPException)


@dataclass(frozen=True)
class Settings:
    """Where to ask how the bot is, and where to say so."""

    collector: str
    # Empty where a gateway adds it.
    ingest_token: str
    api: str
    api_key: str
    home: Path
    spool: Path


class HeartbeatSender:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self.settings, self.clock = settings, clock
        self.launched = time.time()
        self.last_answer = self.last_caught_up = clock()
        self.has_answered = False
        self.ended = Event()
        self.thread = Thread(target=self.run, daemon=True)

    def start(self) -> None:
        self.thread.start()

    def report_crash(self) -> None:
        self.ended.set()
        # Or a heartbeat that is on its way could arrive after this one.
        self.thread.join(2 * TIMEOUT_SECONDS)
        self.send({"health": "down", "routines": self.routines()})

    def run(self) -> None:
        while not self.ended.is_set():
            self.send(self.heartbeat())
            self.ended.wait(
                INTERVAL_SECONDS if self.has_answered else INTERVAL_WHILE_STARTING_SECONDS
            )

    def heartbeat(self) -> Json:
        health = self.health()
        is_answering = health in ("idle", "busy")
        if not (is_answering and is_behind(self.settings.spool)):
            self.last_caught_up = self.clock()
        is_traced = self.clock() - self.last_caught_up < BACKLOG_SECONDS
        traced = is_traced if is_answering else None
        return {"health": health, "traced": traced, "routines": self.routines()}

    def health(self) -> str:
        headers = {"Authorization": f"Bearer {self.settings.api_key}"}
        request = Request(f"{self.settings.api}/health/detailed", headers=headers)
        try:
            with build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT_SECONDS) as answer:
                page = json.load(answer)
        except (*NETWORK_ERRORS, ValueError) as error:
            is_closed = isinstance(getattr(error, "reason", error), ConnectionError)
            is_starting = is_closed or not self.has_answered
            health, limit = (
                ("starting", START_SECONDS) if is_starting else ("busy", SILENCE_SECONDS)
            )
            return health if self.clock() - self.last_answer < limit else "stuck"
        self.last_answer, self.has_answered = self.clock(), True
        queues = page.get("readiness", {}).get("checks", {}).get("background_queues", {})
        return "busy" if queues.get("active_api_runs") or page.get("active_agents") else "idle"

    def routines(self) -> list[Json]:
        """One that fell due while the bot was off is due at its launch, when Hermes catches up."""
        return [
            {"name": name[:MAX_NAME_CHARACTERS], "next_run": int(max(due, self.launched))}
            for due, name in sorted(next_runs(self.settings.home))[:MAX_ROUTINES]
        ]

    def send(self, heartbeat: Json) -> None:
        headers = {"Content-Type": "application/json"}
        if self.settings.ingest_token:
            headers["Authorization"] = f"Bearer {self.settings.ingest_token}"
        body = json.dumps(heartbeat, ensure_ascii=False).encode(errors="replace")
        request = Request(f"{self.settings.collector}/v1/heartbeat", body, headers)
        # The next one follows soon, and the plugin logs it if the collector is out of reach.
        with suppress(*NETWORK_ERRORS):
            build_opener().open(request, timeout=TIMEOUT_SECONDS).close()


def next_runs(home: Path) -> Iterator[tuple[float, str]]:
    """From Hermes' list of jobs, which the bot can write anything to."""
    unusable = (OSError, ValueError, LookupError, TypeError, AttributeError)
    with suppress(*unusable):
        text = (home / "cron/jobs.json").read_text(encoding="utf-8-sig")
        for job in json.loads(text, strict=False)["jobs"]:
            with suppress(*unusable):
                # A job that runs only once keeps its time, and is claimed while it runs.
                if job.get("enabled", True) and not job.get("run_claim"):
                    due = datetime.fromisoformat(job["next_run_at"]).timestamp()
                    yield due, str(job.get("name") or job["id"])


def is_behind(spool: Path) -> bool:
    """Whether no plugin has shown a sign of life lately, or a span has waited too long."""
    is_plugin_alive = any(age < LATE_SECONDS for age in ages(spool.glob("open/*")))
    return not is_plugin_alive or any(age > LATE_SECONDS for age in ages(spool.glob("outbox/*.gz")))


def ages(paths: Iterator[Path]) -> Iterator[float]:
    with suppress(OSError):
        for path in paths:
            with suppress(FileNotFoundError):
                yield time.time() - path.stat().st_mtime
