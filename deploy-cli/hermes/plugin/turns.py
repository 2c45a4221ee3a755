"""A span for each run of Hermes' agent loop.

Hermes' hooks cannot give one: the first comes after compression, and none follows a failed turn.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from . import background, routines, scope
from .apis import chat
from .otlp import Span
from .patching import if_possible, wrap_in_hermes
from .scope import NOWHERE, Scope, Turn
from .spans import Tracer

REMEMBERED_SESSIONS = 1024
# Hermes gives up for these reasons without calling the turn a failure.
GIVING_UP = {
    "all_retries_exhausted_no_response": "The model did not answer.",
    "budget_exhausted": "The turn ran out of steps.",
    "empty_response_exhausted": "The model gave only empty replies.",
    "error_near_max_iterations": "The turn failed in one of its last steps.",
    "guardrail_halt": "Hermes stopped a loop of tool calls.",
    "local_processing_error": "Hermes could not process the model's reply.",
    "max_iterations_reached": "The turn ran out of steps.",
}

# For work that Hermes starts after a turn has returned, the latest turn of each session.
latest_turns: dict[str, Scope] = {}
# Each running turn by its span's id, with Hermes' agent that runs it.
running: dict[str, tuple[Turn, Any]] = {}


def trace(tracer: Tracer) -> None:
    def run(original: Any, agent: Any, user_message: Any, *args: Any, **kwargs: Any) -> Any:
        span, turn = begin(tracer, agent, user_message)
        purpose = span.attributes["swarm.purpose"]
        inside = Scope(span.trace_id, span.span_id, turn, purpose=purpose)
        is_conversation = purpose is None
        if is_conversation:
            remember(agent, inside)
            with if_possible("record a turn's message"):
                message = chat.message({"role": "user", "content": user_message})
                span.texts["gen_ai.input.messages"] = [message]
        with tracer.running(span), scope.entered(inside), listed(turn, agent):
            result = original(agent, user_message, *args, **kwargs)
            with if_possible("record how a turn ended"):
                conclude(span, result)
        # Compression can give the session a new id.
        if is_conversation:
            remember(agent, inside)
        return result

    wrap_in_hermes("agent.conversation_loop", "run_conversation", run)


@contextmanager
def listed(turn: Turn, agent: Any) -> Iterator[None]:
    running[turn.span_id] = turn, agent
    try:
        yield
    finally:
        del running[turn.span_id]


def agents_serving(turn_or_session_id: str) -> list[Any]:
    """The agents at work on an incoming message: its turn's, and any subagent's or review's."""
    return [
        agent
        for turn, agent in list(running.values())
        if turn_or_session_id in (turn.outermost().span_id, turn.outermost().session_id)
    ]


def place_titles() -> None:
    def run(original: Callable[..., Any], db: Any, session_id: str, *args: Any, **kw: Any) -> Any:
        with scope.entered(turn_that_prompted(session_id)):
            return original(db, session_id, *args, **kw)

    wrap_in_hermes("agent.title_generator", "auto_title_session", run)


def begin(tracer: Tracer, agent: Any, message: object = None) -> tuple[Span, Turn]:
    session_id, here = session_of(agent), scope.current()
    if getattr(agent, "_memory_write_origin", None) == "background_review":
        parent = replace(turn_that_prompted(session_id), purpose="review")
        span = tracer.span(parent, "review", {"gen_ai.operation.name": "invoke_workflow"})
    else:
        is_subagent = getattr(agent, "platform", None) == "subagent"
        parent = here if is_subagent else NOWHERE
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": tracer.bot,
            "gen_ai.conversation.id": session_id or None,
            routines.ATTRIBUTE: routines.name_for_new_turn(),
        }
        span = tracer.span(parent, f"invoke_agent {tracer.bot}", attributes)
    latest = latest_turns.get(session_id, NOWHERE).turn
    origin = parent.turn or background.turn_that_started(message, latest)
    if here.chosen_turn_ids:
        # Its sender is a person, whose message is a new request whatever it quotes.
        span.span_id, origin = here.chosen_turn_ids.pop(), None
    return span, Turn(span.span_id, session_id, started_by=origin and origin.outermost())


def conclude(span: Span, result: dict[str, Any]) -> None:
    reply = result.get("final_response")
    if why := failure(result):
        span.fail("interrupted" if result.get("interrupted") else "turn_failed", why)
    # A failed turn's response is Hermes' own words, unless the model was cut off or asked to sum up.
    is_from_model = result.get("partial") or exit_reason(result) == "max_iterations_reached"
    if reply and (why is None or is_from_model and reply != why):
        message = chat.message({"role": "assistant", "content": reply})
        span.texts["gen_ai.output.messages"] = [message]


def failure(result: dict[str, Any]) -> str | None:
    """Why a turn did not finish its work, if it did not."""
    if result.get("interrupted"):
        return "The turn was stopped before it ended."
    if result.get("error") or result.get("failed"):
        return str(result.get("error") or result.get("final_response") or "The turn failed.")
    return GIVING_UP.get(exit_reason(result))


def exit_reason(result: dict[str, Any]) -> str:
    """Without the details that Hermes adds in parentheses."""
    return str(result.get("turn_exit_reason")).partition("(")[0]


def session_of(agent: Any) -> str:
    return str(getattr(agent, "session_id", None) or "")


def remember(agent: Any, inside: Scope) -> None:
    latest_turns.pop(session_of(agent), None)
    latest_turns[session_of(agent)] = inside
    for oldest in list(latest_turns)[:-REMEMBERED_SESSIONS]:
        latest_turns.pop(oldest, None)


def turn_that_prompted(session_id: str) -> Scope:
    """The running turn if it is that session's, since the next one may have begun by now."""
    here = scope.current()
    if here.turn and here.turn.session_id == session_id:
        return here
    return latest_turns.get(session_id, here)
