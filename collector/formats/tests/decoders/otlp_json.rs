use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{ArrayValue, KeyValueList};
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::{Value, json};
use swarm_formats::{DecodeError, otlp_json};

use crate::spans;

pub fn request(spans: Value) -> Value {
    json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": spans }] }] })
}

pub fn span(number: u64) -> Value {
    json!({
        "traceId": "ab".repeat(16), "spanId": format!("{number:016x}"), "name": "work", "kind": 3,
        "startTimeUnixNano": "1700000000000000001", "status": { "code": 2, "message": "no" },
    })
}

fn decoded(body: &Value) -> Vec<Span> {
    spans(otlp_json(body.to_string().as_bytes()).unwrap().request)
}

fn value_of(json: &str) -> Option<Any> {
    let body = request(json!([{ "attributes": [{ "key": "k", "value": "VALUE" }] }]));
    let body = body.to_string().replace(r#""VALUE""#, json);
    spans(otlp_json(body.as_bytes()).unwrap().request).remove(0).attributes.remove(0).value?.value
}

#[test]
fn every_spelling_of_a_request_gives_the_same_span() {
    let printed_by_protobuf = json!({
        "trace_id": "q6urq6urq6urq6urq6urqw==", "span_id": "AAAAAAAAAP8", "parent_span_id": null,
        "name": "work", "kind": "SPAN_KIND_CLIENT", "start_time_unix_nano": 1700000000000000001u64,
        "status": { "code": "STATUS_CODE_ERROR", "message": "no" }, "dropped_links_count": -1,
    });
    let group = json!([{ "instrumentationLibrarySpans": [{ "spans": [span(255)] }] }]);
    let expected = decoded(&request(json!([span(255)])));
    assert_eq!(expected[0].start_time_unix_nano, 1_700_000_000_000_000_001);
    for body in [
        json!({ "resource_spans": [{ "scope_spans": [{ "spans": [printed_by_protobuf] }] }] }),
        json!([request(json!([span(255)]))]),
        json!({ "result": request(json!([span(255)])) }),
        json!({ "batches": group }),
    ] {
        assert_eq!(decoded(&body), expected, "{body}");
    }
}

#[test]
fn values_follow_protobufs_rules() {
    for (json, expected) in [
        (r#"{"intValue": "9007199254740993"}"#, Some(Any::IntValue(9_007_199_254_740_993))),
        (r#"{"intValue": 5.0}"#, Some(Any::IntValue(5))),
        (r#"{"intValue": "many"}"#, Some(Any::StringValue("many".into()))),
        (r#"{"doubleValue": "-Infinity"}"#, Some(Any::DoubleValue(f64::NEG_INFINITY))),
        (r#"{"doubleValue": Infinity}"#, Some(Any::DoubleValue(f64::INFINITY))),
        (r#"{"stringValue": "\" NaN"}"#, Some(Any::StringValue("\" NaN".into()))),
        (r#"{"boolValue": false}"#, Some(Any::BoolValue(false))),
        (r#"{"bytesValue": "-_8"}"#, Some(Any::BytesValue(vec![0xfb, 0xff]))),
        (r#"{"arrayValue": {}}"#, Some(Any::ArrayValue(ArrayValue::default()))),
        (r#"{"kvlistValue": {"values": null}}"#, Some(Any::KvlistValue(KeyValueList::default()))),
        (
            r#"{"stringValue": "\ud83d\ude00 \ud83d \\ud83d"}"#,
            Some(Any::StringValue("😀 \u{fffd} \\ud83d".into())),
        ),
        (r#"{"doubleValue": null}"#, None),
        ("{}", None),
    ] {
        assert_eq!(value_of(json), expected, "{json}");
    }
}

#[test]
fn a_bad_span_comes_out_invalid_and_its_neighbours_whole() {
    let hand_written = json!({ "traceId": "abc123", "spanId": "span_001" });
    let body = request(json!([span(1), { "name": 7 }, hand_written]));
    let decoded = otlp_json(body.to_string().as_bytes()).unwrap();
    let lengths = Vec::from_iter(spans(decoded.request).iter().map(|span| span.span_id.len() == 8));
    assert_eq!(lengths, [true, false, false]);
    assert!(decoded.notes[0].starts_with("a span cannot be read: invalid type"));
}

#[test]
fn spans_in_the_wrong_place_are_no_success() {
    assert!(otlp_json(b"{}").unwrap().request.resource_spans.is_empty());
    let body = json!({ "resourceSpans": [{ "spans": [span(1)] }] }).to_string();
    assert!(matches!(otlp_json(body.as_bytes()), Err(DecodeError::MisplacedSpans)));
}

#[test]
fn endless_nesting_and_countless_values_are_refused() {
    let deep = r#"{"arrayValue":{"values":["#.repeat(10_000) + &"]}}".repeat(10_000);
    let body = request(json!([{ "attributes": [{ "value": "VALUE" }] }])).to_string();
    let notes = otlp_json(body.replace(r#""VALUE""#, &deep).as_bytes()).unwrap().notes;
    assert_eq!(notes, ["a span cannot be read: recursion limit exceeded"]);
    let wide = format!("[{}{{}}]", "{},".repeat(3_400_000));
    assert!(matches!(otlp_json(wide.as_bytes()), Err(DecodeError::TooManyValues)));
}
