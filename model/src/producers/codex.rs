//! Codex, whose traces are mostly spans of its own internals.

use super::{Oddities, Producer};
use crate::Kind;
use crate::dialect::Draft;

pub(super) const PRODUCER: Producer = Producer {
    oddities: Some(Oddities {
        keys: &["tool_source"],
        name_prefixes: &["session_task.turn", "handle_responses"],
        correct,
    }),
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
