//! ATIF, versions 1.0 to 1.8.
//!
//! A trajectory has no span ids and hardly any times. Both are made up from its content alone, so
//! they are the same whenever, and along with whatever, it is read.

mod content;
mod delegation;
mod describe;
mod family;
mod layout;
mod pairing;
mod relay;
mod step;
mod timeline;
mod totals;
mod trajectory;

use serde_json::Value;

use self::family::Names;
pub(crate) use self::family::{Family, Relations};
use self::layout::{Layout, Placement};
use self::trajectory::Trajectory;
use crate::DecodeError;
use crate::notes::Notes;
use crate::spans::SpansByBot;

/// Each of these costs a kilobyte of memory, however few bytes describe it.
pub(crate) const MAX_SIZE: usize = 250_000;
const HOUR_NANOS: u64 = 3_600_000_000_000;

pub(crate) fn decode(
    text: &str,
    notes: &mut Notes,
) -> Result<(SpansByBot, Relations), DecodeError> {
    let mut document: Value = serde_json::from_str(text)?;
    if !document["steps"].is_array() {
        return Err(DecodeError::NoSteps);
    }
    if trajectory::size(&document) > MAX_SIZE {
        return Err(DecodeError::TooManySteps);
    }
    trajectory::check_header(&document, notes);
    if let Some(spans) = relay::replay_events(&mut document, notes) {
        return Ok((spans, Relations::default()));
    }

    let from_relay = relay::is_author(&document);
    let root_scope = relay::root_scope(&document).filter(|_| from_relay);
    let id = root_scope.unwrap_or_else(|| trajectory::identity(&document));
    let names = Names::read(&document);
    // An undated run is put at the start of 1970, where nobody will take it for a real date, and
    // its continuations after it.
    let undated_start = HOUR_NANOS * (1 + u64::from(names.segment.min(1000)));

    let trajectory = Trajectory::read(document, None, notes);
    let bot = trajectory.agent.clone();
    let mut layout = Layout::new(id, from_relay);
    let turns = layout.add(trajectory, &Placement { id, parent: None, undated_start });
    if turns.is_empty() {
        notes.add("the trajectory has no steps, apart from any copied ones");
    }
    let subagents = layout.external.into_iter().map(|(reference, caller)| (reference, caller.id));
    Ok((layout.spans, Relations { names, bot, turns, subagents: subagents.collect() }))
}
