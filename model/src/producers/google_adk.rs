//! Google's Agent Development Kit, beyond the GenAI conventions.

use super::{Oddities, Producer, TextKeys};
use crate::dialect::{Draft, Field};
use crate::handoff::{KnownTool, Style};
use crate::messages::{Message, Part};
use crate::{Kind, Role};

const EVENT_ID: &str = "gcp.vertex.agent.event_id";
/// Prefixes of the Gemini and Claude models, which it calls without LiteLLM.
const NATIVE_MODELS: [&str; 7] =
    ["gemini-", "gemma-", "claude", "projects/", "publishers/", "models/", "apigee/"];

pub(super) const PRODUCER: Producer = Producer {
    keys: &[(Field::Session, &["gcp.vertex.agent.session_id"])],
    input: TextKeys {
        messages: &["gcp.vertex.agent.llm_request"],
        values: &["gcp.vertex.agent.tool_call_args"],
        ..TextKeys::EMPTY
    },
    output: TextKeys {
        messages: &["gcp.vertex.agent.llm_response"],
        values: &["gcp.vertex.agent.tool_response"],
        ..TextKeys::EMPTY
    },
    handoff_tools: &[KnownTool::new("transfer_to_agent", Style::Transfer).to("agent_name")],
    oddities: Some(Oddities { keys: &[EVENT_ID], name_prefixes: &[], correct }),
    is_quotation,
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    // It sums up the results of parallel tools, and is no call itself.
    if draft.head.tool_name == Some("(merged tools)") {
        draft.cast_as(Role::Bookkeeping, Kind::Other);
    }
    // It adds reasoning to the output tokens as Gemini needs, even where they already include it.
    let is_native = |model: &str| NATIVE_MODELS.iter().any(|start| model.starts_with(start));
    if !draft.text("gen_ai.request.model").is_none_or(is_native)
        && let Some(reasoning) = draft.count("gen_ai.usage.reasoning.output_tokens")
        && let Some(output) = &mut draft.head.usage.output_tokens
        && *output >= 2 * reasoning
    {
        *output -= reasoning;
    }
}

/// Such a message is a preface, and then a part for each step: `[writer] said: …`.
fn is_quotation(message: &Message) -> bool {
    let starts_with =
        |part: &Part, start| matches!(part, Part::Text { content } if content.starts_with(start));
    let [preface, steps @ ..] = &message.parts[..] else { return false };
    starts_with(preface, "For context:")
        && !steps.is_empty()
        && steps.iter().all(|step| starts_with(step, "["))
}
