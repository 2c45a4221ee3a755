"""OpenAI's Chat Completions API, whose messages are also Hermes' own."""

from collections import defaultdict
from typing import Any

from .common import Json, Reply, member, parts_of, reasoning, tool_call, tool_result

TEXT_FIELDS = ("content", "refusal", "reasoning_content", "reasoning")


def prompt(request: Json) -> list[Json]:
    return [message(each) for each in request.get("messages") or []]


def message(said: Json) -> Json:
    role = said.get("role")
    if role == "tool":
        return {"role": role, "parts": [tool_result(said.get("tool_call_id"), said.get("content"))]}
    thoughts = said.get("reasoning_content") or said.get("reasoning")
    parts = [reasoning(thoughts)] if thoughts else []
    parts += parts_of(said.get("content") or said.get("refusal"))
    for call in said.get("tool_calls") or []:
        name, arguments = (member(call, "function", key) for key in ("name", "arguments"))
        parts.append(tool_call(call.get("id"), name, arguments))
    return {"role": role, "parts": parts}


def assemble(events: list[Json]) -> Json:
    body: Json = {}
    pieces: dict[str, list[Any]] = defaultdict(list)
    finish_reason = None
    for event in events:
        body |= {key: event[key] for key in ("id", "model", "usage") if event.get(key)}
        choice = first_choice(event)
        finish_reason = choice.get("finish_reason") or finish_reason
        for key, piece in (choice.get("delta") or {}).items():
            pieces[key] += piece if isinstance(piece, list) else [piece] if piece else []
    said: Json = {key: join_text(pieces[key]) for key in TEXT_FIELDS}
    said["tool_calls"] = join_tool_calls(pieces["tool_calls"])
    return body | {"choices": [{"message": said, "finish_reason": finish_reason}]}


def join_text(pieces: list[Any]) -> str | list[Any]:
    """A few providers stream blocks in place of text, and those stay a list."""
    return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else pieces


def join_tool_calls(pieces: list[Json]) -> list[Json]:
    calls: list[Json] = []
    latest_at_index: dict[Any, Json] = {}
    for piece in pieces:
        call = latest_at_index.get(piece.get("index"))
        # Ollama gives every call the same index, so a new id begins a new call too.
        if call is None or piece.get("id") not in (None, "", call["id"]):
            call = {"id": piece.get("id"), "function": {"name": None, "arguments": ""}}
            latest_at_index[piece.get("index")] = call
            calls.append(call)
        function = call["function"]
        function["name"] = member(piece, "function", "name") or function["name"]
        function["arguments"] += member(piece, "function", "arguments") or ""
    return calls


def reply(body: Json) -> Reply:
    choice, usage = first_choice(body), body.get("usage")
    return Reply(
        parts=message(choice.get("message") or {})["parts"],
        finish_reason=choice.get("finish_reason"),
        input_tokens=member(usage, "prompt_tokens"),
        output_tokens=member(usage, "completion_tokens"),
        cache_read_tokens=member(usage, "prompt_tokens_details", "cached_tokens"),
        cache_write_tokens=member(usage, "prompt_tokens_details", "cache_write_tokens"),
        reasoning_tokens=member(usage, "completion_tokens_details", "reasoning_tokens"),
    )


def first_choice(body: Json) -> Json:
    return next(iter(body.get("choices") or []), {})
