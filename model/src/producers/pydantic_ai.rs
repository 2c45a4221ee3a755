//! Pydantic AI, beyond the GenAI conventions.

use super::{Producer, TextKeys};
use crate::dialect::Field;

#[rustfmt::skip]
pub(super) const PRODUCER: Producer = Producer {
    keys: &[
        (Field::InputTokens, &["gen_ai.aggregated_usage.input_tokens"]),
        (Field::OutputTokens, &["gen_ai.aggregated_usage.output_tokens"]),
        (Field::CacheReadTokens, &["gen_ai.usage.details.cache_read_tokens"]),
        (Field::CacheWriteTokens, &["gen_ai.usage.details.cache_write_tokens"]),
        (Field::Cost, &["operation.cost"]),
    ],
    input: TextKeys { values: &["tool_arguments"], ..TextKeys::EMPTY },
    output: TextKeys { values: &["tool_response", "final_result"], ..TextKeys::EMPTY },
    unnamed_agents: &["agent"],
    tool_schemas: &["model_request_parameters"],
    ..Producer::EMPTY
};
