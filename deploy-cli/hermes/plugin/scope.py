"""Where in a bot's work the running code is. A scope holds ids, and none of a conversation."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Event, Thread
from typing import Any

from .patching import wrap


@dataclass
class Turn:
    """One run of Hermes' agent loop: for an incoming message, a subagent or a review."""

    span_id: str
    session_id: str
    # The turn for the incoming message, if this one is a subagent's or a review's, or takes the
    # result of work that was left running in the background.
    started_by: "Turn | None" = None
    tool_calls_seen: set[str] = field(default_factory=set)
    tool_definitions_hash: int | None = None

    def outermost(self) -> "Turn":
        return self.started_by or self


@dataclass(frozen=True)
class Scope:
    # These name the parent of any span that begins here.
    trace_id: str = ""
    span_id: str = ""
    turn: Turn | None = None
    # None outside a tool. Inside one, it is empty if Hermes gave the call no id.
    tool_call_id: str | None = None
    # Why the model is called, if not for the conversation itself.
    purpose: str | None = None
    # What Hermes calls the provider of the model call that it is making.
    provider: str | None = None
    # Set once a model call made in this scope has been seen on the wire.
    call_seen: Event | None = None
    # The id that a message's sender chose for its turn. The turn takes it out, so it is used once.
    chosen_turn_ids: list[str] = field(default_factory=list)


NOWHERE = Scope()
_current = ContextVar("swarm_scope", default=NOWHERE)


def current() -> Scope:
    return _current.get()


@contextmanager
def entered(scope: Scope) -> Iterator[None]:
    previous = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(previous)


def carried(work: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `work` run in the present scope, on whichever thread it is called."""
    scope = current()

    def run(*args: Any, **kwargs: Any) -> Any:
        with entered(scope):
            return work(*args, **kwargs)

    return run


def carry_across_threads() -> None:
    """Hermes runs model calls and subagents on other threads, often without their context."""

    def start(original: Callable[..., None], thread: Any) -> None:
        if current() is not NOWHERE:
            thread.run = carried(thread.run)
        original(thread)

    def submit(original: Any, pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        return original(pool, carried(work), *args, **kwargs)

    wrap(Thread, "start", start)
    wrap(ThreadPoolExecutor, "submit", submit)
