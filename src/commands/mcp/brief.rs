//! Trees and spans, short enough for a model to read many of them.

use std::collections::HashSet;

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value, json};
use swarm_model::messages::{Message, Payload};
use swarm_model::text::clip;
use swarm_model::{Kind, SpanId, time};
use swarm_query::brief::first_new;
use swarm_query::outline::Outline;
use swarm_query::sessions::Entry;
use swarm_stitcher::{Placed, Text, Tree};

/// How much `read_tree` gives of a message.
const MESSAGE_BYTES: usize = 2_000;
/// How much `read_span` gives of a model call's input, of its output, and of its attributes.
const MODEL_CALL_BYTES: usize = 1_200;
/// How many log records it gives, and how much of each.
const BRIEF_LOGS: usize = 20;
const LOG_BYTES: usize = 200;
/// A longer attribute is a prompt or a schema.
const ATTRIBUTE_BYTES: usize = 120;

/// In brief, a span's first records with the start of each. Its messages are in its input and output.
///
/// Any sender can name any span, so a verified bot's span shows only that bot's records.
pub fn logs_query(span: SpanId, whole: bool) -> String {
    let (bytes, choice) = match whole {
        true => (i32::MAX as usize, "ORDER BY time".to_owned()),
        false => (
            LOG_BYTES,
            format!(
                "AND coalesce(event_name, '') NOT LIKE 'gen_ai.%' ORDER BY time LIMIT {BRIEF_LOGS}"
            ),
        ),
    };
    format!(
        "SELECT time, bot, severity_text, event_name, left(body, {bytes}) AS body,
                left(attributes, {bytes}) AS attributes
         FROM logs WHERE span_id = '{span}' AND EXISTS (
             SELECT 1 FROM tree_spans AS named
             WHERE named.span_id = '{span}' AND named.trace_id = logs.trace_id
               AND (named.sender IS NULL OR named.sender = logs.sender)
         ) {choice}"
    )
}

/// A row of [`logs_query`].
pub fn log(row: Value) -> Value {
    json!({ "log": without_nulls(row) })
}

/// `tree` has its briefs.
pub fn tree(mut tree: Tree) -> String {
    let steps = steps(&tree);
    // The outline would repeat them.
    tree.spans.iter_mut().for_each(Placed::drop_body);
    let turns = tree.turns.iter().map(|turn| {
        json!({"turn_id": turn.turn_id, "bot": turn.bot, "message": said(&turn.message), "reply": said(&turn.reply)})
    });
    let handoffs = tree.handoffs.iter().map(|handoff| {
        let call = &handoff.call;
        json!({
            "call_span_id": call.call_span_id, "from_bot": call.from_bot, "to_bot": call.to_bot,
            "to_turn_id": handoff.to_turn_id, "outcome": call.outcome,
            "message": said(&call.message), "reply": said(&call.reply),
        })
    });
    let outline = Outline::new(&tree, true).to_string();
    let sections =
        [("Turns", lines(turns)), ("Handoffs", lines(handoffs)), ("Steps", lines(steps))];
    let sections = sections.iter().filter(|(_, lines)| !lines.is_empty());
    let sections = sections.map(|(title, lines)| format!("\n\n{title}:\n{lines}"));
    anstream::adapter::strip_str(&outline).to_string() + &String::from_iter(sections)
}

/// The spans that the outline draws, and any other that failed.
fn steps(tree: &Tree) -> Vec<Value> {
    let drawn: HashSet<_> =
        tree.lines.iter().filter(|line| !line.is_turn).filter_map(|line| line.span).collect();
    let spans = tree.spans.iter().enumerate();
    let steps =
        spans.filter(|(at, span)| drawn.contains(at) || span.verdict.is_some()).map(|(_, span)| {
            let head = &span.span.head;
            let outcome = if head.kind == Kind::Tool { "result" } else { "commentary" };
            let said = span.result.as_ref().map(|text| start_of(text, MESSAGE_BYTES));
            without_nulls(json!({
                "span_id": head.span_id, "bot": head.bot, "name": head.label(),
                "arguments": span.arguments, outcome: said, "verdict": span.verdict,
            }))
        });
    steps.collect()
}

/// A row of `tree_spans`. A model call keeps only what is new in its prompt, and its short attributes.
pub fn span(mut row: Value) -> Value {
    if row["kind"] != "llm" {
        return row;
    }
    let mut left_out = 0;
    for side in ["input", "output"] {
        let Some(text) = row[side].as_str() else { continue };
        let text = match serde_json::from_str::<Vec<Message>>(text) {
            Ok(mut messages) => {
                if side == "input" {
                    left_out = first_new(&messages);
                    messages.drain(..left_out);
                }
                let said = |message: Message| {
                    let role = message.role.clone();
                    format!("{role}: {}", Payload::Messages(vec![message]).texts().join("\n"))
                };
                messages.into_iter().map(said).join("\n")
            }
            Err(_) => text.to_owned(),
        };
        row[side] = start_of(&text, MODEL_CALL_BYTES).into();
    }
    row["attributes"] = short_attributes(row["attributes"].as_str().unwrap_or_default()).into();
    for bulky in ["resource", "scope", "events", "links"] {
        row[bulky].take();
    }
    row["note"] =
        format!("in brief, without {left_out} earlier messages; whole=true gives all").into();
    without_nulls(row)
}

fn short_attributes(json: &str) -> Map<String, Value> {
    let all: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
    let mut room = MODEL_CALL_BYTES;
    // Some conventions spread a prompt over many short attributes, with a number in each key.
    let is_numbered = |key: &str| key.split('.').any(|word| word.parse::<u32>().is_ok());
    let fits = |(key, value): &(String, Value)| {
        let bytes = key.len() + value.to_string().len();
        let fits = bytes <= ATTRIBUTE_BYTES.min(room) && !is_numbered(key);
        room -= if fits { bytes } else { 0 };
        fits
    };
    all.into_iter().filter(fits).collect()
}

/// An item with its instants and durations as text, since a model cannot read nanoseconds.
pub fn with_dates(item: impl Serialize) -> Value {
    let mut value = json!(item);
    write_times(&mut value);
    value
}

fn write_times(value: &mut Value) {
    value.as_array_mut().into_iter().flatten().for_each(write_times);
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        let is_instant = ["time", "_seen", "_heard"].iter().any(|end| name.ends_with(end));
        match (field.as_i64(), name.as_str()) {
            (Some(length), "duration" | "interval") => *field = time::duration(length).into(),
            (Some(instant), _) if is_instant => *field = time::instant(instant).into(),
            _ => write_times(field),
        }
    }
}

/// One turn of a session.
pub fn entry(Entry { tree_id, turn, .. }: &Entry) -> Value {
    with_dates(json!({
        "tree_id": tree_id, "time": turn.start_time, "status": turn.status,
        "message": said(&turn.message), "reply": said(&turn.reply),
    }))
}

fn said(said: &Option<Text>) -> Option<String> {
    said.as_ref().map(|said| start_of(&said.text, MESSAGE_BYTES))
}

pub fn lines(objects: impl IntoIterator<Item = Value>) -> String {
    objects.into_iter().join("\n")
}

fn start_of(text: &str, bytes: usize) -> String {
    match clip(text, bytes) {
        start if start.len() < text.len() => format!("{start}…"),
        whole => whole.to_owned(),
    }
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !it.is_null()));
    object
}
