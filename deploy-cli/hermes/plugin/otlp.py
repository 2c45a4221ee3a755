"""A span, and its form in OTLP's protobuf. Requests that are joined end to end are one request."""

import json
import struct
from dataclasses import dataclass, field
from typing import Any

Attributes = dict[str, Any]

INTERNAL, CLIENT = 1, 3
STATUS_OK, STATUS_ERROR = 1, 2


@dataclass
class Span:
    resource: Attributes
    trace_id: str
    span_id: str
    parent_id: str
    name: str
    kind: int
    start_ns: int
    attributes: Attributes
    # The attributes that hold what was said. They are left out wherever text must not be kept.
    texts: Attributes = field(default_factory=dict)
    texts_dropped: int = 0
    # It is 0 while the span is open.
    end_ns: int = 0
    error: str | None = None

    def fail(self, error_type: str, message: str) -> None:
        self.attributes["error.type"] = error_type
        self.error = message or error_type


def encode(span: Span) -> bytes:
    """An `ExportTraceServiceRequest`. The numbers are those of the fields in its definition."""
    fields = [
        nested(1, bytes.fromhex(span.trace_id)),
        nested(2, bytes.fromhex(span.span_id)),
        nested(4, bytes.fromhex(span.parent_id)),
        text(5, span.name),
        integer(6, span.kind),
        fixed(7, struct.pack("<Q", span.start_ns)),
        fixed(8, struct.pack("<Q", span.end_ns)),
        key_values(9, span.attributes | {key: as_text(it) for key, it in span.texts.items()}),
        integer(10, span.texts_dropped),
    ]
    if span.error is not None:
        fields.append(nested(15, text(2, span.error), integer(3, STATUS_ERROR)))
    elif span.end_ns:
        fields.append(nested(15, integer(3, STATUS_OK)))
    resource = nested(1, key_values(1, span.resource))
    scope_spans = nested(2, nested(1, text(1, "swarm.hermes")), nested(2, *fields))
    return nested(1, resource, scope_spans)


def as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def key_values(number: int, attributes: Attributes) -> bytes:
    known = ((key, value) for key, value in attributes.items() if value is not None)
    return b"".join(nested(number, text(1, key), nested(2, any_value(it))) for key, it in known)


def any_value(value: Any) -> bytes:
    if isinstance(value, int):
        return integer(3, value)
    if isinstance(value, float):
        return fixed(4, struct.pack("<d", value))
    if isinstance(value, list):
        return nested(5, *(nested(1, any_value(item)) for item in value))
    return text(1, str(value))


def text(number: int, value: str) -> bytes:
    # Python allows half of a surrogate pair in a string, and UTF-8 does not.
    return nested(number, value.encode(errors="replace"))


def nested(number: int, *parts: bytes) -> bytes:
    return b"".join([varint(number << 3 | 2), varint(sum(map(len, parts))), *parts])


def integer(number: int, value: int) -> bytes:
    return varint(number << 3) + varint(value % 2**64)


def fixed(number: int, eight_bytes: bytes) -> bytes:
    return varint(number << 3 | 1) + eight_bytes


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
