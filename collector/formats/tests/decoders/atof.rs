use std::path::PathBuf;
use std::{env, fs};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};
use swarm_formats::Atof;

use crate::{attribute, named, outline, spans};

const GUESSED: &str = "swarm.trace_id_guessed";

pub fn uuid(number: u64) -> String {
    uuid::Uuid::from_u64_pair(7, number).to_string()
}

pub fn scope(phase: &str, category: &str, id: u64, parent: u64) -> Value {
    json!({
        "atof_version": "0.1", "kind": "scope", "scope_category": phase, "category": category,
        "name": category, "uuid": uuid(id), "parent_uuid": uuid(parent),
        "timestamp": if phase == "start" { json!(id) } else { json!("2026-01-01T00:00:00Z") },
        "data": { "said": phase }, "metadata": { "api_request_id": "r" },
    })
}

fn mark(id: u64, parent: u64) -> Value {
    json!({ "kind": "mark", "name": "note", "uuid": uuid(id), "parent_uuid": uuid(parent), "timestamp": id })
}

pub fn run() -> Vec<Value> {
    let [agent, tool] = [("agent", 2, 1), ("tool", 3, 2)].map(|(category, id, parent)| {
        ["start", "end"].map(|phase| scope(phase, category, id, parent))
    });
    vec![agent[0].clone(), tool[0].clone(), mark(4, 3), tool[1].clone(), agent[1].clone()]
}

pub fn lines(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

fn feed(stream: &mut Atof, events: &[Value]) -> Vec<Span> {
    spans(stream.decode(lines(events).as_bytes(), Some("bot")).unwrap().request)
}

#[test]
fn a_scope_that_starts_and_ends_in_one_body_is_one_span() {
    let spans = feed(&mut Atof::default(), &run());
    assert_eq!(outline(&spans), "agent\n  tool");
    let tool = named(&spans, "tool");
    assert_eq!(hex::encode(&tool.trace_id), uuid(2).replace('-', ""));
    assert_eq!(tool.span_id, 3u64.to_be_bytes());
    assert_eq!(attribute(&tool.attributes, "nemo_relay.start.input.said"), "start");
    assert_eq!(attribute(&tool.attributes, "nemo_relay.end.output.said"), "end");
    assert_eq!(attribute(&tool.attributes, GUESSED), Value::Null);
    assert_eq!(tool.events[0].name, "note");
}

#[test]
fn a_start_is_sent_at_once_and_its_end_as_a_copy() {
    let mut stream = Atof::default();
    let sent = Vec::from_iter(run().into_iter().map(|event| feed(&mut stream, &[event])));
    let (open, ended) = (&sent[1][0], &sent[3][0]);
    assert_eq!((open.start_time_unix_nano, open.end_time_unix_nano), (3000, 0));
    assert_eq!((&ended.trace_id, &ended.span_id), (&open.trace_id, &open.span_id));
    assert_eq!(ended.start_time_unix_nano, 3000);
}

#[test]
fn a_mark_on_an_open_scope_is_sent_at_once_and_only_once() {
    let mut stream = Atof::default();
    let sent = Vec::from_iter(run().into_iter().map(|event| feed(&mut stream, &[event])));
    let (open, marked, ended) = (&sent[1][0], &sent[2][0], &sent[3][0]);
    assert_eq!((&marked.trace_id, &marked.span_id), (&open.trace_id, &open.span_id));
    assert_eq!((marked.events[0].name.as_str(), marked.end_time_unix_nano), ("note", 0));
    assert_eq!(ended.events, []);
}

#[test]
fn work_with_a_propagated_context_joins_the_trace_and_the_span_that_sent_it() {
    let placed = |category, parent, root| {
        let mut start = scope("start", category, 9, parent);
        start["propagation_root_uuid"] = uuid(root).into();
        start["metadata"] = Value::Null;
        let span = feed(&mut Atof::default(), &[start]).remove(0);
        (span.trace_id[15], span.parent_span_id.last().copied())
    };
    assert_eq!(placed("agent", 3, 2), (2, Some(3)));
    assert_eq!(placed("agent", 2, 2), (2, Some(2)));
    assert_eq!(placed("tool", 3, 2), (2, Some(3)));
    // These two are at the top, under Relay's hidden root.
    assert_eq!(placed("agent", 1, 9), (9, None));
    assert_eq!(placed("tool", 1, 1), (9, None));
}

#[test]
fn a_stream_joined_late_guesses_its_trace() {
    let tool = &feed(&mut Atof::default(), &run()[3..4])[0];
    assert_eq!((tool.start_time_unix_nano, &tool.parent_span_id[..]), (0, &2u64.to_be_bytes()[..]));
    assert_eq!(attribute(&tool.attributes, GUESSED), true);
}

#[test]
fn a_busy_session_is_remembered_while_an_idle_one_is_forgotten() {
    let mut stream = Atof::default();
    feed(&mut stream, &[scope("start", "agent", 2, 1), scope("start", "agent", 3, 1)]);
    let call = scope("start", "tool", 9, 2).to_string();
    let calls = (10..51_000).map(|id| call.replace(&uuid(9), &uuid(id)) + "\n");
    stream.decode(String::from_iter(calls).as_bytes(), None).unwrap();
    let ends = feed(&mut stream, &[scope("end", "agent", 2, 1), scope("end", "agent", 3, 1)]);
    assert_eq!([ends[0].start_time_unix_nano, ends[1].start_time_unix_nano], [2000, 0]);
}

#[test]
fn marks_past_the_limit_are_counted_and_a_stray_one_is_a_span() {
    let mut events = run();
    events.splice(2..3, (100..300).map(|id| mark(id, 3)));
    events.push(mark(5, 3));
    let spans = feed(&mut Atof::default(), &events);
    let tool = named(&spans, "tool");
    assert_eq!((tool.events.len(), tool.dropped_events_count), (128, 72));
    assert_eq!(named(&spans, "mark:note").parent_span_id, tool.span_id);
}

#[test]
fn a_bad_line_is_named_and_fails_only_a_body_with_no_good_one() {
    let body = format!("{}{{\"kind\": \"scope\"}}\r\n\r\n", lines(&run()));
    let decoded = Atof::default().decode(body.as_bytes(), None).unwrap();
    assert!(decoded.notes[0].starts_with("line 6 was left out"), "{:?}", decoded.notes);
    assert_eq!(spans(decoded.request).len(), 2);
    assert!(Atof::default().decode(b"{}\n", None).is_err());
}

#[test]
#[ignore = "needs SWARM_CORPUS"]
fn recorded_events_give_the_spans_that_relay_itself_sent() {
    let corpus = PathBuf::from(env::var_os("SWARM_CORPUS").unwrap()).join("hermes");
    let files = |ending: &'static str| {
        let paths = swarm_formats::import::find(&corpus).map(|input| input.unwrap().path);
        paths.filter(move |path| path.to_str().unwrap().ends_with(ending))
    };
    let mut ours = Vec::new();
    for path in files(".jsonl") {
        ours.extend(spans(Atof::default().decode(&fs::read(path).unwrap(), None).unwrap().request));
    }
    for path in files("001.json") {
        ours.extend(spans(swarm_formats::atif(&fs::read(path).unwrap()).unwrap().request));
    }
    let mut compared = 0;
    for path in files(".pb").filter(|path| path.iter().any(|part| part == "full")) {
        for relays in spans(ExportTraceServiceRequest::decode(&*fs::read(&path).unwrap()).unwrap())
        {
            for span in ours.iter().filter(|span| span.span_id == relays.span_id) {
                assert_is_copy(span, &relays);
                compared += 1;
            }
        }
    }
    assert!(compared > 200, "{compared}");
}

fn assert_is_copy(ours: &Span, relays: &Span) {
    let facts = |span: &Span| {
        let events = Vec::from_iter(span.events.iter().map(|e| (e.name.clone(), e.time_unix_nano)));
        let times = (span.start_time_unix_nano, span.end_time_unix_nano);
        let status = span.status.clone().unwrap_or_default();
        (span.name.clone(), span.kind, span.parent_span_id.clone(), times, status, events)
    };
    assert_eq!(facts(ours), facts(relays));
    assert!(ours.trace_id == relays.trace_id || attribute(&ours.attributes, GUESSED) == true);
    let left_out = ["nemo_relay.start.data", "nemo_relay.end.data", "nemo_relay.session."];
    for key in relays.attributes.iter().map(|attribute| &attribute.key) {
        if !left_out.iter().any(|prefix| key.starts_with(prefix)) {
            assert_eq!(
                attribute(&ours.attributes, key),
                attribute(&relays.attributes, key),
                "{key}"
            );
        }
    }
}
