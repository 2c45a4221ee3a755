//! LangSmith's OpenTelemetry export.

use serde_json::Value;

use super::{Oddities, Producer, TextKeys, json_member};
use crate::dialect::{Draft, Field};
use crate::{Attributes, Kind, Usage, json};

const KIND: &str = "langsmith.span.kind";
const USAGE: &str = "langsmith.metadata.usage_metadata";
const OUTPUT: &str = "gen_ai.completion";

pub(super) const PRODUCER: Producer = Producer {
    keys: &[(Field::Kind, &[KIND]), (Field::Session, &["langsmith.metadata.thread_id"])],
    kinds: &[(Kind::Chain, &["parser"])],
    input: TextKeys { values: &["gen_ai.prompt"], ..TextKeys::EMPTY },
    output: TextKeys { values: &[OUTPUT], unwrap: result, ..TextKeys::EMPTY },
    oddities: Some(Oddities { keys: &[USAGE], name_prefixes: &[], correct }),
    ..Producer::EMPTY
};

/// The GenAI attributes have neither the cached and reasoning tokens nor LangChain's finish reason.
fn correct(draft: &mut Draft<'_, '_>) {
    if draft.head.kind != Kind::Llm {
        return;
    }
    if let Some(usage) = draft.text(USAGE).and_then(json::container) {
        draft.head.usage = draft.head.usage.or(Usage::of_reply(&usage));
    }
    let reason = draft.text(OUTPUT).and_then(|reply| json_member(reply, r#""finish_reason""#));
    draft.apply_finish_reason(reason);
}

/// A result that is no dictionary is sent as the only member of one.
fn result(attributes: &Attributes, sent: &str) -> Option<Value> {
    attributes.get(KIND)?;
    let mut wrapper = json::container(sent)?;
    wrapper.as_object_mut().filter(|members| members.len() == 1)?.remove("output")
}
