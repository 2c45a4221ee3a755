//! Langfuse's SDK.

use super::{Oddities, Producer, TextKeys};
use crate::dialect::{Draft, Field};
use crate::{Kind, Status};

const LEVEL: &str = "langfuse.observation.level";
const COSTS: &str = "langfuse.observation.cost_details";

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    keys: &[
        (Field::Kind, &["langfuse.observation.type"]),
        (Field::Session, &["langfuse.session.id"]),
        (Field::Model, &["langfuse.observation.model.name"]),
        (Field::FinishReason, &["langfuse.observation.metadata.finish_reason"]),
        (Field::UsageJson, &["langfuse.observation.usage_details"]),
    ],
    kinds: &[(Kind::Llm, &["generation"])],
    input: TextKeys { values: &["langfuse.observation.input", "langfuse.trace.input"], ..TextKeys::EMPTY },
    output: TextKeys { values: &["langfuse.observation.output", "langfuse.trace.output"], ..TextKeys::EMPTY },
    error_keys: &["langfuse.observation.status_message"],
    oddities: Some(Oddities { keys: &["langfuse.observation.type", LEVEL, COSTS], name_prefixes: &[], correct }),
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    if draft.head.kind == Kind::Agent {
        draft.agent = draft.agent.or(Some(draft.head.name));
    }
    if draft.text(LEVEL) == Some("ERROR") {
        draft.head.status = Status::Error;
    }
    draft.head.stated_cost_usd = draft.head.stated_cost_usd.or(draft.text(COSTS).and_then(total));
}

/// The costs come by kind of token, with or without their total.
fn total(costs: &str) -> Option<f64> {
    let costs: foldhash::HashMap<&str, f64> = serde_json::from_str(costs).ok()?;
    Some(costs.get("total").copied().unwrap_or_else(|| costs.values().sum()))
}
