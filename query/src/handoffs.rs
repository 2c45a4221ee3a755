//! Lists handoffs.

use std::cmp::Reverse;
use std::ops::Range;

use itertools::Itertools;
use swarm_model::named_enum;
use swarm_model::time::Nanos;
use swarm_stitcher::{Handoff, Outcome, Passage, TurnId};

use crate::{Detail, Reader, Result, load};

named_enum! {
    /// Which handoffs come first.
    #[derive(Default)]
    HandoffOrder {
        #[default]
        Newest = "newest",
        Oldest = "oldest",
        /// Those that were waited for the longest.
        Duration = "duration",
    }
}

impl HandoffOrder {
    /// The handoff with the greatest comes first.
    fn rank(self, start: Nanos, duration: Option<Nanos>) -> (Option<Nanos>, Nanos) {
        match self {
            Self::Newest => (None, start),
            Self::Oldest => (None, -start),
            Self::Duration => (duration, start),
        }
    }
}

/// Selects the handoffs that meet every condition that is given.
#[derive(Clone, Debug)]
pub struct HandoffFilter {
    pub period: Range<Nanos>,
    pub from_bot: Option<String>,
    pub to_bot: Option<String>,
    /// Only those that failed or timed out.
    pub failed: bool,
    pub order: HandoffOrder,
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
    fn passes(&self, start: Nanos, from_bot: &str, to_bot: Option<&str>, outcome: Outcome) -> bool {
        self.period.contains(&start)
            && self.from_bot.as_ref().is_none_or(|bot| bot == from_bot)
            && (self.to_bot.is_none() || self.to_bot.as_deref() == to_bot)
            && (!self.failed || outcome.is_failure())
    }
}

impl Reader {
    pub fn handoffs(&self, filter: &HandoffFilter) -> Result<Vec<ListedHandoff>> {
        let (view, mut found) = (self.view()?, Vec::new());
        view.each_tree(filter.period.clone(), |tree| {
            for Passage { from_bot, to_bot, outcome, offset, duration, .. } in &tree.passages {
                let start = tree.summary.start_time + offset;
                if filter.passes(start, from_bot, to_bot.as_deref(), *outcome) {
                    found.push((filter.order.rank(start, *duration), tree.summary.tree_id));
                }
            }
        })?;
        let first = found.into_iter().k_largest(filter.limit as usize);
        let roots = Vec::from_iter(first.map(|(_, root)| root).unique());
        let mut listed = Vec::new();
        for tree in load(&view, &roots, Detail::Totals)? {
            let measured = tree.turns.iter().filter(|turn| !turn.time_estimated);
            let starts =
                foldhash::HashMap::from_iter(measured.map(|turn| (turn.turn_id, turn.start_time)));
            let passing = tree.handoffs.into_iter().filter(|Handoff { call, .. }| {
                filter.passes(call.start_time, &call.from_bot, call.to_bot.as_deref(), call.outcome)
            });
            listed.extend(passing.map(|handoff| ListedHandoff {
                tree_id: tree.summary.tree_id,
                received: handoff.to_turn_id.and_then(|turn| starts.get(&turn).copied()),
                handoff,
            }));
        }
        listed.sort_by_key(|ListedHandoff { handoff, .. }| {
            Reverse(filter.order.rank(handoff.call.start_time, handoff.call.duration()))
        });
        listed.truncate(filter.limit as usize);
        Ok(listed)
    }
}
