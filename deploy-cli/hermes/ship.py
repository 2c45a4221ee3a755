"""Waits until the plugin has shipped every span that the bot holds now, or fails."""

import sys
import time
from pathlib import Path

SPOOL = Path.home() / "traces"
PATIENCE_SECONDS = 60


def main() -> int:
    spans = list(SPOOL.glob("outbox/*.gz"))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while any(span.exists() for span in spans):
        if time.monotonic() > deadline:
            return 1
        time.sleep(0.05)
    return 0


if __name__ == "__main__":
    sys.exit(main())
