//! Places each denial beside what its bot was doing.

use std::ops::Range;

use swarm_index::{StoredTurn, View};
use swarm_model::time::{HOUR, Nanos};
use swarm_stitcher::Denial;

use crate::{Detail, Result, load};

/// A turn that began longer than this before a denial is not taken for its cause.
const LONGEST_TURN: Nanos = 6 * HOUR;

/// The denials of a period, oldest first: every bot's, or those of some.
pub(crate) fn between(
    view: &View,
    period: Range<Nanos>,
    bots: Option<&[String]>,
) -> Result<Vec<Denial>> {
    let mut stored = view.denials_between(period)?;
    stored.retain(|denial| bots.is_none_or(|bots| bots.contains(&denial.turn.bot)));
    let spans = load::members(view.snapshot(), &stored, Detail::Whole)?;
    let mut denials =
        Vec::from_iter(spans.iter().filter_map(|spans| Some(Denial::new(&spans.first()?.span))));
    // Denials come in bursts, during the same turns.
    let mut running = (Vec::<StoredTurn>::new(), Vec::new());
    for denial in &mut denials {
        let turns = view.turns_running(&denial.bot, denial.time, denial.time - LONGEST_TURN)?;
        if !turns.iter().map(|turn| turn.revision).eq(running.0.iter().map(|turn| turn.revision)) {
            running = (turns.clone(), load::members(view.snapshot(), &turns, Detail::Heads)?);
        }
        let spans = turns
            .iter()
            .zip(&running.1)
            .flat_map(|(turn, spans)| spans.iter().map(move |member| (turn, &member.span.head)));
        let tool =
            spans.filter(|(_, head)| denial.is_during(head)).max_by_key(|(_, head)| head.start());
        let turn = tool.map(|(turn, _)| turn).or(turns.first());
        denial.tool_span_id = tool.map(|(_, head)| head.span_id);
        (denial.tree_id, denial.turn_id) =
            turn.map(|stored| (stored.tree_id, stored.turn.turn_id)).unzip();
    }
    Ok(denials)
}
