"""The spans that the collector does not have yet, on disk, so that they outlive the process.

    outbox/TIME-SPAN.gz    one span as a compressed request, deleted once it is delivered
    open/PROCESS/SPAN      a span that is open, with no text; each live process locks its folder

Nothing here is synced: the files survive a killed bot, and may not survive a power cut.
Several processes may share a spool, as a gateway and a command line share Hermes' home.
"""

import fcntl
import gzip
import json
import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from .otlp import Span, encode
from .patching import if_possible

logger = logging.getLogger(__name__)

# The collector refuses a request of more than 64 MiB.
MAX_SPAN_BYTES = 60 << 20
# A turn waits while its spans are compressed, so speed matters more than size.
GZIP_LEVEL = 1


@dataclass(frozen=True)
class Limits:
    # Past this, new spans are kept without their text, so that counts and statuses stay right.
    bytes_with_text: int = 128 << 20
    # Past this, new spans are dropped.
    spans: int = 50_000


def default_folder() -> Path:
    return Path(os.environ.get("HERMES_HOME") or Path.home() / ".hermes") / "swarm-spool"


def waiting(folder: Path) -> list[Path]:
    """The undelivered spans, oldest first."""
    return sorted(folder.glob("outbox/*.gz"))


@contextmanager
def locked(folder: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


class Spool:
    def __init__(self, folder: Path, limits: Limits | None = None) -> None:
        """Also ends, as interrupted, each span that a dead process left open."""
        self.folder, self.limits = folder, limits or Limits()
        self.outbox = folder / "outbox"
        self.own = folder / "open" / secrets.token_hex(8)
        self.waiting_spans = self.waiting_bytes = self.spans_cut = self.spans_dropped = 0
        with if_possible("prepare the spool"):
            self.measure()

    def prepare(self) -> None:
        """Makes the folders, and makes them again if the bot has tidied them away."""
        if self.own.exists() and self.outbox.exists():
            return
        for each in (self.folder, self.outbox, self.own.parent):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(self.own.parent):
            for process in filter(Path.is_dir, self.own.parent.iterdir()):
                with suppress(BlockingIOError), locked(process, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    self.close_interrupted(process)
            with suppress(FileExistsError):
                self.own.mkdir()
                # The system releases this lock when the process ends, in whatever way.
                self.sign_of_life = os.open(self.own, os.O_RDONLY)
                fcntl.flock(self.sign_of_life, fcntl.LOCK_EX)

    def open(self, span: Span) -> None:
        if self.put(span):
            (self.own / span.span_id).write_text(json.dumps(asdict(replace(span, texts={}))))

    def close(self, span: Span) -> None:
        record = self.own / span.span_id
        # A span that was let in while open must also be allowed to end.
        if not self.put(span, always=record.exists()):
            self.spans_dropped += 1
        record.unlink(missing_ok=True)
        # Most spans end before their open copy has left, and so are sent only once.
        self.path_of(replace(span, end_ns=0)).unlink(missing_ok=True)

    def put(self, span: Span, always: bool = False) -> bool:
        if self.waiting_spans >= self.limits.spans and not always:
            return False
        self.prepare()
        request = encode(span)
        has_room = self.waiting_bytes < self.limits.bytes_with_text
        if span.texts and not (has_room and len(request) <= MAX_SPAN_BYTES):
            request = encode(replace(span, texts={}, texts_dropped=len(span.texts)))
            self.spans_cut += bool(span.end_ns)
        self.waiting_bytes += self.write(self.path_of(span), request, self.own)
        self.waiting_spans += 1
        return True

    def path_of(self, span: Span) -> Path:
        """Named by its start, so that a parent leaves no later than its children."""
        state = "ended" if span.end_ns else "begun"
        return self.outbox / f"{span.start_ns:020}-{span.span_id}-{state}.gz"

    @staticmethod
    def write(path: Path, request: bytes, drafts: Path) -> int:
        draft = drafts / f"{path.name}.draft"
        try:
            size = draft.write_bytes(gzip.compress(request, GZIP_LEVEL))
            draft.replace(path)
            return size
        finally:
            draft.unlink(missing_ok=True)

    def close_interrupted(self, process: Path) -> None:
        last_alive_ns = process.stat().st_mtime_ns
        for record in list(process.iterdir()):
            # A draft, or a record that the process died writing, is not a span's record.
            with suppress(ValueError):
                span = Span(**json.loads(record.read_bytes()))
                span.end_ns = max(last_alive_ns, span.start_ns)
                # Any text that its open copy did not carry died with the process.
                span.texts_dropped = 1
                span.fail("interrupted", "The bot stopped before this work ended.")
                if not self.path_of(span).exists():
                    self.write(self.path_of(span), encode(span), process)
        shutil.rmtree(process)

    def measure(self) -> None:
        """Counts what is waiting, reports what did not fit, and notes that this process lives."""
        self.prepare()
        os.utime(self.own)
        sizes = []
        for path in waiting(self.folder):
            with suppress(FileNotFoundError):
                sizes.append(path.stat().st_size)
        self.waiting_spans, self.waiting_bytes = len(sizes), sum(sizes)
        if self.spans_cut or self.spans_dropped:
            message = "swarm had no room for the text of %d spans, and dropped %d more whole"
            logger.warning(message, self.spans_cut, self.spans_dropped)
            self.spans_cut = self.spans_dropped = 0
