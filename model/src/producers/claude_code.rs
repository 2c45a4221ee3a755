//! Claude Code and the Claude Agent SDK.

use super::{Oddities, Producer, TextKeys, between};
use crate::dialect::Draft;
use crate::handoff::{KnownTool, Opening, Style};
use crate::{Kind, Status, Usage};

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    input: TextKeys { values: &["user_prompt", "full_command"], ..TextKeys::EMPTY },
    output: TextKeys { tool_events: &[("tool.output", "output"), ("tool.output", "content")], ..TextKeys::EMPTY },
    placeholders: &["<REDACTED>"],
    oddities: Some(Oddities { keys: &[], name_prefixes: &["claude_code."], correct }),
    handoff_tools: &[
        KnownTool::new("Agent", Style::Subagent).to("subagent_type").saying("prompt"),
        KnownTool::new("Task", Style::Subagent).to("subagent_type").saying("prompt"),
        KnownTool::new("SendMessage", Style::Subagent).to("to").saying("message"),
    ],
    opening,
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    if draft.flag("success") == Some(false) {
        draft.head.status = Status::Error;
    }
    match draft.head.name {
        "claude_code.interaction" => draft.set_kind(Kind::Agent),
        "claude_code.tool" => {
            draft.set_kind(Kind::Tool);
            draft.head.tool_name = draft.head.tool_name.or(draft.text("tool_name"));
            draft.head.tool_call_id = draft.head.tool_call_id.or(draft.text("tool_use_id"));
        }
        "claude_code.llm_request" => read_model_call(draft),
        _ => draft.set_kind(Kind::Other),
    }
}

fn read_model_call(draft: &mut Draft<'_, '_>) {
    draft.set_kind(Kind::Llm);
    draft.head.model = draft.head.model.or(draft.text("model"));
    draft.head.stated_cost_usd = draft.head.stated_cost_usd.or(draft.number("cost_usd"));
    draft.head.is_cut |= draft.text("stop_reason") == Some("max_tokens");
    if !draft.head.usage.is_known() {
        let usage = Usage {
            input_tokens: draft.count("input_tokens"),
            output_tokens: draft.count("output_tokens"),
            cache_read_tokens: draft.count("cache_read_tokens"),
            cache_write_tokens: draft.count("cache_creation_tokens"),
            reasoning_tokens: None,
        };
        draft.head.usage = usage.with_cache_added();
    }
}

fn opening(message: &str) -> Option<Opening> {
    let notice = message.strip_prefix("<task-notification>")?;
    Some(Opening::Result(between(notice, "<tool-use-id>", "<")?.to_owned()))
}
