use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;
use serde_json::{Value, json};
use tonic::codec::CompressionEncoding;

use super::spans::{TRACE, id, request, span, with};
use super::{JSON, rows};
use crate::support::{Collector, PROTOBUF, Store};

const PATH: &str = "/v1/traces";

fn protobuf(spans: &[Value]) -> ExportTraceServiceRequest {
    swarm_formats::otlp_json(request(spans).to_string().as_bytes()).unwrap().request
}

#[track_caller]
fn send_json(collector: &Collector, body: &Value) -> Value {
    let response = collector.post(PATH, JSON, body.to_string()).send().unwrap();
    assert_eq!(response.status(), 200);
    response.json().unwrap()
}

fn packed(encoding: &str, bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    match encoding {
        "gzip" => GzEncoder::new(&mut packed, Compression::fast()).write_all(bytes),
        "deflate" => ZlibEncoder::new(&mut packed, Compression::fast()).write_all(bytes),
        "zstd" => zstd::stream::copy_encode(bytes, &mut packed, 1),
        _ => packed.write_all(bytes),
    }
    .unwrap();
    packed
}

fn export_by_grpc(
    collector: &Collector,
    request: ExportTraceServiceRequest,
    gzip: bool,
) -> tonic::Result<()> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = TraceServiceClient::connect(collector.grpc.clone()).await.unwrap();
        let mut client =
            if gzip { client.send_compressed(CompressionEncoding::Gzip) } else { client };
        client.export(request).await.map(drop)
    })
}

/// A request of one span that holds this much text.
fn bulky(number: u64, bytes: usize) -> ExportTraceServiceRequest {
    let mut request = protobuf(&[span(number, 0, json!({}))]);
    request.resource_spans[0].scope_spans[0].spans[0].trace_state = "word ".repeat(bytes / 5);
    request
}

#[test]
fn a_json_parent_in_upper_case_and_its_protobuf_child_are_one_trace() {
    let store = Store::new();
    let collector = store.collect();
    let shouted = json!({ "traceId": TRACE.to_uppercase(), "spanId": id(0xab).to_uppercase() });
    send_json(&collector, &request(&[with(span(0xab, 0, json!({})), shouted)]));
    collector.send(&protobuf(&[span(0xac, 0xab, json!({}))]));
    let placed = rows(&store, "SELECT trace_id, tree_id, depth FROM tree_spans ORDER BY depth");
    assert_eq!(placed, json!([[TRACE, id(0xab), 0], [TRACE, id(0xab), 1]]));
}

#[test]
fn numbers_and_strings_give_equal_values_to_the_nanosecond() {
    let store = Store::new();
    let time = 1_800_000_000_123_456_789u64;
    let spelled = |number, count, time| {
        with(
            span(number, 0, json!({ "n": { "intValue": count } })),
            json!({ "startTimeUnixNano": time }),
        )
    };
    let spans =
        [spelled(1, json!(5893), json!(time)), spelled(2, json!("5893"), json!(time.to_string()))];
    send_json(&store.collect(), &request(&spans));
    let query =
        "SELECT json_get_int(attributes, 'n') AS n, CAST(start_time AS BIGINT) AS t FROM spans";
    assert_eq!(rows(&store, query), json!([[5893, time], [5893, time]]));
}

#[test]
fn empty_and_odd_values_leave_the_other_attributes_intact() {
    let store = Store::new();
    let attributes = json!({
        "null": { "doubleValue": null }, "nan": { "doubleValue": "NaN" }, "empty": {},
        "list": { "arrayValue": {} }, "plain": "intact",
    });
    assert_eq!(send_json(&store.collect(), &request(&[span(1, 0, attributes)])), json!({}));
    let stored = store.value("SELECT attributes FROM spans WHERE parent_span_id IS NULL");
    let stored = stored.as_str().map_or(stored.clone(), |text| serde_json::from_str(text).unwrap());
    let expected = json!({ "null": null, "nan": { "$double": "NaN" }, "empty": null, "list": [], "plain": "intact" });
    assert_eq!(stored, expected);
}

#[test]
fn what_a_protobuf_printer_writes_is_read_and_misplaced_spans_are_refused() {
    let store = Store::new();
    let collector = store.collect();
    let printed = json!({
        "trace_id": "q6urq6urq6urq6urq6urqw==", "span_id": "AAAAAAAAAAE=", "name": "printed",
        "kind": "SPAN_KIND_SERVER", "status": { "code": "STATUS_CODE_ERROR" },
    });
    send_json(
        &collector,
        &json!([{ "resource_spans": [{ "scope_spans": [{ "spans": [printed] }] }] }]),
    );
    let stored = rows(&store, "SELECT trace_id, span_id, name, status FROM spans");
    assert_eq!(stored, json!([[TRACE, id(1), "printed", "error"]]));
    let misplaced = json!({ "spans": [span(2, 0, json!({}))] }).to_string();
    assert_eq!(collector.post(PATH, JSON, misplaced).send().unwrap().status(), 400);
}

#[test]
fn a_reply_is_in_the_requests_encoding() {
    let store = Store::new();
    let collector = store.collect();
    let spans = [span(1, 0, json!({}))];
    for (content_type, body, status) in [
        (PROTOBUF, protobuf(&spans).encode_to_vec(), 200),
        (PROTOBUF, vec![0x0a, 0x7f], 400),
        (JSON, request(&spans).to_string().into(), 200),
        (JSON, b"{".into(), 400),
    ] {
        let response = collector.post(PATH, content_type, body).send().unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["content-type"], content_type);
        let is_json = serde_json::from_slice::<Value>(&response.bytes().unwrap()).is_ok();
        assert_eq!(is_json, content_type == JSON);
    }
}

#[test]
fn ten_megabytes_are_accepted_on_each_transport_in_each_encoding() {
    let store = Store::new();
    let collector = store.collect();
    for (number, encoding) in (1..).zip(["identity", "gzip", "deflate", "zstd"]) {
        let body = packed(encoding, &bulky(number, 10_000_000).encode_to_vec());
        let response = collector.post(PATH, PROTOBUF, body).header("content-encoding", encoding);
        assert_eq!(response.send().unwrap().status(), 200, "{encoding}");
    }
    export_by_grpc(&collector, bulky(5, 10_000_000), false).unwrap();
    export_by_grpc(&collector, bulky(6, 10_000_000), true).unwrap();
    send_json(&collector, &request(&[span(7, 0, json!({ "text": "word ".repeat(2_000_000) }))]));
    assert_eq!(store.value("SELECT count(*) FROM spans"), 7);
}

#[test]
fn a_batch_over_the_limit_is_refused_for_good_even_when_packed() {
    let store = Store::new();
    let collector = store.collect();
    let too_large = bulky(1, 65 << 20);
    for encoding in ["identity", "gzip", "zstd"] {
        let body = packed(encoding, &too_large.encode_to_vec());
        let response =
            collector.post(PATH, JSON, body).header("content-encoding", encoding).send().unwrap();
        assert_eq!(response.status(), 413, "{encoding}");
        assert!(response.text().unwrap().contains("64 MiB"));
    }
    for gzip in [false, true] {
        let status = export_by_grpc(&collector, too_large.clone(), gzip).unwrap_err();
        assert_eq!((status.code(), status.details()), (tonic::Code::ResourceExhausted, &[][..]));
        assert!(status.message().contains("64 MiB"));
    }
}

#[test]
fn a_span_with_a_bad_id_is_counted_and_the_others_are_stored() {
    let store = Store::new();
    let collector = store.collect();
    let body = protobuf(&[span(1, 0, json!({})), span(0, 1, json!({}))]).encode_to_vec();
    let reply = collector.post(PATH, PROTOBUF, body).send().unwrap().bytes().unwrap();
    let partial = ExportTraceServiceResponse::decode(reply).unwrap().partial_success.unwrap();
    assert_eq!(partial.rejected_spans, 1);

    let hand_written = with(span(3, 1, json!({})), json!({ "spanId": "span_03" }));
    let reply = send_json(
        &collector,
        &request(&[span(2, 1, json!({})), span(0, 1, json!({})), hand_written]),
    );
    assert_eq!(reply["partialSuccess"]["rejectedSpans"], "2");
    assert_eq!(rows(&store, "SELECT span_id FROM spans ORDER BY 1"), json!([[id(1)], [id(2)]]));
}

#[test]
fn a_span_sent_three_times_across_a_flush_and_a_crash_counts_once() {
    let store = Store::new();
    let call = json!({ "gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 100 });
    let request = protobuf(&[span(1, 0, call)]);
    let collector = store.collect();
    collector.send(&request);
    collector.stop();
    store.collect().send(&request);
    store.collect().send(&request);
    for table in ["spans", "llm_calls", "trees"] {
        assert_eq!(rows(&store, &format!("SELECT input_tokens FROM {table}")), json!([[100]]));
    }
}

#[test]
fn metrics_get_an_answer_that_is_not_retried() {
    let store = Store::new();
    let collector = store.collect();
    let response = collector.post("/v1/metrics", JSON, "{}").send().unwrap();
    assert!(![429, 502, 503, 504].contains(&response.status().as_u16()));
    assert!(response.text().unwrap().contains("does not store metrics"));
}
