//! OpenLLMetry, from Traceloop.

use serde_json::Value;

use super::{Oddities, Producer, TextKeys};
use crate::dialect::{Draft, Field};
use crate::{Attributes, Kind, json};

const ENTITY: &str = "traceloop.entity.name";

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    keys: &[
        (Field::Kind, &["traceloop.span.kind", "llm.request.type"]),
        (Field::Session, &[
            "traceloop.association.properties.session_id", "traceloop.association.properties.thread_id",
        ]),
        (Field::FinishReason, &["gen_ai.completion.0.finish_reason"]),
    ],
    kinds: &[(Kind::Llm, &["completion"]), (Kind::Chain, &["workflow", "task"])],
    input: TextKeys {
        flattened: &["gen_ai.prompt."],
        values: &["traceloop.entity.input"],
        unwrap: |attributes, sent| of_callback(attributes, sent, &["inputs", "input_str"]),
        ..TextKeys::EMPTY
    },
    output: TextKeys {
        flattened: &["gen_ai.completion."],
        values: &["traceloop.entity.output"],
        unwrap: |attributes, sent| of_callback(attributes, sent, &["output"]),
        ..TextKeys::EMPTY
    },
    oddities: Some(Oddities { keys: &[ENTITY], name_prefixes: &[], correct }),
    ..Producer::EMPTY
};

/// One attribute names an agent or a tool, whichever the span is.
fn correct(draft: &mut Draft<'_, '_>) {
    match draft.head.kind {
        Kind::Agent => draft.agent = draft.agent.or(draft.text(ENTITY)),
        Kind::Tool => draft.head.tool_name = draft.head.tool_name.or(draft.text(ENTITY)),
        _ => {}
    }
}

/// For a LangChain tool, all the parameters of a callback are sent. This gives the first of `names`.
fn of_callback(attributes: &Attributes, sent: &str, names: &[&str]) -> Option<Value> {
    attributes.get(ENTITY)?;
    let parameters = json::container(sent).filter(|it| it["kwargs"].is_object())?;
    names.iter().map(|name| &parameters[name]).find(|value| !value.is_null()).cloned()
}
