//! OpenInference's instrumentors.

use serde_json::Value;

use super::{Producer, TextKeys};
use crate::dialect::Field;
use crate::{Body, Kind};

const OUTPUT: &str = "output.value";

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    keys: &[
        (Field::Kind, &["openinference.span.kind"]),
        (Field::Agent, &["agent.name", "graph.node.name", "graph.node.id"]),
        (Field::Model, &["llm.model_name", "embedding.model_name"]),
        (Field::Provider, &["llm.provider", "llm.system"]),
        (Field::FinishReason, &["llm.finish_reason"]),
        (Field::InputTokens, &["llm.token_count.prompt"]),
        (Field::OutputTokens, &["llm.token_count.completion"]),
        (Field::CacheReadTokens, &["llm.token_count.prompt_details.cache_read"]),
        (Field::CacheWriteTokens, &["llm.token_count.prompt_details.cache_write"]),
        (Field::ReasoningTokens, &["llm.token_count.completion_details.reasoning"]),
        (Field::AudioInputTokens, &["llm.token_count.prompt_details.audio"]),
        (Field::AudioOutputTokens, &["llm.token_count.completion_details.audio"]),
        (Field::Cost, &["llm.cost.total"]),
        (Field::ToolName, &["tool.name"]),
        (Field::ToolCallId, &["tool_call.id", "tool.id"]),
    ],
    kinds: &[
        (Kind::Llm, &["llm"]),
        (Kind::Tool, &["tool"]),
        (Kind::Agent, &["agent"]),
        (Kind::Chain, &["chain", "prompt"]),
        (Kind::Retriever, &["retriever"]),
        (Kind::Embedding, &["embedding"]),
    ],
    input: TextKeys { flattened: &["llm.input_messages."], values: &["input.value"], ..TextKeys::EMPTY },
    output: TextKeys {
        assemble: reply_with_reasoning,
        flattened: &["llm.output_messages."],
        values: &[OUTPUT],
        ..TextKeys::EMPTY
    },
    placeholders: &["__REDACTED__"],
    tool_schemas: &["llm.tools.", "llm.invocation_parameters", "tool.parameters"],
    ..Producer::EMPTY
};

/// The flattened messages of a chat completion lack its reasoning, which the raw reply has.
fn reply_with_reasoning(body: &Body) -> Option<Value> {
    let reply = body.attributes.get(OUTPUT)?.as_str()?;
    let has_reasoning =
        [r#""reasoning_content""#, r#""reasoning""#].iter().any(|it| reply.contains(it));
    let mut reply: Value = has_reasoning.then(|| serde_json::from_str(reply).ok())??;
    reply.get_mut("choices").map(Value::take)
}
