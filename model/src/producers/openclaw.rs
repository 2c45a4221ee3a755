//! OpenClaw's `diagnostics-otel` plugin.

use super::{Oddities, Producer};
use crate::dialect::{Draft, Field};
use crate::handoff::{KnownTool, Style};
use crate::{Kind, Role, Status};

const OUTCOME: &str = "openclaw.outcome";

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    keys: &[
        (Field::Agent, &["openclaw.agent"]),
        (Field::Model, &["openclaw.model"]),
        (Field::Provider, &["openclaw.provider"]),
        (Field::InputTokens, &["openclaw.tokens.input"]),
        (Field::OutputTokens, &["openclaw.tokens.output"]),
        (Field::CacheReadTokens, &["openclaw.tokens.cache_read"]),
        (Field::CacheWriteTokens, &["openclaw.tokens.cache_write"]),
        (Field::ReasoningTokens, &["openclaw.model_call.usage.reasoning_output_tokens"]),
    ],
    error_keys: &["openclaw.deniedReason"],
    verdict_keys: &[OUTCOME],
    oddities: Some(Oddities { keys: &[], name_prefixes: &["openclaw."], correct }),
    handoff_tools: &[
        KnownTool::new("sessions_send", Style::Waits).to("agentId").saying("message").answering("reply"),
        KnownTool::new("sessions_spawn", Style::Subagent).to("agentId").saying("task"),
    ],
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    draft.set_kind(match draft.head.name {
        "openclaw.run" => Kind::Agent,
        "openclaw.model.call" => Kind::Llm,
        "openclaw.tool.execution" => Kind::Tool,
        _ => Kind::Other,
    });
    if draft.head.name == "openclaw.model.usage" {
        draft.head.role = Some(Role::UsageReport);
        // Unlike the GenAI count, its own leaves cached tokens out.
        if draft.count("gen_ai.usage.input_tokens").is_none() {
            draft.head.usage = draft.head.usage.with_cache_added();
        }
    }
    // The span of a tool that a policy refused has no status.
    if draft.text(OUTCOME) == Some("blocked") {
        draft.head.status = Status::Error;
    }
}
