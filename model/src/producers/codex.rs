//! Codex, whose traces are mostly spans of its own internals. Its text is only in its logs.

use super::{Oddities, Producer, TextKeys, json_member};
use crate::dialect::Draft;
use crate::handoff::{KnownTool, Style};
use crate::{Kind, Status, Usage, log};

/// The tool's span has its namespace before its name. Only in a trace is its subagent below it.
const SPAWN_SPAN: &str = "multi_agent_v1spawn_agent";
const USER_PROMPT: &str = "codex.user_prompt";
const TOOL_RESULT: &str = "codex.tool_result";

pub(super) const PRODUCER: Producer = Producer {
    input: TextKeys {
        logged: &[(USER_PROMPT, "prompt"), (TOOL_RESULT, "arguments")],
        ..TextKeys::EMPTY
    },
    output: TextKeys { logged: &[(TOOL_RESULT, "output")], ..TextKeys::EMPTY },
    placeholders: &["[REDACTED]"],
    oddities: Some(Oddities {
        keys: &["tool_source"],
        name_prefixes: &["session_task.turn", "handle_responses"],
        correct,
    }),
    read_log,
    handoff_tools: &[KnownTool::new(SPAWN_SPAN, Style::Subagent)
        .to("agent_type")
        .saying("message")],
    ticket,
    own_prefixes: &["codex."],
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    match draft.head.name {
        // Only the turn names the model. The stitcher passes it down to the calls.
        "session_task.turn" => {
            draft.set_kind(Kind::Agent);
            draft.head.model = draft.text("model");
        }
        // There is one for each event of a stream, and the last has the usage.
        "handle_responses" if draft.head.usage.is_known() => draft.set_kind(Kind::Llm),
        name if draft.text("tool_name") == Some(name) => {
            draft.set_kind(Kind::Tool);
            draft.head.tool_call_id = draft.text("call_id");
            draft.head.session_id = draft.text("conversation.id");
        }
        _ => {}
    }
}

/// Its records name no turn, so each prompt starts one. Those of a stream never name a span.
fn read_log(draft: &mut Draft<'_, '_>) {
    let name = draft.text(log::EVENT_NAME).filter(|name| name.starts_with("codex."));
    let (Some(name), Some(thread)) = (name, draft.text("conversation.id")) else { return };
    (draft.head.name, draft.head.session_id) = (name, Some(thread));
    draft.place_in(thread, thread);

    let duration_ms = draft.number("duration_ms");
    match name {
        USER_PROMPT => draft.record_prompt(),
        TOOL_RESULT => {
            draft.record_call(Kind::Tool, duration_ms);
            (draft.head.tool_name, draft.head.tool_call_id) =
                (draft.text("tool_name"), draft.text("call_id"));
            if draft.flag("success") == Some(false) {
                draft.head.status = Status::Error;
            }
        }
        "codex.sse_event" if draft.count("input_token_count").is_some() => {
            record_model_call(draft, None);
            draft.head.usage = Usage {
                input_tokens: draft.count("input_token_count"),
                output_tokens: draft.count("output_token_count"),
                cache_read_tokens: draft.count("cached_token_count"),
                cache_write_tokens: draft.count("cache_write_token_count"),
                reasoning_tokens: draft.count("reasoning_token_count"),
            };
        }
        "codex.api_request" if has_failed(draft) => {
            record_model_call(draft, duration_ms);
            draft.head.status = Status::Error;
        }
        _ => {}
    }
}

fn record_model_call(draft: &mut Draft<'_, '_>, duration_ms: Option<f64>) {
    draft.record_call(Kind::Llm, duration_ms);
    draft.head.model = draft.text("model");
}

fn has_failed(request: &Draft<'_, '_>) -> bool {
    request.text("error.message").is_some()
        || request.count("http.response.status_code") >= Some(400)
}

/// The call returns as soon as the subagent has started.
fn ticket(tool_name: &str, result: &str) -> Option<String> {
    let agent_id = (tool_name == SPAWN_SPAN).then(|| json_member(result, r#""agent_id""#));
    agent_id.flatten().map(str::to_owned)
}
