"""What every model API is read into: the messages of OpenTelemetry's GenAI conventions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

Json = dict[str, Any]


@dataclass
class Reply:
    parts: list[Json]
    # It is None if the reply broke off, and `length` if it was cut at the token limit.
    finish_reason: str | None
    # These include the cached tokens and the reasoning tokens.
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class Api(Protocol):
    """Each API is a module with these functions."""

    def prompt(self, request: Json) -> list[Json]: ...

    def assemble(self, events: list[Json]) -> Json:
        """Makes of a stream's events the body that the reply would have had in one piece."""

    def reply(self, body: Json) -> Reply: ...


def parts_of(content: Any, read_block: Callable[[Json], Json] = dict) -> list[Json]:
    """Content is one text, or a list of blocks. One that is not known stays as it is."""
    blocks = content if isinstance(content, list) else [content] if content else []
    return [
        (text(block["text"]) if "text" in block else read_block(block))
        if isinstance(block, dict)
        else text(block)
        for block in blocks
    ]


def text(content: Any) -> Json:
    return {"type": "text", "content": content}


def reasoning(content: Any) -> Json:
    return {"type": "reasoning", "content": content}


def tool_call(call_id: Any, name: Any, arguments: Any) -> Json:
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def tool_result(call_id: Any, response: Any) -> Json:
    return {"type": "tool_call_response", "id": call_id, "response": response}


def system(instructions: Any) -> list[Json]:
    return [{"role": "system", "parts": parts_of(instructions)}] if instructions else []


def member(value: Any, *path: str) -> Any:
    """Follows `path` through nested objects, any of which may be missing or null."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
