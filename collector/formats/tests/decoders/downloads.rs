use insta::assert_snapshot;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use serde_json::{Value, json};

use crate::atif::with;
use crate::import::one;
use crate::{attribute, named, outline};

pub fn jaeger() -> Value {
    let tag = |key, value: Value| json!({ "key": key, "value": value });
    let span = |id, name| json!({ "traceID": "abc", "spanID": id, "operationName": name, "startTime": 5.0, "duration": "2", "processID": "p1" });
    let child = json!({
        "references": [{ "refType": "CHILD_OF", "traceID": "abc", "spanID": "1" }],
        "tags": [tag("error", true.into()), tag("span.kind", "client".into()), tag("tokens", 7.into())],
        "logs": [{ "timestamp": 6, "fields": [tag("event", "exception".into())] }],
    });
    let spans = [span("1", "run"), with(span("2", "call"), child)];
    json!({ "data": [{ "traceID": "abc", "spans": spans, "processes": { "p1": { "serviceName": "app" } } }] })
}

pub fn langfuse() -> Value {
    let observation = |id, kind, parent: Value| {
        json!({
            "id": id, "traceId": "my-trace", "type": kind, "name": id, "parentObservationId": parent,
            "startTime": "2026-01-01T00:00:01Z", "endTime": "2026-01-01T00:00:02Z",
        })
    };
    let usage = json!({
        "model": "gpt", "costDetails": { "total": 0.5 }, "level": "ERROR",
        "usageDetails": { "input": 10, "input_cached_tokens": 90, "output": 5, "output_reasoning_tokens": 2, "total": 107 },
    });
    let observations = [
        observation("around", "GENERATION", Value::Null),
        with(observation("call", "GENERATION", "around".into()), usage),
    ];
    let trace = json!({ "id": "my-trace", "name": "helper", "input": "\"Hello?\"", "observations": observations });
    json!({ "trace": trace, "observations": observations })
}

pub fn python_span(id: u8, parent: Value) -> Value {
    json!({
        "name": format!("span {id}"), "kind": "SpanKind.CLIENT", "parent_id": parent,
        "context": { "trace_id": format!("0x{:032x}", 9), "span_id": format!("0x{id:016x}") },
        "start_time": "2026-01-01T00:00:01.000001Z", "end_time": "2026-01-01T00:00:02Z",
        "status": { "status_code": "ERROR", "description": "no" },
        "attributes": { "list": ["a", "b"] }, "resource": { "attributes": { "service.name": "app" } },
    })
}

#[test]
fn jaegers_tags_and_references_become_what_they_were_in_otlp() {
    let spans = one(jaeger().to_string()).spans;
    assert_eq!(outline(&spans), "run\n  call");
    let call = named(&spans, "call");
    assert_eq!(hex::encode(&call.trace_id), format!("{:032x}", 0xabc));
    assert_eq!((call.start_time_unix_nano, call.end_time_unix_nano, call.kind), (5000, 7000, 3));
    assert_eq!((call.status.as_ref().unwrap().code, &*call.events[0].name), (2, "exception"));
    assert_eq!(attribute(&call.attributes, "tokens"), 7);
}

#[test]
fn a_langfuse_trace_is_a_turn_whose_counts_are_added_up() {
    let spans = one(langfuse().to_string()).spans;
    assert_snapshot!(outline(&spans), @r"
    helper
      around
        call
    ");
    let get = |name, key| attribute(&named(&spans, name).attributes, key);
    assert_eq!(get("helper", "input.value"), "Hello?");
    assert_eq!(get("around", "openinference.span.kind"), "CHAIN");
    let keys = [
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.output_tokens",
        "llm.cost.total",
    ];
    assert_eq!(json!(keys.map(|key| get("call", key))), json!([100, 90, 7, 0.5]));
    assert_eq!(named(&spans, "call").status.as_ref().unwrap().code, 2);
}

#[test]
fn the_python_sdks_spans_are_read_as_its_console_prints_them() {
    let printed = format!(
        "{:#}\n{:#}\n",
        python_span(2, "0x0000000000000001".into()),
        python_span(1, Value::Null)
    );
    let spans = one(printed).spans;
    assert_eq!(outline(&spans), "span 1\n  span 2");
    assert_eq!((spans[0].kind, &*spans[0].status.as_ref().unwrap().message), (3, "no"));
    assert!(matches!(
        spans[0].attributes[0].value.as_ref().unwrap().value,
        Some(Any::ArrayValue(_))
    ));
}

#[test]
fn spans_and_logs_are_imported_from_one_request() {
    let request = with(
        crate::otlp_json::request(json!([crate::otlp_json::span(1)])),
        json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": [{}] }] }], "resourceMetrics": [] }),
    );
    let imported = one(request.to_string());
    assert_eq!((imported.spans.len(), imported.remarks.len()), (2, 0));
}
