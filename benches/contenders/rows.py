"""Decodes a workload for the query engines, which do not take OTLP. This is not timed.

The open copies of spans are left out, so the engines have none to store or merge.
"""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from workload import Workload

BATCH_SPANS = 10_000

Row = dict[str, Any]


def batches(workload: Workload) -> Iterator[list[Row]]:
    rows = (
        row(span, resource, scope.scope.name)
        for path in workload.requests
        for resource_spans in ExportTraceServiceRequest.FromString(path.read_bytes()).resource_spans
        for resource in [attributes(resource_spans.resource.attributes)]
        for scope in resource_spans.scope_spans
        for span in scope.spans
        if span.end_time_unix_nano
    )
    while batch := list(itertools.islice(rows, BATCH_SPANS)):
        yield batch


def row(span: Span, resource: Row, scope: str) -> Row:
    return {
        "trace_id": span.trace_id.hex(),
        "span_id": span.span_id.hex(),
        "parent_span_id": span.parent_span_id.hex(),
        "name": span.name,
        "kind": span.kind,
        "start_ns": span.start_time_unix_nano,
        "duration_ns": span.end_time_unix_nano - span.start_time_unix_nano,
        "status": span.status.code,
        "scope": scope,
        "resource": resource,
        "attributes": attributes(span.attributes),
        "events": [
            {"time_ns": it.time_unix_nano, "name": it.name, "attributes": attributes(it.attributes)}
            for it in span.events
        ],
    }


def attributes(pairs: Iterable[KeyValue]) -> Row:
    return {pair.key: plain(pair.value) for pair in pairs}


def plain(value: AnyValue) -> str | int:
    if value.HasField("array_value"):
        return json.dumps([plain(item) for item in value.array_value.values])
    return int(value.int_value) if value.HasField("int_value") else str(value.string_value)
