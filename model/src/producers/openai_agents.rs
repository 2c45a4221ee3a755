//! The OpenAI Agents SDK. LangGraph, AutoGen and Agent Framework name their transfers the same way.

use super::Producer;
use crate::handoff::{KnownTool, Style};

pub(super) const PRODUCER: Producer = Producer {
    handoff_tools: &[
        KnownTool::new("transfer_to_*", Style::Transfer),
        KnownTool::new("transfer_back_to_*", Style::Transfer),
        KnownTool::new("handoff_to_*", Style::Transfer),
        KnownTool::new("handoff to *", Style::Transfer),
    ],
    ..Producer::EMPTY
};
