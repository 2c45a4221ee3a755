"""A span for each tool call, with its arguments and result as the tool had them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from . import background, scope
from .otlp import Span, as_text
from .patching import wrap_in_hermes
from .spans import Tracer


def middleware(tracer: Tracer) -> Callable[..., Any]:
    def run(tool_name: str, args: Any, next_call: Callable[[Any], Any], **call: Any) -> Any:
        here, call_id = scope.current(), call.get("tool_call_id") or ""
        # Hermes passes some calls through its middleware twice, one pass inside the other.
        if call_id and call_id == here.tool_call_id:
            return next_call(args)
        span = begin(tracer, tool_name, args, call_id)
        inside = replace(here, trace_id=span.trace_id, span_id=span.span_id, tool_call_id=call_id)
        with tracer.running(span), scope.entered(inside):
            result = span.texts["gen_ai.tool.call.result"] = next_call(args)
            background.note_jobs(tool_name, result, here.turn)
            return result

    return run


def record_if_refused(tracer: Tracer) -> Callable[..., None]:
    """A hook, for the calls that Hermes turns down before its middleware sees them."""

    def record(tool_name: str = "", args: Any = None, result: Any = None, **call: Any) -> None:
        turn, call_id = scope.current().turn, call.get("tool_call_id") or ""
        if call.get("status") == "blocked" and turn and call_id not in turn.tool_calls_seen:
            span = begin(tracer, tool_name, args, call_id)
            span.texts["gen_ai.tool.call.result"] = result
            span.fail("blocked", str(call.get("error_message") or ""))
            tracer.close(span)

    return record


def record_if_unknown(tracer: Tracer) -> None:
    """A call to a tool that does not exist reaches no hook. Hermes only writes it an answer."""

    def answer(original: Callable[..., str], tool_name: str, *args: Any, **kwargs: Any) -> str:
        result = original(tool_name, *args, **kwargs)
        span = begin(tracer, tool_name, args=None, call_id="")
        span.texts["gen_ai.tool.call.result"] = result
        span.fail("unknown_tool", "The bot has no such tool.")
        tracer.close(span)
        return result

    wrap_in_hermes("agent.conversation_loop", "_invalid_tool_name_error_content", answer)


def begin(tracer: Tracer, tool_name: str, args: Any, call_id: str) -> Span:
    here = scope.current()
    if here.turn:
        here.turn.tool_calls_seen.add(call_id)
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool_name,
        "gen_ai.tool.call.id": call_id or None,
    }
    span = tracer.span(here, f"execute_tool {tool_name}", attributes)
    # As text already, because a tool may change its arguments while it runs.
    span.texts["gen_ai.tool.call.arguments"] = as_text(args)
    return span
