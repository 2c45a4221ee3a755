"""ClickHouse, through chdb, on the table layout of the OpenTelemetry Collector's exporter."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from chdb.session import Session

from contenders.rows import batches
from report import Measure, Report
from workload import Tree, Workload

LABEL = "LowCardinality(String)"
MAP = f"Map({LABEL}, String)"
# Each column's type, and the field of a decoded row that fills it.
COLUMNS = {
    "TraceId": ("String", "trace_id"),
    "SpanId": ("String", "span_id"),
    "ParentSpanId": ("String", "parent_span_id"),
    "SpanName": (LABEL, "name"),
    "SpanKind": (LABEL, "toString(kind)"),
    "ServiceName": (LABEL, "resource['service.name']"),
    "ResourceAttributes": (MAP, "resource"),
    "ScopeName": ("String", "scope"),
    "SpanAttributes": (MAP, "attributes"),
    "Duration": ("UInt64", "duration_ns"),
    "StatusCode": (LABEL, "toString(status)"),
    "`Events.Timestamp`": (
        "Array(DateTime64(9))",
        "arrayMap(it -> fromUnixTimestamp64Nano(it.time_ns), events)",
    ),
    "`Events.Name`": (f"Array({LABEL})", "arrayMap(it -> it.name, events)"),
    "`Events.Attributes`": (f"Array({MAP})", "arrayMap(it -> it.attributes, events)"),
}
MAP_INDEXES = [
    f"INDEX {part}{column} map{part}({column}) TYPE bloom_filter(0.01) GRANULARITY 1"
    for column in ["ResourceAttributes", "SpanAttributes"]
    for part in ["Keys", "Values"]
]
CREATE = f"""
    CREATE TABLE otel_traces (
        Timestamp DateTime64(9) CODEC(Delta, ZSTD(1)),
        {", ".join(f"{name} {kind} CODEC(ZSTD(1))" for name, (kind, _) in COLUMNS.items())},
        {", ".join(MAP_INDEXES)},
        INDEX traces TraceId TYPE bloom_filter(0.001) GRANULARITY 1,
        INDEX durations Duration TYPE minmax GRANULARITY 1
    )
    ENGINE = MergeTree PARTITION BY toDate(Timestamp)
    ORDER BY (ServiceName, SpanName, toDateTime(Timestamp))
"""
ROW = f"""
    trace_id String, span_id String, parent_span_id String, name String, kind Int32, status Int32,
    start_ns Int64, duration_ns UInt64, scope String, resource {MAP}, attributes {MAP},
    events Array(Tuple(time_ns Int64, name String, attributes {MAP}))
"""


def measure(report: Report, folder: Path) -> None:
    workload, session = report.workload, Session(str(folder / "data"))
    load(session, workload, folder / "batch.json")
    # It would otherwise remember which rows a repeated query matched.
    session.query("SET use_query_condition_cache = 0, output_format_json_quote_64bit_integers = 0")

    def rows(query: str) -> list[Any]:
        return list(json.loads(session.query(query, "JSONCompact").bytes())["data"])

    def tree_size(tree: Tree) -> int:
        query = f"SELECT * FROM otel_traces WHERE TraceId IN {tree.trace_ids}"
        return int(session.query(query, "Native").rows_read())

    parts = "system.parts WHERE active AND table = 'otel_traces'"
    [[size, spans]] = rows(f"SELECT sum(bytes_on_disk), sum(rows) FROM {parts}")
    report.figures[Measure.DISK] = size / workload.spans
    report.check_span_count(spans)
    reads = [partial(tree_size, tree) for tree in workload.trees]
    report.check_tree_sizes(report.time_each(Measure.TREE, reads))

    keys = [key for dialect in workload.dialects for key in dialect.tokens]
    total = " + ".join(f"toUInt64OrZero(SpanAttributes['{key}'])" for key in keys)
    tokens = f"SELECT ServiceName, sum({total}) FROM otel_traces GROUP BY 1"
    report.check_tokens_by_service(report.time(Measure.TOKENS, partial(rows, tokens)))
    tool = " || ".join(f"SpanAttributes['{dialect.tool}']" for dialect in workload.dialects)
    p95 = f"""
        SELECT {tool} AS tool, quantile(0.95)(Duration) / 1e6
        FROM otel_traces WHERE tool != '' GROUP BY tool
    """
    report.check_p95(dict(report.time(Measure.P95, partial(rows, p95))))
    key, value = workload.filter
    filtered = f"SELECT count() FROM otel_traces WHERE SpanAttributes['{key}'] = '{value}'"
    report.check_filtered(report.time(Measure.FILTER, partial(rows, filtered))[0][0])
    if workload.has_text:
        is_prompt = " OR ".join(
            f"startsWith(key, '{it.prompt_prefix}')" for it in workload.dialects
        )
        search = f"""
            SELECT DISTINCT TraceId FROM otel_traces WHERE mapExists(
                (key, value) -> ({is_prompt}) AND position(value, '{workload.needle}') > 0,
                SpanAttributes
            )
        """
        found = report.time(Measure.SEARCH, partial(rows, search))
        report.check_found_traces(trace_id for (trace_id,) in found)
    session.close()


def load(session: Session, workload: Workload, file: Path) -> None:
    session.query(CREATE)
    insert = f"""
        INSERT INTO otel_traces (Timestamp, {", ".join(COLUMNS)})
        SELECT fromUnixTimestamp64Nano(start_ns), {", ".join(it for _, it in COLUMNS.values())}
        FROM file('{file}', JSONEachRow, '{ROW}')
    """
    for batch in batches(workload):
        file.write_text("\n".join(map(json.dumps, batch)))
        session.query(insert)
    session.query("OPTIMIZE TABLE otel_traces FINAL")
