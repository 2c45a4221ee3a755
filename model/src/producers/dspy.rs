//! DSPy, as OpenInference traces it. A model's request and reply are sent as Python prints them.

use serde_json::{Value, json};

use super::{Oddities, Producer, TextKeys, between};
use crate::dialect::Draft;
use crate::{Body, Kind, Usage, json, python};

const INPUT: &str = "input.value";
const OUTPUT: &str = "output.value";
/// How the input of a module starts.
const ARGUMENTS: &str = r#"{"input_args""#;
/// How a printed reply starts. It is sent as a JSON string.
const RESPONSE: &str = "\"Response(";
/// What DSPy's own modules add to the fields that a signature asks for.
const WORKING_FIELDS: [&str; 4] = ["reasoning", "trajectory", "history", "termination_reason"];

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    input: TextKeys { assemble: |body| request(body).or_else(|| arguments(body)), ..TextKeys::EMPTY },
    output: TextKeys { assemble: |body| response(body).or_else(|| prediction(body)), ..TextKeys::EMPTY },
    oddities: Some(Oddities { keys: &["openinference.span.kind"], name_prefixes: &[], correct }),
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    match draft.head.kind {
        Kind::Tool if draft.head.tool_name.is_none() => {
            let name = draft.head.name;
            draft.head.tool_name = name.strip_suffix(".__call__").or(name.strip_suffix(".acall"));
        }
        Kind::Llm if !draft.head.usage.is_known() => {
            let printed = draft.text(OUTPUT).filter(|it| it.starts_with(RESPONSE));
            // These come after the reply's text, which may hold anything.
            let Some((_, ending)) = printed.and_then(|it| it.rsplit_once("finish_reason=")) else {
                return;
            };
            draft.apply_finish_reason(between(ending, "'", "'"));
            let usage = ending.split_once("usage=").and_then(|(_, usage)| python::value(usage));
            draft.head.usage = usage.as_ref().map(Usage::of_reply).unwrap_or_default();
        }
        _ => {}
    }
}

fn request(body: &Body) -> Option<Value> {
    let sent = json_starting(body, INPUT, r#"{"prompt": "Request("#)?;
    let mut request = python::value(sent["prompt"].as_str()?)?;
    let system = request.get("system").map(|it| json!({"role": "system", "content": it}));
    let messages = request.get_mut("messages")?.as_array_mut()?;
    Some(system.into_iter().chain(messages.drain(..)).collect())
}

fn response(body: &Body) -> Option<Value> {
    let response = python::value(json_starting(body, OUTPUT, RESPONSE)?.as_str()?)?;
    Some(response.get("message").cloned().unwrap_or_else(|| json!({"content": response["text"]})))
}

fn arguments(body: &Body) -> Option<Value> {
    message_of_fields(&json_starting(body, INPUT, ARGUMENTS)?["input_args"])
}

fn prediction(body: &Body) -> Option<Value> {
    json_starting(body, INPUT, ARGUMENTS)?;
    message_of_fields(&json_starting(body, OUTPUT, "{")?)
}

/// A module's only field is the message. Several are a line each.
fn message_of_fields(fields: &Value) -> Option<Value> {
    let fields = fields.as_object()?.iter();
    let fields =
        Vec::from_iter(fields.filter(|(name, _)| !WORKING_FIELDS.contains(&name.as_str())));
    let line = |(name, value): &(&String, &Value)| format!("{name}: {}", json::plain(value));
    let text = match &fields[..] {
        [] => return None,
        [(_, only)] => json::plain(only),
        several => Vec::from_iter(several.iter().map(line)).join("\n"),
    };
    Some(json!({"content": text}))
}

fn json_starting(body: &Body, key: &str, start: &str) -> Option<Value> {
    let sent = body.attributes.get(key)?.as_str().filter(|sent| sent.starts_with(start))?;
    serde_json::from_str(sent).ok()
}
