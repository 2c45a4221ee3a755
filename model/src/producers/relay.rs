//! NeMo Relay's `full` projection, and what it adds to the other two.

use super::{Oddities, Producer, TextKeys};
use crate::dialect::{Draft, Field};
use crate::{Kind, Status};

const OUTCOME: &str = "nemo_relay.end.output.outcome";
const CURRENCY: &str = "nemo_relay.llm.cost.currency";

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    keys: &[
        (Field::Kind, &["nemo_relay.scope_type"]),
        (Field::Session, &["openinference.metadata.session_id", "nemo_relay.start.metadata.session_id"]),
        (Field::Model, &["nemo_relay.model_name"]),
        (Field::FinishReason, &["nemo_relay.end.output.finish_reason"]),
        (Field::UsageJson, &["nemo_relay.end.output.usage"]),
        (Field::Cost, &["nemo_relay.llm.cost.total"]),
        (Field::ToolCallId, &[
            "nemo_relay.tool_call_id", "openinference.metadata.tool_call_id",
            "nemo_relay.start.metadata.tool_call_id",
        ]),
    ],
    kinds: &[(Kind::Chain, &["function"]), (Kind::Embedding, &["embedder"])],
    input: TextKeys {
        messages: &["nemo_relay.start.input.content"],
        values: &["nemo_relay.start.input"],
        spread: &["nemo_relay.start.input."],
        ..TextKeys::EMPTY
    },
    output: TextKeys {
        messages: &["nemo_relay.end.output.choices", "nemo_relay.end.output.assistant_message"],
        values: &["nemo_relay.end.output"],
        spread: &["nemo_relay.end.output."],
        ..TextKeys::EMPTY
    },
    oddities: Some(Oddities { keys: &[OUTCOME, CURRENCY], name_prefixes: &[], correct }),
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    let outcome = match draft.text(OUTCOME) {
        Some("failed") => Status::Error,
        Some("success") => Status::Ok,
        _ => Status::Unset,
    };
    draft.head.status = draft.head.status.max(outcome);
    if draft.text(CURRENCY).is_some_and(|currency| !currency.eq_ignore_ascii_case("usd")) {
        draft.head.stated_cost_usd = None;
    }
}
