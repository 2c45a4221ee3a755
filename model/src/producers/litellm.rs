//! LiteLLM, as a library or as a gateway.

use super::Producer;
use crate::Kind;
use crate::dialect::Field;

pub(super) const PRODUCER: Producer = Producer {
    keys: &[(Field::Cost, &["gen_ai.cost.total_cost"])],
    kinds: &[
        (Kind::Llm, &["acompletion", "responses", "aresponses", "anthropic_messages"]),
        (Kind::Embedding, &["aembedding"]),
    ],
    ..Producer::EMPTY
};
