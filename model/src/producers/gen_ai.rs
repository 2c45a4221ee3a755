//! OpenTelemetry's GenAI conventions, old and new.
//!
//! Microsoft Agent Framework, Semantic Kernel and AutoGen need nothing beyond these.

use super::{Oddities, Producer, TextKeys};
use crate::dialect::{Draft, Field};
use crate::handoff::{KnownTool, Style};
use crate::{Kind, Role, Status};

const TRANSFER_TARGET: &str = "gen_ai.transfer.target.name";

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    keys: &[
        (Field::Kind, &["gen_ai.operation.name"]),
        (Field::Agent, &["gen_ai.agent.name"]),
        (Field::Session, &["gen_ai.conversation.id", "session.id"]),
        (Field::Model, &["gen_ai.response.model", "gen_ai.request.model"]),
        (Field::Provider, &["gen_ai.provider.name", "gen_ai.system"]),
        (Field::ResponseId, &["gen_ai.response.id"]),
        (Field::FinishReason, &[
            "gen_ai.response.finish_reasons", "gen_ai.response.finish_reason",
            "anthropic.message.stop_reason",
        ]),
        (Field::ServiceTier, &[
            "openai.response.service_tier", "gen_ai.openai.response.service_tier",
            "gen_ai.response.service_tier",
        ]),
        (Field::InputTokens, &["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"]),
        (Field::OutputTokens, &["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"]),
        (Field::CacheReadTokens, &[
            "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens",
        ]),
        (Field::CacheWriteTokens, &[
            "gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation.input_tokens",
            "gen_ai.usage.cache_creation_input_tokens", "gen_ai.usage.cache_write_input_tokens",
        ]),
        (Field::HourCacheWriteTokens, &["gen_ai.usage.cache_write.1h.input_tokens"]),
        (Field::ReasoningTokens, &[
            "gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens",
            "gen_ai.usage.details.reasoning_tokens",
        ]),
        (Field::AudioInputTokens, &["gen_ai.usage.audio.input_tokens"]),
        (Field::AudioOutputTokens, &["gen_ai.usage.audio.output_tokens"]),
        (Field::Cost, &["gen_ai.usage.cost"]),
        (Field::ToolName, &["gen_ai.tool.name"]),
        (Field::ToolCallId, &["gen_ai.tool.call.id"]),
        (Field::ErrorType, &["error.type"]),
    ],
    kinds: &[
        (Kind::Llm, &[
            "chat", "text_completion", "generate_content", "chat.completions",
            "chat.streaming_completions", "text.completions",
        ]),
        (Kind::Tool, &["execute_tool"]),
        (Kind::Agent, &["invoke_agent"]),
        (Kind::Chain, &["invoke_workflow"]),
        (Kind::Retriever, &["retrieval"]),
        (Kind::Embedding, &["embeddings"]),
    ],
    input: TextKeys {
        messages: &["gen_ai.input.messages", "gen_ai.prompt"],
        events: &[
            ("gen_ai.system.message", "system"), ("gen_ai.user.message", "user"),
            ("gen_ai.assistant.message", "assistant"), ("gen_ai.tool.message", "tool"),
        ],
        values: &["gen_ai.tool.call.arguments"],
        ..TextKeys::EMPTY
    },
    output: TextKeys {
        messages: &["gen_ai.output.messages", "gen_ai.completion"],
        events: &[("gen_ai.choice", "assistant")],
        values: &["gen_ai.tool.call.result"],
        ..TextKeys::EMPTY
    },
    error_keys: &["error.message"],
    verdict_keys: &["error.type"],
    oddities: Some(Oddities { keys: &[TRANSFER_TARGET], name_prefixes: &["invoke_agent "], correct }),
    read_log,
    handoff_tools: &[KnownTool::new(KnownTool::ANY_TRANSFER, Style::Transfer).to(TRANSFER_TARGET)],
    tool_schemas: &["gen_ai.tool.definitions"],
    own_prefixes: &["call_"],
    ..Producer::EMPTY
};

fn read_log(draft: &mut Draft<'_, '_>) {
    if draft.head.name == "gen_ai.client.inference.operation.details" {
        // The span that it names may be the call's own, or one around several calls.
        draft.record_call(Kind::Llm, None);
        draft.agent = draft.agent.filter(|_| !draft.names_span());
    } else if draft.head.name.starts_with("gen_ai.") && draft.names_span() {
        draft.copy_named_span();
        // The event of a tool's message or of an evaluation has such facts, which are not the span's.
        (draft.head.status, draft.head.tool_name, draft.agent) = (Status::Unset, None, None);
    }
}

fn correct(draft: &mut Draft<'_, '_>) {
    if draft.head.kind == Kind::Tool && draft.text(TRANSFER_TARGET).is_some() {
        draft.head.role = Some(Role::Transfer);
    }
    if draft.head.kind == Kind::Agent {
        draft.agent = draft.agent.or(draft.head.name.strip_prefix("invoke_agent "));
    }
}
