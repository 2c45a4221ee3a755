//! OpenLLMetry, from Traceloop.

use super::{Oddities, Producer, TextKeys};
use crate::Kind;
use crate::dialect::{Draft, Field};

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
    input: TextKeys { flattened: &["gen_ai.prompt."], values: &["traceloop.entity.input"], ..TextKeys::EMPTY },
    output: TextKeys { flattened: &["gen_ai.completion."], values: &["traceloop.entity.output"], ..TextKeys::EMPTY },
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
