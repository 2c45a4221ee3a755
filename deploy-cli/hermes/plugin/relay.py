"""Everything that reaches into Hermes' internals. None of it may stop a handoff.

From 0.20, Hermes itself owns Relay's sessions, in `agent.relay_runtime`. In 0.19 a bundled plugin
does, through hooks. Neither closes the session of an API call, so memory grows and Relay never
writes its ATIF.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import version
from threading import Thread
from typing import Any

logger = logging.getLogger(__name__)


@contextmanager
def if_hermes_allows(purpose: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001
        logger.warning("swarm cannot %s on this Hermes: %r", purpose, error)


@cache
def hermes_is(*releases: str) -> bool:
    return f"{version('hermes-agent')}.".startswith(tuple(f"{each}." for each in releases))


def is_traced() -> bool:
    return "HERMES_NEMO_RELAY_PLUGINS_TOML" in os.environ


def turn_span_id() -> str:
    """The span of the running turn, or "0" where turns have none."""
    with if_hermes_allows("name the calling turn"):
        if is_traced() and not hermes_is("0.19"):
            turn = import_module("agent.relay_runtime").current_turn()
            return str(turn.handle.uuid).replace("-", "")[-16:]
    return "0"


def turn_began(session_id: str = "", **_: Any) -> None:
    if not is_traced():
        return
    with if_hermes_allows("keep token counts whole"):
        # These releases end a streamed call's span before its last chunks, which hold the usage.
        if hermes_is("0.20", "0.21.0"):
            agent = import_module("agent.subagent_lifecycle").get_active_subagent_parent()
            agent._disable_streaming = True
    with if_hermes_allows("close a handoff's session"):
        if session_id.startswith(("ho.", "handoff-")) and not hermes_is("0.19"):
            # Started now, because no hook runs after a turn that fails.
            runtime = import_module("agent.relay_runtime")
            session = {"profile_key": runtime.current_profile_key(), "session_id": session_id}
            coordinator = runtime.SESSION_COORDINATOR
            Thread(target=close_after_turn, args=(coordinator, session), daemon=True).start()


def close_after_turn(coordinator: Any, session: dict[str, str]) -> None:
    with if_hermes_allows("close a handoff's session"):
        while coordinator.has_active_turn(**session):
            time.sleep(0.1)
        coordinator.finalize_conversation(**session)


def turn_ended(session_id: str = "", **_: Any) -> None:
    with if_hermes_allows("close a session"):
        # 0.19 stacks sessions by thread. Only that thread can close one, and any that stays
        # open becomes the parent of the next, so each is closed here, handoff or not.
        if is_traced() and hermes_is("0.19"):
            plugin = import_module("hermes_plugins.observability__nemo_relay")
            # It would stop Relay's exporters with its last session, even as another one starts.
            plugin._get_runtime()._clear_plugins_toml = lambda: None
            plugin.on_session_finalize(session_id=session_id)
