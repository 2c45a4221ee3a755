//! Lists handoffs, newest first.

use std::cmp::Reverse;
use std::ops::Range;

use swarm_model::time::Nanos;
use swarm_stitcher::{Call, Handoff, TurnId};

use crate::{Detail, Reader, Result, load};

/// Selects the handoffs that meet every condition that is given.
#[derive(Clone, Debug)]
pub struct HandoffFilter {
    pub period: Range<Nanos>,
    pub from_bot: Option<String>,
    pub to_bot: Option<String>,
    /// Only those that failed or timed out.
    pub failed: bool,
    pub limit: u32,
}

/// A handoff, with excerpts of its texts.
#[derive(Clone, Debug)]
pub struct ListedHandoff {
    pub tree_id: TurnId,
    pub handoff: Handoff,
    /// When the receiving turn began, if that was really measured.
    pub received: Option<Nanos>,
}

impl HandoffFilter {
    fn passes(&self, call: &Call) -> bool {
        self.period.contains(&call.start_time)
            && self.from_bot.as_ref().is_none_or(|bot| *bot == call.from_bot)
            && (self.to_bot.is_none() || self.to_bot == call.to_bot)
            && (!self.failed || call.has_failed())
    }
}

impl Reader {
    pub fn handoffs(&self, filter: &HandoffFilter) -> Result<Vec<ListedHandoff>> {
        let view = self.view()?;
        let bots = (filter.from_bot.as_deref(), filter.to_bot.as_deref());
        let roots =
            view.trees_handing_off(filter.period.clone(), bots, filter.failed, filter.limit)?;
        let mut listed = Vec::new();
        for tree in load(&view, &roots, Detail::Totals)? {
            let measured = tree.turns.iter().filter(|turn| !turn.time_estimated);
            let starts =
                foldhash::HashMap::from_iter(measured.map(|turn| (turn.turn_id, turn.start_time)));
            let passing = tree.handoffs.into_iter().filter(|handoff| filter.passes(&handoff.call));
            listed.extend(passing.map(|handoff| ListedHandoff {
                tree_id: tree.summary.tree_id,
                received: handoff.to_turn_id.and_then(|turn| starts.get(&turn).copied()),
                handoff,
            }));
        }
        listed.sort_by_key(|listed| Reverse(listed.handoff.call.start_time));
        listed.truncate(filter.limit as usize);
        Ok(listed)
    }
}
