"""The Hermes plugin that traces a bot's work, and through which it passes work to teammates."""

import sys
from typing import Any

from . import setup


def register(context: Any) -> None:
    # Hermes can load a plugin afresh in a running process. The first copy has already wrapped
    # Hermes' functions and knows the running turns, so it serves every later load too.
    sys.modules.setdefault("swarm_plugin_setup", setup).register(context)
