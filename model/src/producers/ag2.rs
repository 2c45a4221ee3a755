//! AG2, beyond the GenAI conventions.

use super::{Oddities, Producer};
use crate::dialect::Draft;
use crate::{Kind, Role};

pub(super) const PRODUCER: Producer = Producer {
    oddities: Some(Oddities { keys: &["ag2.usage.kind"], name_prefixes: &[], correct }),
    ..Producer::EMPTY
};

/// A `record_usage` span repeats the tokens of each call, and again those of a subagent.
fn correct(draft: &mut Draft<'_, '_>) {
    draft.set_kind(Kind::Other);
    draft.head.role = Some(Role::UsageReport);
}
