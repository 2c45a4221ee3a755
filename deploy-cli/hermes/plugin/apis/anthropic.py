"""Anthropic's Messages API."""

from .common import Json, Reply, member, parts_of, reasoning, system, tool_call, tool_result

FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


def prompt(request: Json) -> list[Json]:
    return system(request.get("system")) + [
        {"role": said.get("role"), "parts": parts_of(said.get("content"), part)}
        for said in request.get("messages") or []
    ]


def part(block: Json) -> Json:
    match block.get("type"):
        case "thinking":
            return reasoning(block.get("thinking"))
        case "tool_use":
            arguments = block.get("partial_json") or block.get("input")
            return tool_call(block.get("id"), block.get("name"), arguments)
        case "tool_result":
            return tool_result(block.get("tool_use_id"), block.get("content"))
    return block


def assemble(events: list[Json]) -> Json:
    body: Json = {}
    blocks: dict[int, Json] = {}
    for event in events:
        match event.get("type"):
            case "message_start":
                body = event["message"]
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                block = blocks[event["index"]]
                for key in event["delta"].keys() & {"text", "thinking", "partial_json"}:
                    block[key] = block.get(key, "") + event["delta"][key]
            case "message_delta":
                counts = {
                    name: n for name, n in (event.get("usage") or {}).items() if n is not None
                }
                body |= event["delta"] | {"usage": (body.get("usage") or {}) | counts}
    return body | {"content": list(blocks.values())}


def reply(body: Json) -> Reply:
    usage, stop_reason = body.get("usage"), body.get("stop_reason") or ""
    uncached = member(usage, "input_tokens")
    read = member(usage, "cache_read_input_tokens")
    written = member(usage, "cache_creation_input_tokens")
    return Reply(
        parts=parts_of(body.get("content"), part),
        finish_reason=FINISH_REASONS.get(stop_reason, stop_reason or None),
        input_tokens=None if uncached is None else uncached + (read or 0) + (written or 0),
        # A stream opens with a count of its first tokens only.
        output_tokens=member(usage, "output_tokens") if stop_reason else None,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
