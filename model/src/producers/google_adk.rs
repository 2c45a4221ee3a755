//! Google's Agent Development Kit, beyond the GenAI conventions.

use super::{Producer, TextKeys};
use crate::dialect::Field;
use crate::handoff::{KnownTool, Style};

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
    ..Producer::EMPTY
};
