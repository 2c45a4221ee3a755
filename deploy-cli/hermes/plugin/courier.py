"""Takes spans from the spool to the collector, and deletes each once the collector has it."""

import atexit
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from threading import Thread

import httpx

from .patching import if_possible
from .proxy import may_use_proxy
from .spool import Spool, locked, waiting

logger = logging.getLogger(__name__)

PAUSE_SECONDS = 0.5
MAX_PAUSE_SECONDS = 4
TIMEOUT_SECONDS = 90
LAST_TRY_SECONDS = 3
# Before compression, which is how the collector measures a request.
BATCH_BYTES = 8 << 20
# These blame the request itself, so the others in the queue may yet be taken.
BAD_REQUEST = (400, 413, 422)
SET_ASIDE_SECONDS = 300
PROTOBUF = "application/x-protobuf"

Batch = dict[Path, bytes]


class Courier:
    def __init__(self, spool: Spool, endpoint: str, token: str = "") -> None:
        self.spool = spool
        self.url = endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        headers = {"Content-Type": PROTOBUF, "Content-Encoding": "gzip"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        # A client that is given a transport takes no proxy from the environment.
        transport = None if may_use_proxy(self.url) else httpx.HTTPTransport()
        self.client = httpx.Client(headers=headers, timeout=TIMEOUT_SECONDS, transport=transport)
        # The spans that something other than the collector refused, and when to try each again.
        self.set_aside: dict[Path, float] = {}
        self.last_problem = ""

    def start(self) -> None:
        Thread(target=self.run, name="swarm-courier", daemon=True).start()
        atexit.register(self.try_once_more)

    def run(self) -> None:
        pause = PAUSE_SECONDS
        while True:
            is_delivered = False
            with if_possible("send spans"):
                is_delivered = self.deliver()
            pause = PAUSE_SECONDS if is_delivered else min(2 * pause, MAX_PAUSE_SECONDS)
            time.sleep(pause)

    def try_once_more(self) -> None:
        """Gives a short-lived process's last spans a moment to leave. The rest stay spooled."""
        deadline = time.monotonic() + LAST_TRY_SECONDS
        while waiting(self.spool.folder) and not self.last_problem and time.monotonic() < deadline:
            time.sleep(0.05)

    def deliver(self) -> bool:
        """Sends all that is waiting now, and says whether it could."""
        # On a full disk this fails, and sending is what makes room.
        with if_possible("prepare the spool"):
            self.spool.prepare()
        now = time.monotonic()
        self.set_aside = {path: until for path, until in self.set_aside.items() if until > now}
        with locked(self.spool.outbox):
            due = [path for path in waiting(self.spool.folder) if path not in self.set_aside]
            is_delivered = all(map(self.send, batches(due)))
        self.spool.measure()
        return is_delivered

    def send(self, batch: Batch) -> bool:
        try:
            # Both gzip and protobuf read pieces that are joined end to end as one whole.
            answer = self.client.post(self.url, content=b"".join(batch.values()))
        except httpx.HTTPError as error:
            return self.postpone(repr(error))
        if answer.status_code in BAD_REQUEST:
            if len(batch) > 1:
                return all(self.send({path: body}) for path, body in batch.items())
            # The collector answers in protobuf. A proxy, or a server on a wrong port, does not.
            if answer.headers.get("Content-Type") != PROTOBUF:
                self.set_aside |= dict.fromkeys(batch, time.monotonic() + SET_ASIDE_SECONDS)
                self.postpone(f"HTTP {answer.status_code}, which is not the collector's answer")
                return True
            logger.warning("swarm's collector refused a span: %r", answer.text[:200])
        elif not answer.is_success:
            return self.postpone(f"HTTP {answer.status_code}")
        for path in batch:
            path.unlink(missing_ok=True)
        self.last_problem = ""
        return True

    def postpone(self, problem: str) -> bool:
        if problem != self.last_problem:
            logger.warning("swarm keeps its spans until %s takes them: %s", self.url, problem)
        self.last_problem = problem
        return False


def batches(paths: list[Path]) -> Iterator[Batch]:
    batch: Batch = {}
    batch_bytes = 0
    for path in paths:
        try:
            body = path.read_bytes()
        except FileNotFoundError:
            continue  # It was the open copy of a span that has ended since.
        size = int.from_bytes(body[-4:], "little")  # A gzip file ends with its original size.
        if batch and batch_bytes + size > BATCH_BYTES:
            yield batch
            batch, batch_bytes = {}, 0
        batch[path] = body
        batch_bytes += size
    if batch:
        yield batch
