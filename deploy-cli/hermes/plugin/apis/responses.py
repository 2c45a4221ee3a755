"""OpenAI's Responses API."""

from .common import Json, Reply, member, parts_of, reasoning, system, tool_call, tool_result


def prompt(request: Json) -> list[Json]:
    given = request.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return system(request.get("instructions")) + [message(item) for item in items]


def message(item: Json) -> Json:
    match item.get("type", "message"):
        case "message":
            return {"role": item.get("role"), "parts": parts_of(item.get("content"))}
        case "function_call_output":
            return {"role": "tool", "parts": [tool_result(item.get("call_id"), item.get("output"))]}
        case "function_call":
            parts = [tool_call(item.get("call_id"), item.get("name"), item.get("arguments"))]
        case "reasoning":
            thoughts = item.get("content") or item.get("summary") or []
            parts = [reasoning(thought.get("text")) for thought in thoughts]
        case _:
            parts = [item]
    return {"role": "assistant", "parts": parts}


def assemble(events: list[Json]) -> Json:
    body: Json = next((event["response"] for event in events[::-1] if "response" in event), {})
    # Codex leaves the output out of its last event.
    items = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    errors = [event for event in events if event.get("type") == "error"]
    return body | {
        "output": body.get("output") or items,
        "error": body.get("error") or next(iter(errors), None),
    }


def reply(body: Json) -> Reply:
    usage = body.get("usage")
    parts = [part for item in body.get("output") or [] for part in message(item)["parts"]]
    finish_reason = member(body, "incomplete_details", "reason")
    if body.get("status") == "completed":
        calls_tools = any(part.get("type") == "tool_call" for part in parts)
        finish_reason = "tool_calls" if calls_tools else "stop"
    return Reply(
        parts=parts,
        finish_reason="length" if finish_reason == "max_output_tokens" else finish_reason,
        input_tokens=member(usage, "input_tokens"),
        output_tokens=member(usage, "output_tokens"),
        cache_read_tokens=member(usage, "input_tokens_details", "cached_tokens"),
        reasoning_tokens=member(usage, "output_tokens_details", "reasoning_tokens"),
    )
