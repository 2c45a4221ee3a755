//! CrewAI, as OpenInference traces it. A coworker has no span but those of its calls.

use super::Producer;
use crate::handoff::{KnownTool, Style};

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    handoff_tools: &[
        KnownTool::new("Delegate work to coworker", Style::Subagent).to("coworker").saying("task"),
        KnownTool::new("delegate_work_to_coworker", Style::Subagent).to("coworker").saying("task"),
        KnownTool::new("Ask question to coworker", Style::Subagent).to("coworker").saying("question"),
        KnownTool::new("ask_question_to_coworker", Style::Subagent).to("coworker").saying("question"),
    ],
    message_in: task_in,
    ..Producer::EMPTY
};

fn task_in(prompt: &str) -> Option<&str> {
    let (task, _) = prompt
        .trim_start()
        .strip_prefix("Current Task: ")?
        .split_once("\n\nThis is the expected criteria")?;
    Some(task)
}
