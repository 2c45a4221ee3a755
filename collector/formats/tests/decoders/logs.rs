use prost::encoding::{bytes, fixed64, string};
use serde_json::json;
use swarm_formats::Logs;

use crate::import::one;
use crate::{attribute, spans};

/// A request with a record for each name, all of one span.
fn protobuf(names: &[&str]) -> Vec<u8> {
    let field = |number, inner: Vec<u8>| {
        let mut outer = Vec::new();
        bytes::encode(number, &inner, &mut outer);
        outer
    };
    let record = |name: &&str| {
        let mut record = [field(9, vec![1; 16]), field(10, vec![2; 8])].concat();
        fixed64::encode(11, &5, &mut record);
        string::encode(12, &name.to_string(), &mut record);
        field(2, record)
    };
    field(1, field(2, names.iter().flat_map(record).collect()))
}

#[test]
fn a_spans_genai_events_become_one_copy_of_it_and_other_records_are_counted() {
    let request = protobuf(&["gen_ai.user.message", "app.started", "gen_ai.user.message"]);
    let logs = Logs::from_protobuf(&request).unwrap();
    let copies = spans(logs.request);
    assert_eq!((logs.refused, copies.len(), copies[0].events.len()), (1, 1, 2));
    assert_eq!((&copies[0].span_id[..], copies[0].events[0].time_unix_nano), (&[2; 8][..], 5));
    assert_eq!(one(request).spans, copies);
}

#[test]
fn an_events_body_and_usage_are_read_from_json_and_a_bad_record_is_refused_alone() {
    let pair = |key, value| json!({ "key": key, "value": value });
    let record = json!({
        "traceId": "01".repeat(16), "spanId": "02".repeat(8), "timeUnixNano": "5",
        "attributes": [
            pair("event.name", json!({ "stringValue": "gen_ai.choice" })),
            pair("gen_ai.usage.input_tokens", json!({ "intValue": 7 })),
        ],
        "body": { "kvlistValue": { "values": [pair("content", json!({ "stringValue": "Yes." }))] } },
    });
    let request = json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": [record, { "attributes": 1 }] }] }] });
    let logs = swarm_formats::otlp_json_logs(request.to_string().as_bytes()).unwrap();
    let copies = spans(logs.request);
    assert_eq!(logs.refused, 1);
    assert_eq!(attribute(&copies[0].attributes, "gen_ai.usage.input_tokens"), 7);
    assert_eq!(attribute(&copies[0].events[0].attributes, "content"), "Yes.");
}

#[test]
fn a_request_of_countless_empty_fields_is_refused_before_it_is_decoded() {
    let error = Logs::from_protobuf(&[0x0a, 0].repeat(1_000_001)).err().unwrap();
    assert_eq!(error.to_string(), "more than 1000000 fields in one request of logs");
}
