//! OpenInference's instrumentors. Agno and DSPy need nothing beyond these.

use super::{Producer, TextKeys};
use crate::Kind;
use crate::dialect::Field;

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
    output: TextKeys { flattened: &["llm.output_messages."], values: &["output.value"], ..TextKeys::EMPTY },
    placeholders: &["__REDACTED__"],
    ..Producer::EMPTY
};
