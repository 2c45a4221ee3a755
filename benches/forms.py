"""A workload's requests in each form that the collector takes."""

import base64
import json
import uuid
from collections.abc import Iterator
from typing import Any

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans

ATOF_CATEGORIES = {"invoke_agent": "agent", "chat": "llm", "execute_tool": "tool"}


def as_json(request: bytes) -> bytes:
    document = MessageToDict(ExportTraceServiceRequest.FromString(request))
    for group in document["resourceSpans"]:
        for span in (span for scope in group["scopeSpans"] for span in scope["spans"]):
            for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                span[key] = base64.b64decode(span[key]).hex()
    return json.dumps(document).encode()


def one_span_each(request: bytes) -> Iterator[bytes]:
    for group in ExportTraceServiceRequest.FromString(request).resource_spans:
        for scope in group.scope_spans:
            for span in scope.spans:
                scopes = [ScopeSpans(scope=scope.scope, spans=[span])]
                alone = ResourceSpans(resource=group.resource, scope_spans=scopes)
                yield ExportTraceServiceRequest(resource_spans=[alone]).SerializeToString()


def as_atof(request: bytes) -> bytes:
    """A start and an end event for each span, which carry its input and its output."""
    groups = ExportTraceServiceRequest.FromString(request).resource_spans
    spans = (span for group in groups for scope in group.scope_spans for span in scope.spans)
    return "".join(json.dumps(event) + "\n" for span in spans for event in events(span)).encode()


def events(span: Any) -> Iterator[dict[str, object]]:
    texts = {it.key: it.value.string_value for it in span.attributes}
    phases = [
        ("start", span.start_time_unix_nano, "gen_ai.input.messages", "gen_ai.tool.call.arguments"),
        ("end", span.end_time_unix_nano, "gen_ai.output.messages", "gen_ai.tool.call.result"),
    ]
    for phase, nanos, messages, text in phases:
        yield {
            "kind": "scope",
            "scope_category": phase,
            "category": ATOF_CATEGORIES[texts["gen_ai.operation.name"]],
            "name": span.name,
            "uuid": str(uuid.UUID(bytes=span.trace_id[:8] + span.span_id)),
            "parent_uuid": str(
                uuid.UUID(bytes=span.trace_id[:8] + (span.parent_span_id or span.trace_id[8:]))
            ),
            "timestamp": nanos // 1000,
            "data": json.loads(texts[messages]) if messages in texts else texts.get(text),
        }
