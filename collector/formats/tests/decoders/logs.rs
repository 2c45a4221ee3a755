use prost::encoding::{bytes, fixed64, string};
use serde_json::json;
use swarm_formats::import::Chosen;
use swarm_formats::{otlp_json, otlp_logs};

use crate::import::{import, one};
use crate::spans;

fn field(number: u32, inner: Vec<u8>) -> Vec<u8> {
    let mut outer = Vec::new();
    bytes::encode(number, &inner, &mut outer);
    outer
}

fn record(name: &str) -> Vec<u8> {
    let mut record = [field(9, vec![1; 16]), field(10, vec![2; 8])].concat();
    fixed64::encode(11, &5, &mut record);
    string::encode(12, &name.to_owned(), &mut record);
    record
}

fn request(records: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    field(1, field(2, records.into_iter().flat_map(|record| field(2, record)).collect()))
}

#[test]
fn a_record_is_the_same_from_protobuf_from_json_and_from_a_file() {
    let protobuf = request([record("started")]);
    let carriers = spans(otlp_logs(&protobuf).unwrap().request);
    assert_eq!(
        (&carriers[0].parent_span_id[..], carriers[0].start_time_unix_nano),
        (&[2; 8][..], 5)
    );
    assert_eq!(one(protobuf).spans, carriers);

    let record = json!({
        "traceId": "01".repeat(16), "spanId": "02".repeat(8), "observedTimeUnixNano": "5",
        "eventName": "started",
    });
    let json = json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": [record] }] }] });
    assert_eq!(spans(otlp_json(json.to_string().as_bytes()).unwrap().request), carriers);
}

#[test]
fn a_record_keeps_its_id_in_any_request_and_its_twin_gets_another() {
    let ids = |names: &[&str]| {
        let decoded = otlp_logs(&request(names.iter().copied().map(record))).unwrap();
        Vec::from_iter(spans(decoded.request).into_iter().map(|carrier| carrier.span_id))
    };
    let together = ids(&["stopped", "started", "started"]);
    assert_eq!(ids(&["started"]), together[1..2]);
    assert_ne!(together[1], together[2]);
}

#[test]
fn a_record_that_cannot_be_read_is_refused_alone() {
    let decoded = otlp_logs(&request([field(12, vec![0xff]), record("started")])).unwrap();
    assert!(decoded.notes[0].starts_with("a log record cannot be read"), "{:?}", decoded.notes);
    let id_lengths = spans(decoded.request).into_iter().map(|carrier| carrier.span_id.len());
    assert_eq!(Vec::from_iter(id_lengths), [0, 8]);
}

#[test]
fn a_request_of_countless_empty_fields_or_records_is_refused() {
    let error = otlp_logs(&[0x0a, 0].repeat(2_000_001)).unwrap_err();
    assert_eq!(error.to_string(), "more than 2000000 fields in one request of logs");
    let error = otlp_logs(&request(vec![Vec::new(); 100_001])).unwrap_err();
    assert_eq!(error.to_string(), "more than 100000 log records in one request");
}

#[test]
fn a_damaged_file_of_logs_in_a_folder_is_a_problem_and_is_not_skipped() {
    let damaged = r#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[{}]}]}],}"#;
    let remarks = import(Chosen::Found, &[("file", damaged)]).remarks;
    assert_eq!(remarks, [r#"file: Problem("line 1: bad JSON: trailing comma")"#]);
}
