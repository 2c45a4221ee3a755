//! Gemini CLI, which has its own names for the GenAI operations.

use super::Producer;
use crate::Kind;
use crate::dialect::Field;
use crate::handoff::{KnownTool, Style};

pub(super) const PRODUCER: Producer = Producer {
    keys: &[(Field::ToolCallId, &["gen_ai.tool.call_id"])],
    kinds: &[
        (Kind::Llm, &["llm_call"]),
        (Kind::Tool, &["tool_call"]),
        (Kind::Agent, &["agent_call"]),
        (Kind::Chain, &["user_prompt", "system_prompt", "schedule_tool_calls"]),
    ],
    handoff_tools: &[KnownTool::new("invoke_agent", Style::Subagent)
        .to("agent_name")
        .saying("prompt")],
    ..Producer::EMPTY
};
