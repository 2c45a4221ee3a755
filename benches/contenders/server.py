"""Starts, loads and stops a server that takes OTLP over HTTP."""

import http.client
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Self

from common import clean_environment
from report import Measure, Report, cpu_seconds

CONNECTIONS = 2
PATIENCE_SECONDS = 600
PROTOBUF = {"Content-Type": "application/x-protobuf"}
TRY_AGAIN = {429, 503}


class RefusedError(RuntimeError):
    """The server is too busy."""


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Client:
    """One keep-alive connection."""

    def __init__(self, address: str, headers: Mapping[str, str]) -> None:
        self._connection = http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)
        self._headers = headers

    def call(self, path: str, body: bytes | None = None) -> bytes:
        self._connection.request("GET" if body is None else "POST", path, body, self._headers)
        response = self._connection.getresponse()
        reply = response.read()
        if response.status != 200:
            error = RefusedError if response.status in TRY_AGAIN else RuntimeError
            raise error(f"{path} answered {response.status}: {reply[:500]!r}")
        return reply

    def close(self) -> None:
        self._connection.close()


class Server:
    """Listens once entered. After it is left, `cpu_seconds` and `peak_mib` cover its whole life."""

    def __init__(
        self,
        command: Sequence[object],
        address: str,
        folder: Path,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self.address = address
        self.cpu_seconds = self.peak_mib = 0.0
        self._log = folder / "log"
        self._started = time.perf_counter()
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                [str(word) for word in command],
                cwd=folder,
                env={**clean_environment(folder), **(settings or {})},
                stdout=log,
                stderr=log,
            )
        self.pid = self._process.pid

    def __enter__(self) -> Self:
        try:
            self.wait_until(self._takes_spans, every_seconds=0.001)
        except BaseException:
            self._process.kill()
            raise
        self._start_seconds = time.perf_counter() - self._started
        self._start_cpu_seconds = cpu_seconds(self.pid)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self._process.kill()
            return
        os.kill(self.pid, signal.SIGTERM)
        _pid, status, usage = os.wait4(self.pid, 0)
        self._process.returncode = os.waitstatus_to_exitcode(status)
        if self._process.returncode != 0:
            raise RuntimeError(f"the server did not stop cleanly:\n{self._log.read_text()}")
        self.cpu_seconds = usage.ru_utime + usage.ru_stime - self._start_cpu_seconds
        self.peak_mib = usage.ru_maxrss / 1024

    def wait_until(self, condition: Callable[[], bool], every_seconds: float = 0.05) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server ended or hangs:\n{self._log.read_text()}")
            time.sleep(every_seconds)

    def load(self, report: Report) -> None:
        """Sends the workload as fast as the server takes it."""
        requests = iter(report.workload.requests)
        start = time.perf_counter()
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            report.figures[Measure.REFUSED] = sum(pool.map(self._send, [requests] * CONNECTIONS))
        seconds = time.perf_counter() - start
        report.figures[Measure.INGEST_WALL] = 1e6 * seconds / report.workload.spans

    def record_restart(self, report: Report) -> None:
        """Call this first thing, on a full store. The report's queries are then this server's."""
        self.wait_until(self._is_idle)
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        private_kib = next(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))
        report.figures[Measure.IDLE] = private_kib / 1024
        report.figures[Measure.RESTART] = 1e3 * self._start_seconds
        report.pid = self.pid

    def _send(self, requests: Iterator[Path]) -> int:
        refusals = 0
        with closing(Client(self.address, PROTOBUF)) as client:
            for request in requests:
                while not accepts(client, request.read_bytes()):
                    refusals += 1
                    time.sleep(0.05)
        return refusals

    def _takes_spans(self) -> bool:
        try:
            with closing(Client(self.address, PROTOBUF)) as client:
                return accepts(client, b"")
        except ConnectionRefusedError:
            return False

    def _is_idle(self) -> bool:
        before = cpu_seconds(self.pid)
        time.sleep(0.2)
        return cpu_seconds(self.pid) - before < 0.01


def accepts(client: Client, body: bytes) -> bool:
    try:
        client.call("/v1/traces", body)
    except RefusedError:
        return False
    return True


def record_ingest(report: Report, *lives: Server) -> None:
    """Counts each run that it took to get the workload into its final form."""
    seconds = sum(server.cpu_seconds for server in lives)
    report.figures[Measure.INGEST] = 1e6 * seconds / report.workload.spans
    report.figures[Measure.PEAK] = max(server.peak_mib for server in lives)
