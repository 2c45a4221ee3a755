//! Claude Code and the Claude Agent SDK.

use super::{Oddities, Producer, TextKeys, between};
use crate::dialect::{Draft, Field};
use crate::handoff::{KnownTool, Opening, Style};
use crate::{Kind, Purpose, Status, Usage, log};

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    keys: &[(Field::FinishReason, &["stop_reason"])],
    input: TextKeys {
        values: &["user_prompt", "full_command"],
        logged: &[("user_prompt", "prompt"), ("tool_result", "tool_input")],
        ..TextKeys::EMPTY
    },
    output: TextKeys {
        tool_events: &[("tool.output", "output"), ("tool.output", "content")],
        logged: &[("assistant_response", "response")],
        ..TextKeys::EMPTY
    },
    placeholders: &["<REDACTED>"],
    oddities: Some(Oddities { keys: &[], name_prefixes: &["claude_code."], correct }),
    read_log,
    handoff_tools: &[
        KnownTool::new("Agent", Style::Subagent).to("subagent_type").saying("prompt"),
        KnownTool::new("Task", Style::Subagent).to("subagent_type").saying("prompt"),
        KnownTool::new("SendMessage", Style::Subagent).to("to").saying("message"),
    ],
    opening,
    own_prefixes: &["claude_code.", "claude-code", "claude-opus-", "claude-sonnet-", "claude-haiku-", "claude-3-", "toolu_"],
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    if draft.flag("success") == Some(false) {
        draft.head.status = Status::Error;
    }
    match draft.head.name {
        "claude_code.interaction" => draft.set_kind(Kind::Agent),
        "claude_code.tool" => read_tool_call(draft),
        "claude_code.llm_request" => read_model_call(draft),
        _ => draft.set_kind(Kind::Other),
    }
}

/// While it traces, a record names the span around the call that it tells of, not the call's own.
fn read_log(draft: &mut Draft<'_, '_>) {
    let Some(name) = draft.text(log::BODY).filter(|it| it.starts_with("claude_code.")) else {
        return;
    };
    draft.head.name = name;
    let subagent = draft.text("agent_id");
    // Its spans, too, give a subagent's id as their conversation.
    draft.head.session_id = subagent.or(draft.head.session_id);
    if let Some(request) = draft.first_text(&["prompt.id", "session.id"]) {
        draft.place_in(request, subagent.unwrap_or(request));
    }

    let duration_ms = draft.number("duration_ms");
    match name {
        "claude_code.user_prompt" => draft.record_prompt(),
        "claude_code.api_request" | "claude_code.api_error" => {
            draft.record_call(Kind::Llm, duration_ms);
            read_model_call(draft);
            draft.head.purpose = purpose(draft.text("query_source"));
            // Unless told to log details, it calls every subagent that the user defined "custom".
            draft.agent = draft.text("agent.name").filter(|name| *name != "custom").or(subagent);
        }
        "claude_code.assistant_response" => draft.record_call(Kind::Llm, None),
        "claude_code.tool_result" => {
            draft.record_call(Kind::Tool, duration_ms);
            read_tool_call(draft);
        }
        _ => {}
    }
    if name == "claude_code.api_error" || draft.flag("success") == Some(false) {
        draft.head.status = Status::Error;
    }
}

fn purpose(query_source: Option<&str>) -> Purpose {
    match query_source.unwrap_or_default() {
        "generate_session_title" | "rename_generate_name" => Purpose::Title,
        "compact" => Purpose::Compression,
        "extract_memories" => Purpose::Review,
        "prompt_suggestion"
        | "away_summary"
        | "agent_summary"
        | "tool_use_summary_generation"
        | "web_fetch_apply"
        | "web_search_tool" => Purpose::Auxiliary,
        _ => Purpose::Conversation,
    }
}

fn read_tool_call(draft: &mut Draft<'_, '_>) {
    draft.set_kind(Kind::Tool);
    draft.head.tool_name = draft.head.tool_name.or(draft.text("tool_name"));
    draft.head.tool_call_id = draft.head.tool_call_id.or(draft.text("tool_use_id"));
}

fn read_model_call(draft: &mut Draft<'_, '_>) {
    draft.set_kind(Kind::Llm);
    draft.head.model = draft.head.model.or(draft.text("model"));
    draft.head.stated_cost_usd = draft.head.stated_cost_usd.or(draft.number("cost_usd"));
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
