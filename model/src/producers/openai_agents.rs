//! The OpenAI Agents SDK. LangGraph, AutoGen and Agent Framework name their transfers the same way.

use super::{Oddities, Producer, last_json_value};
use crate::dialect::Draft;
use crate::handoff::{KnownTool, Style};
use crate::{Kind, Usage};

pub(super) const PRODUCER: Producer = Producer {
    oddities: Some(Oddities { keys: &[], name_prefixes: &["generation"], correct }),
    handoff_tools: &[
        KnownTool::new("transfer_to_*", Style::Transfer),
        KnownTool::new("transfer_back_to_*", Style::Transfer),
        KnownTool::new("handoff_to_*", Style::Transfer),
        KnownTool::new("handoff to *", Style::Transfer),
    ],
    ..Producer::EMPTY
};

/// A streamed call has its cached and reasoning tokens only inside its reply.
fn correct(draft: &mut Draft<'_, '_>) {
    let reply = draft.text("output.value").filter(|_| draft.head.kind == Kind::Llm);
    let stated = reply.and_then(|reply| last_json_value(reply, r#""usage""#));
    let stated = stated.as_ref().map(Usage::of_reply).unwrap_or_default();
    let usage = &mut draft.head.usage;
    if stated.input_tokens == usage.input_tokens {
        usage.cache_read_tokens = usage.cache_read_tokens.or(stated.cache_read_tokens);
        usage.reasoning_tokens = usage.reasoning_tokens.or(stated.reasoning_tokens);
    }
}
