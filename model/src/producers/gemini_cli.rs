//! Gemini CLI, which has its own names for the GenAI operations.

use serde_json::Value;

use super::{Producer, TextKeys};
use crate::dialect::Field;
use crate::handoff::{KnownTool, Style};
use crate::{Attributes, Kind, json};

const TOOL_CALL: &str = "tool_call";
/// Where a finished tool call has what the model is told: an `output` or an `error`.
const RESULT: &str = "response.responseParts.functionResponse.response";

pub(super) const PRODUCER: Producer = Producer {
    keys: &[(Field::ToolCallId, &["gen_ai.tool.call_id"])],
    kinds: &[
        (Kind::Llm, &["llm_call"]),
        (Kind::Tool, &[TOOL_CALL]),
        (Kind::Agent, &["agent_call"]),
        (Kind::Chain, &["user_prompt", "system_prompt", "schedule_tool_calls"]),
    ],
    input: TextKeys {
        unwrap: |attributes, sent| member(attributes, sent, "args"),
        ..TextKeys::EMPTY
    },
    output: TextKeys {
        unwrap: |attributes, sent| member(attributes, sent, RESULT),
        ..TextKeys::EMPTY
    },
    handoff_tools: &[KnownTool::new("invoke_agent", Style::Subagent)
        .to("agent_name")
        .saying("prompt")],
    own_prefixes: &["gemini_cli.", "gemini-1.", "gemini-2.", "gemini-3"],
    ..Producer::EMPTY
};

/// A tool's span has the scheduler's whole record of the request, and of the finished call.
fn member(attributes: &Attributes, sent: &str, path: &str) -> Option<Value> {
    attributes.get("gen_ai.operation.name").filter(|name| *name == TOOL_CALL)?;
    json::select(&json::container(sent)?, path).first().copied().cloned()
}
