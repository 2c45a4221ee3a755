//! smolagents, as OpenInference traces it.

use super::{Oddities, Producer};
use crate::dialect::Draft;

pub(super) const PRODUCER: Producer = Producer {
    oddities: Some(Oddities { keys: &["smolagents.max_steps"], name_prefixes: &[], correct }),
    ..Producer::EMPTY
};

/// An agent is named only in its span's name.
fn correct(draft: &mut Draft<'_, '_>) {
    draft.agent = draft.agent.or(draft.head.name.strip_suffix(".run"));
}
