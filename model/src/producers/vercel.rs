//! The Vercel AI SDK's own attributes. From version 7 it can send the GenAI conventions instead.

use serde_json::{Value, json};

use super::{Producer, TextKeys};
use crate::dialect::Field;
use crate::{Body, Kind};

const TEXT: &str = "ai.response.text";
const OBJECT: &str = "ai.response.object";
const TOOL_CALLS: &str = "ai.response.toolCalls";

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    keys: &[
        (Field::Kind, &["ai.operationId"]),
        (Field::Agent, &["ai.telemetry.functionId"]),
        (Field::Session, &["ai.telemetry.metadata.sessionId"]),
        (Field::Model, &["ai.response.model", "ai.model.id"]),
        (Field::Provider, &["ai.model.provider"]),
        (Field::ResponseId, &["ai.response.id"]),
        (Field::FinishReason, &["ai.response.finishReason"]),
        (Field::InputTokens, &["ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"]),
        (Field::OutputTokens, &["ai.usage.outputTokens", "ai.usage.completionTokens"]),
        (Field::CacheReadTokens, &["ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"]),
        (Field::CacheWriteTokens, &["ai.usage.inputTokenDetails.cacheWriteTokens"]),
        (Field::ReasoningTokens, &["ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens"]),
        (Field::ToolName, &["ai.toolCall.name"]),
        (Field::ToolCallId, &["ai.toolCall.id"]),
    ],
    kinds: &[
        (Kind::Llm, &[
            "ai.generateText.doGenerate", "ai.streamText.doStream",
            "ai.generateObject.doGenerate", "ai.streamObject.doStream",
        ]),
        (Kind::Tool, &["ai.toolCall"]),
        (Kind::Chain, &["ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject"]),
        (Kind::Embedding, &["ai.embed.doEmbed", "ai.embedMany.doEmbed"]),
    ],
    input: TextKeys {
        messages: &["ai.prompt.messages", "ai.prompt"],
        values: &["ai.toolCall.args", "ai.prompt"],
        ..TextKeys::EMPTY
    },
    output: TextKeys {
        assemble: reply,
        values: &["ai.toolCall.result", TEXT, OBJECT, TOOL_CALLS],
        ..TextKeys::EMPTY
    },
    ..Producer::EMPTY
};

/// A reply's reasoning, text and tool calls are an attribute each.
fn reply(body: &Body) -> Option<Value> {
    let get = |key| body.attributes.get(key);
    let (text, calls) = (get(TEXT).or(get(OBJECT)), get(TOOL_CALLS));
    text.or(calls)?;
    Some(json!({"reasoning": get("ai.response.reasoning"), "content": text, "tool_calls": calls}))
}
