"""Senders that wait 3 s and never resend, while a full store is rebuilt, purged, queried and
recovered."""

import itertools
import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from common import argument_parser, clean_environment, markdown_table, progress, run
from contenders.server import free_address
from endurance import handoff, request, span

PATIENCE_SECONDS = 3
RUNAWAY_SECONDS = 10
RUNAWAY_QUERIES = [
    "SELECT count(*) FROM spans a, spans b WHERE a.name || b.name LIKE '%never%'",
    "SELECT count(DISTINCT value) FROM range(100000000000)",
    "SELECT attributes, count(*) FROM spans, range(1000) GROUP BY attributes, value",
]


@dataclass
class Tally:
    seconds_to_acknowledge: list[float] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    peak_mib: int = 0


class Siege:
    def __init__(self, swarm: Path, folder: Path, senders: int) -> None:
        self.swarm, self.folder, self.senders = swarm, folder, senders
        self.data, self.otlp = folder / "data", free_address()
        self.ids = itertools.count(1 << 40)
        self.acknowledged = self.lost = 0
        self.rows: list[list[str]] = []

    def command(self, *arguments: object) -> str:
        return run(self.folder, self.swarm, *arguments, "--data", self.data)

    def fill(self, handoffs: int) -> None:
        """Stores handoffs from bot a to bot b, one a second."""
        file = self.folder / "history.jsonl"
        with file.open("wb") as lines:
            for number in range(handoffs):
                spans = handoff(number, f"Please see to task {number}.", (10**9 + number) * 10**9)
                lines.write(request(iter([spans])) + b"\n")
        self.command("import", file)
        file.unlink()

    @contextmanager
    def collector(self) -> Iterator[int]:
        """Gives its process id the moment that it listens, and ends with `kill -9`."""
        flags = ["--http", self.otlp, "--grpc=off", "--ui=0", f"--sql-timeout={RUNAWAY_SECONDS}s"]
        command = [str(self.swarm), "collect", "--data", str(self.data), *flags]
        with subprocess.Popen(command, env=clean_environment(self.folder)) as process:
            try:
                while not is_listening(self.otlp):
                    if process.poll() is not None:
                        raise RuntimeError("the collector ended")
                    time.sleep(0.001)
                yield process.pid
            finally:
                os.kill(process.pid, signal.SIGKILL)

    def send(self, bot: str, text: str, timeout: float | None) -> None:
        number, now = next(self.ids), time.time_ns()
        facts = {"openinference.span.kind": "LLM", "input.value": text}
        body = request(iter([[span(bot, number, (number, 0), (now, now + 1), **facts)]]))
        with closing(HTTPConnection(self.otlp, timeout=timeout)) as connection:
            connection.request("POST", "/v1/traces", body, {"content-type": "application/json"})
            if (status := connection.getresponse().status) != 200:
                raise HTTPException(status)

    def withstand(self, name: str, process: int, work: Callable[[], object]) -> None:
        """Each sender sends a span of 2 KB every second, for as long as `work` takes."""
        progress(name)
        tally, done = Tally(), threading.Event()

        def keep_sending(sender: int) -> None:
            time.sleep(sender / self.senders)
            while True:
                start = time.monotonic()
                try:
                    self.send("besieger", f"{start} " * 120, PATIENCE_SECONDS)
                    tally.seconds_to_acknowledge.append(time.monotonic() - start)
                except (OSError, HTTPException) as cause:
                    tally.lost.append(repr(cause))
                if done.wait(start + 1 - time.monotonic()):
                    return

        def watch_memory() -> None:
            while not done.wait(0.05):
                tally.peak_mib = max(tally.peak_mib, resident_mib(process))

        began = time.monotonic()
        with ThreadPoolExecutor(self.senders + 1) as pool:
            pool.submit(watch_memory)
            pool.map(keep_sending, range(self.senders))
            try:
                work()
            finally:
                done.set()
            seconds = time.monotonic() - began
        waits = tally.seconds_to_acknowledge
        self.acknowledged += len(waits)
        self.lost += len(tally.lost)
        figures = [len(waits), len(tally.lost), round(1e3 * max(waits, default=0)), tally.peak_mib]
        self.rows.append([name, f"{seconds:.1f}", *(f"{figure:,}" for figure in figures)])

    def run_away(self) -> None:
        def ask(query: str) -> None:
            with suppress(RuntimeError):
                self.command("sql", query)

        with ThreadPoolExecutor() as pool:
            list(pool.map(ask, RUNAWAY_QUERIES))


def is_listening(address: str) -> bool:
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def resident_mib(process: int) -> int:
    """Of a process and its children, since those run its queries."""
    kib = 0
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
            if process in (int(fields["Pid"]), int(fields["PPid"])):
                kib += int(fields.get("VmRSS", "0").split()[0])
    return kib // 1024


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="1 stores a million spans")
    parser.add_argument("--senders", type=int, default=200)
    options = parser.parse_args()
    handoffs = round(options.scale * 1_000_000 / 3)
    with tempfile.TemporaryDirectory() as name:
        siege = Siege(options.swarm, Path(name), options.senders)
        siege.fill(handoffs)
        for path in siege.data.glob("index.sqlite*"):
            path.unlink()
        # `swarm check` returns once the store is open and the index has caught up.
        with siege.collector() as process:
            siege.withstand("A rebuild", process, lambda: siege.command("check"))
            purge = ["purge", "--yes", "--bot", "b"]
            siege.withstand("A purge", process, lambda: siege.command(*purge))
            siege.withstand("Three runaway queries", process, siege.run_away)
            # Nearly as much repeated history as the log may hold.
            for _ in range(round(480 * min(options.scale, 1))):
                siege.send("historian", "Again and again. " * 60_000, None)
        with siege.collector() as process:
            siege.withstand("A recovery", process, lambda: siege.command("check"))
        count = "SELECT count(*) AS spans FROM spans WHERE bot = 'besieger'"
        stored = json.loads(siege.command("sql", "--format=json", count))[0]["spans"]
    heading = ["During", "Seconds", "Acknowledged", "Lost", "Slowest, ms", "Peak memory, MiB"]
    print(markdown_table(heading, siege.rows))
    print(f"\n{3 * handoffs:,} spans were stored before.")
    print(f"Of the senders' spans, {siege.acknowledged:,} were acknowledged and {stored:,} stored.")
    if siege.lost or stored < siege.acknowledged:
        raise SystemExit("spans were lost")


if __name__ == "__main__":
    main()
