//! Strands Agents, beyond the GenAI conventions.

use super::{Oddities, Producer, TextKeys};
use crate::Status;
use crate::dialect::Draft;
use crate::handoff::{KnownTool, Style};

const TOOL_STATUS: &str = "gen_ai.tool.status";
const CANCELLATION: &str = "strands.cancellation.type";

pub(super) const PRODUCER: Producer = Producer {
    input: TextKeys { tool_events: &[("gen_ai.tool.message", "content")], ..TextKeys::EMPTY },
    output: TextKeys { tool_events: &[("gen_ai.choice", "message")], ..TextKeys::EMPTY },
    error_keys: &[CANCELLATION],
    oddities: Some(Oddities { keys: &[TOOL_STATUS, CANCELLATION], name_prefixes: &[], correct }),
    handoff_tools: &[KnownTool::new("handoff_to_agent", Style::Transfer)
        .to("agent_name")
        .saying("message")],
    unnamed_agents: &["Strands Agents"],
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    if draft.text(TOOL_STATUS) == Some("error") || draft.text(CANCELLATION).is_some() {
        draft.head.status = Status::Error;
    }
}
