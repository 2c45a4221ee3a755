//! Monocle, which keeps a span's text and tokens in its events.

use serde_json::{Value, json};

use super::{Oddities, Producer, TextKeys};
use crate::dialect::{Draft, Field};
use crate::{Body, Kind, Usage, json};

const VERSION: &str = "monocle_apptrace.version";
/// Each is an event, and the attribute of it that holds the text.
const INPUT: (&str, &str) = ("data.input", "input");
const OUTPUT: (&str, &str) = ("data.output", "response");
const USAGE_EVENT: &str = "metadata";

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    keys: &[(Field::Session, &["scope.agentic.session"])],
    input: TextKeys { assemble: |body| messages(body, INPUT), tool_events: &[INPUT], ..TextKeys::EMPTY },
    output: TextKeys { assemble: |body| messages(body, OUTPUT), tool_events: &[OUTPUT], ..TextKeys::EMPTY },
    oddities: Some(Oddities { keys: &[VERSION], name_prefixes: &[], correct }),
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    draft.set_kind(match draft.text("span.type").unwrap_or_default() {
        "inference" | "inference.framework" => Kind::Llm,
        "agentic.invocation" => Kind::Agent,
        "agentic.tool.invocation" => Kind::Tool,
        "agentic.turn" | "agentic.request" => Kind::Chain,
        "retrieval" => Kind::Retriever,
        _ => Kind::Other,
    });
    match draft.head.kind {
        Kind::Agent => draft.agent = draft.text("entity.1.name"),
        Kind::Tool => draft.head.tool_name = draft.text("entity.1.name"),
        Kind::Llm => read_model_call(draft),
        _ => {}
    }
}

fn read_model_call(draft: &mut Draft<'_, '_>) {
    draft.head.model = draft.text("entity.2.name");
    draft.head.provider = draft.text("entity.1.type").and_then(|it| it.strip_prefix("inference."));
    draft.apply_finish_reason(draft.event_text(USAGE_EVENT, "finish_reason"));
    draft.head.usage = Usage {
        input_tokens: draft.event_count(USAGE_EVENT, "prompt_tokens"),
        output_tokens: draft.event_count(USAGE_EVENT, "completion_tokens"),
        ..Usage::default()
    };
}

fn messages(body: &Body, (name, key): (&str, &str)) -> Option<Value> {
    body.attributes.get(VERSION)?;
    let said = body.events.iter().find(|event| event.name == name)?.attributes.get(key)?;
    Some(said.as_array().map_or_else(|| message(said), |all| all.iter().map(message).collect()))
}

/// A model call's message is JSON with one member, which is named for its role.
fn message(said: &Value) -> Value {
    const ROLES: [&str; 7] = ["system", "user", "human", "assistant", "ai", "model", "tool"];
    let by_role = json::parsed(said);
    match ROLES.into_iter().find(|role| by_role.get(role).is_some()) {
        Some(role) => json!({"role": role, "content": by_role[role]}),
        None => json!({"content": said}),
    }
}
