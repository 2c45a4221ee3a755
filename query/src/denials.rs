//! Places each denial beside what its bot was doing.

use std::ops::Range;

use itertools::Itertools;
use swarm_index::{StoredTurn, View, spans};
use swarm_model::time::{HOUR, Nanos};
use swarm_stitcher::Denial;

use crate::Result;

/// A turn that began longer than this before a denial is not taken for its cause.
const LONGEST_TURN: Nanos = 6 * HOUR;

/// The denials of a period, oldest first: every bot's, or those of some.
pub(crate) fn between(
    view: &View,
    period: Range<Nanos>,
    bots: Option<&[String]>,
) -> Result<Vec<Denial>> {
    let mut denials = view.denials_between(period)?;
    denials.retain(|denial| bots.is_none_or(|bots| bots.contains(&denial.bot)));
    place(view, denials.iter_mut())?;
    Ok(denials)
}

/// Every bot's, of which only the tree is wanted. Spans are read only where a bot was in several.
pub(crate) fn with_trees(view: &View, period: Range<Nanos>) -> Result<Vec<Denial>> {
    let (mut denials, mut unclear) = (view.denials_between(period)?, Vec::new());
    for denial in &mut denials {
        match turns_running(view, denial)?.iter().map(|turn| turn.tree_id).dedup().at_most_one() {
            Ok(tree_id) => denial.tree_id = tree_id,
            Err(_) => unclear.push(denial),
        };
    }
    place(view, unclear.into_iter())?;
    Ok(denials)
}

/// The turns that may have made the request, the likeliest first.
fn turns_running(view: &View, denial: &Denial) -> Result<Vec<StoredTurn>> {
    Ok(match denial.turn_id {
        Some(id) => Vec::from_iter(view.turn(id)?.filter(|it| it.facts.turn.bot == denial.bot)),
        None => view.turns_running(&denial.bot, denial.time, denial.time - LONGEST_TURN)?,
    })
}

fn place<'d>(view: &View, denials: impl Iterator<Item = &'d mut Denial>) -> Result<()> {
    // Denials come in bursts, during the same turns, whose spans are then read once.
    let (mut read, mut spans) = (Vec::new(), Vec::new());
    for denial in denials {
        let turns = turns_running(view, denial)?;
        let ids = Vec::from_iter(turns.iter().map(StoredTurn::id));
        if ids != read {
            read = ids;
            spans = spans::turn_spans(
                view.snapshot(),
                turns.iter().map(StoredTurn::members).collect(),
            )?;
        }
        let heads = turns.iter().zip(&spans);
        let heads =
            heads.flat_map(|(turn, spans)| spans.iter().map(move |span| (turn, &span.head)));
        let tool =
            heads.filter(|(_, head)| denial.is_during(head)).max_by_key(|(_, head)| head.start());
        let turn = tool.map(|(turn, _)| turn).or(turns.first());
        denial.tool_span_id = tool.map(|(_, head)| head.span_id);
        (denial.tree_id, denial.turn_id) = turn.map(|stored| (stored.tree_id, stored.id())).unzip();
    }
    Ok(())
}
