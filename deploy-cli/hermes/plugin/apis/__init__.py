"""The model APIs whose requests and replies the plugin can read."""

import json
import re

import httpx

from ..otlp import Span, as_text
from . import anthropic, chat, responses
from .common import Api, Json, member

__all__ = ["Api", "Json", "anthropic", "at", "chat", "describe", "read_response", "token_limit"]

BY_LAST_SEGMENT: dict[str, Api] = {
    "/chat/completions": chat,
    "/messages": anthropic,
    "/responses": responses,
}
EVENT_STREAM = re.compile(r"\s*(data|event|id|retry)?:")


def at(path: str) -> Api | None:
    return next((api for end, api in BY_LAST_SEGMENT.items() if path.endswith(end)), None)


def token_limit(request: Json) -> int | None:
    names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
    return next((request[name] for name in names if request.get(name)), None)


def read_response(api: Api, response: httpx.Response) -> Json:
    """The reply's body as one object, in which `error` says that the call failed."""
    text = response.content.decode("utf-8-sig", errors="replace")
    if not response.is_success:
        error = member(parse(text), "error")
        message = member(error, "message") or error or text or response.reason_phrase
        status = response.status_code
        return {"error": {"type": status, "message": f"HTTP {status}: {as_text(message)}"}}
    if not EVENT_STREAM.match(text):
        return parse(text) or {"error": {"type": "bad_reply", "message": text}}
    events = read_events(text)
    errors = ({"error": event["error"]} for event in events if event.get("error"))
    return api.assemble(events) | next(errors, {})


def read_events(stream: str) -> list[Json]:
    """The JSON objects in server-sent events."""
    events = []
    for event in re.sub(r"\r\n?", "\n", stream).split("\n\n"):
        data = [line[5:] for line in event.split("\n") if line.startswith("data:")]
        events.append(parse("\n".join(data)))
    return [event for event in events if event]


def parse(text: str) -> Json | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def describe(span: Span, api: Api, body: Json) -> None:
    """Puts a reply, its tokens and any failure on the span of its call."""
    reply = api.reply(body)
    if error := body.get("error"):
        message = as_text(member(error, "message") or error) or ""
        span.fail(str(member(error, "type") or member(error, "code") or "model_error"), message)
    elif reply.finish_reason is None and reply.output_tokens is None:
        span.fail("incomplete_reply", "The reply broke off before its end.")
    if reply.parts or reply.finish_reason:
        answer = {"role": "assistant", "parts": reply.parts, "finish_reason": reply.finish_reason}
        span.texts["gen_ai.output.messages"] = [answer]
    span.attributes |= {
        "gen_ai.response.id": body.get("id"),
        "gen_ai.response.model": body.get("model"),
        "gen_ai.response.finish_reasons": [reply.finish_reason] if reply.finish_reason else None,
        "gen_ai.usage.input_tokens": reply.input_tokens,
        "gen_ai.usage.output_tokens": reply.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": reply.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": reply.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": reply.reasoning_tokens,
    }
