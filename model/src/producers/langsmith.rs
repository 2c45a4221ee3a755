//! LangSmith's OpenTelemetry export.

use super::{Producer, TextKeys};
use crate::Kind;
use crate::dialect::Field;

pub(super) const PRODUCER: Producer = Producer {
    keys: &[
        (Field::Kind, &["langsmith.span.kind"]),
        (Field::Session, &["langsmith.metadata.thread_id"]),
    ],
    kinds: &[(Kind::Chain, &["parser"])],
    input: TextKeys { values: &["gen_ai.prompt"], ..TextKeys::EMPTY },
    output: TextKeys { values: &["gen_ai.completion"], ..TextKeys::EMPTY },
    ..Producer::EMPTY
};
