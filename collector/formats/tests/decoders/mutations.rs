//! Damaged input never panics, always gives the same result, and gives only sound spans.
//!
//! `PROPTEST_CASES` sets the length of a run, and `PROPTEST_RNG_SEED` picks other cases.

use std::collections::HashSet;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use prost::Message;
use serde_json::{Value, json};
use swarm_formats::Atof;
use swarm_formats::import::Chosen;

use crate::atif::{calls, exchange, says, trajectory, with};
use crate::import::{gzip, import, protobuf, tar};
use crate::{atof, downloads, otlp_json, spans, transcripts};

fn otlp_sample() -> Value {
    let list = json!({ "arrayValue": { "values": [{ "intValue": "1" }, { "doubleValue": 0.5 }] } });
    let attributes =
        json!([{ "key": "k", "value": { "kvlistValue": { "values": [{ "value": list }] } } }]);
    let more = json!({
        "attributes": attributes, "parentSpanId": "AAAAAAAAAP8=",
        "events": [{ "timeUnixNano": 5, "attributes": attributes }], "links": [otlp_json::span(2)],
    });
    otlp_json::request(json!([with(otlp_json::span(1), more), otlp_json::span(2)]))
}

fn atif_sample(framework: &str) -> Value {
    let image = json!({ "type": "image", "source": { "media_type": "image/png", "path": "a" } });
    let references = json!([{ "trajectory_id": "child" }, { "trajectory_path": "../b" }]);
    let results = json!([
        { "source_call_id": "a", "content": [image], "subagent_trajectory_ref": references },
        { "content": "Error: no", "extra": {} },
    ]);
    let ran = json!({ "framework": framework, "start_timestamp": 1.5, "end_timestamp": 2 });
    let more = json!({
        "timestamp": "2026-01-01T00:00:00Z", "metrics": { "prompt_tokens": 1, "extra": {} },
        "extra": { "ancestry": { "function_id": atof::uuid(2) }, "invocation": ran, "tool_invocations": [ran] },
    });
    let steps = json!([
        with(says("user", "old"), json!({ "is_copied_context": true })),
        says("user", "go"),
        with(calls(&["a", "b"], results), more),
        with(says("agent", "aside"), json!({ "extra": { "is_sidechain": true } })),
        { "source": "user", "message": [{ "role": "user", "content": "more" }] },
        with(says("system", "result for b"), json!({ "observation": { "content": "x" } })),
    ]);
    let child = with(exchange("child", "a"), json!({ "trajectory_id": "child" }));
    let rest = json!({ "session_id": atof::uuid(1), "continued_trajectory_ref": "b", "subagent_trajectories": [child] });
    with(trajectory("bot", steps), rest)
}

fn atif_samples() -> impl Strategy<Value = Value> {
    let observed =
        with(exchange("bot", "go"), json!({ "extra": { "observed_events": atof::run() } }));
    select(vec![atif_sample("nat"), atif_sample("nemo_relay"), observed])
}

fn pointers(value: &Value, prefix: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => {
            items.iter().enumerate().map(|(i, item)| (i.to_string(), item)).collect()
        }
        Value::Object(fields) => fields.iter().map(|(key, item)| (key.clone(), item)).collect(),
        _ => Vec::new(),
    };
    let below =
        children.into_iter().flat_map(|(key, child)| pointers(child, &format!("{prefix}/{key}")));
    below.chain([prefix.to_owned()]).collect()
}

/// Replaces some values with odd ones, or with other parts of the same document.
fn reshaped(sample: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    let odd = json!([
        null,
        true,
        0,
        -1,
        u64::MAX,
        1e300,
        "",
        "é",
        "2262-04-11T23:47:16Z",
        [],
        [[]],
        {},
        [{}]
    ]);
    let odd = prop::option::of(select(odd.as_array().unwrap().clone()));
    let edits = prop::collection::vec((any::<Index>(), any::<Index>(), odd), 0..6);
    (sample, edits).prop_map(|(mut document, edits)| {
        for (to, from, odd) in edits {
            let places = pointers(&document, "");
            let value = odd
                .unwrap_or_else(|| document.pointer(from.get::<String>(&places)).unwrap().clone());
            *document.pointer_mut(to.get::<String>(&places)).unwrap() = value;
        }
        document
    })
}

/// Half the time, overwrites or removes a few bytes.
fn damaged(sample: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), select(&b"{}[]\",:\\\n"[..])];
    let edits = prop::collection::vec((any::<Index>(), prop::option::of(byte)), 1..4);
    (sample, prop::option::of(edits)).prop_map(|(mut bytes, edits)| {
        for (at, byte) in edits.unwrap_or_default() {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + 1), byte);
        }
        bytes
    })
}

fn body(sample: impl Strategy<Value = Value>) -> impl Strategy<Value = Vec<u8>> {
    damaged(reshaped(sample).prop_map(|document| document.to_string().into_bytes()))
}

fn event_lines() -> impl Strategy<Value = Vec<u8>> {
    lines(Just(atof::run()).prop_shuffle())
}

fn lines(sample: impl Strategy<Value = Vec<Value>>) -> impl Strategy<Value = Vec<u8>> {
    let events = reshaped(sample.prop_map(Value::from));
    damaged(
        events
            .prop_map(|events| atof::lines(events.as_array().map_or(&[], |all| all)).into_bytes()),
    )
}

fn file() -> impl Strategy<Value = Vec<u8>> {
    let plain = prop_oneof![
        body(Just(otlp_sample())),
        body(atif_samples()),
        event_lines(),
        lines(select(vec![transcripts::claude_session(), transcripts::codex_session()])),
        body(select(vec![
            downloads::jaeger(),
            downloads::langfuse(),
            downloads::python_span(1, Value::Null)
        ])),
        Just(protobuf(1))
    ];
    damaged((plain, 0..4).prop_map(|(bytes, packing)| match packing {
        0 => gzip(bytes),
        1 => tar(&[("a", bytes.clone()), ("b", bytes)]),
        _ => bytes,
    }))
}

fn config() -> ProptestConfig {
    let usual = ProptestConfig::default();
    let rng_seed =
        if usual.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { usual.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, ..usual }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn otlp_json_survives(body in body(Just(otlp_sample()))) {
        if let Ok(decoded) = swarm_formats::otlp_json(&body) {
            prop_assert!(ExportTraceServiceRequest::decode(&*decoded.request.encode_to_vec()).is_ok());
        }
    }

    #[test]
    fn atif_survives(body in body(atif_samples())) {
        let decode = || swarm_formats::atif(&body).map(|decoded| spans(decoded.request)).unwrap_or_default();
        let spans = decode();
        prop_assert_eq!(&spans, &decode());
        // Relay's own events are passed on as they are, repeats and all.
        if !String::from_utf8_lossy(&body).contains("observed_events") {
            let ids = HashSet::<_>::from_iter(spans.iter().map(|span| &span.span_id));
            prop_assert_eq!(ids.len(), spans.len());
            for span in &spans {
                let (start, end) = (span.start_time_unix_nano, span.end_time_unix_nano);
                prop_assert!(start > 0 && (end == 0 || start <= end));
                prop_assert!(span.parent_span_id.is_empty() || ids.contains(&span.parent_span_id));
            }
        }
    }

    #[test]
    fn atof_survives(bodies in prop::collection::vec(event_lines(), 1..3)) {
        let mut stream = Atof::default();
        for decoded in bodies.iter().filter_map(|body| stream.decode(body, None).ok()) {
            for span in spans(decoded.request) {
                prop_assert_eq!((span.trace_id.len(), span.span_id.len()), (16, 8));
                prop_assert!(span.start_time_unix_nano > 0 || span.end_time_unix_nano > 0);
            }
        }
    }

    #[test]
    fn import_survives(first in file(), second in file()) {
        let files = [("a", first), ("b", second)];
        prop_assert_eq!(import(Chosen::Named, &files), import(Chosen::Named, &files));
    }
}
