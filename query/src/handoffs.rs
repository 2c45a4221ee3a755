//! Lists handoffs.

use std::cmp::Reverse;
use std::ops::Range;

use itertools::Itertools;
use swarm_index::View;
use swarm_model::named_enum;
use swarm_model::time::Nanos;
use swarm_stitcher::{Handoff, Outcome, TreeFacts, TurnId};

use crate::{Detail, Reader, Result, load};

/// How many shelves of trees are read before asking whether they hold enough handoffs.
const SHELVES_AT_ONCE: usize = 2;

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

    /// The handoffs that pass, of the trees that began in a period.
    fn among(&self, view: &View, starts: Range<Nanos>) -> Result<Vec<Candidate>> {
        let of_tree = |TreeFacts { summary, passages, .. }: &TreeFacts| {
            let passing = passages.iter().filter_map(|it| {
                let start = summary.start_time + it.offset;
                let candidate = Candidate { start, duration: it.duration, root: summary.tree_id };
                self.passes(start, &it.from_bot, it.to_bot.as_deref(), it.outcome)
                    .then_some(candidate)
            });
            Some(Vec::from_iter(passing))
        };
        Ok(view.trees(starts, of_tree).flatten_ok().try_collect()?)
    }

    /// Handoffs that pass, with the first [`limit`](Self::limit) among them. In an order by time, it
    /// reads only as far as those reach.
    fn candidates(&self, view: &View) -> Result<Vec<Candidate>> {
        let starts = view.starts_of_trees_active(self.period.clone())?;
        let mut pages = view.pages_of_trees(starts.clone(), SHELVES_AT_ONCE)?;
        match self.order {
            HandoffOrder::Newest => {}
            HandoffOrder::Oldest => pages.reverse(),
            HandoffOrder::Duration => return self.among(view, starts),
        }
        let mut found = Vec::new();
        for page in pages {
            found.extend(self.among(view, page)?);
            if found.len() >= self.limit as usize {
                // A long tree that is not yet read may have a handoff that comes before these.
                let times = found.iter().map(|it| it.start);
                let (first, last) = times.minmax().into_option().unwrap_or_default();
                let reach = match self.order {
                    HandoffOrder::Oldest => self.period.start..last + 1,
                    _ => first..self.period.end,
                };
                return self.among(view, view.starts_of_trees_active(reach)?);
            }
        }
        Ok(found)
    }
}

/// A handoff that passes a filter, as the row of its tree gives it.
struct Candidate {
    start: Nanos,
    duration: Option<Nanos>,
    root: TurnId,
}

impl Reader {
    pub fn handoffs(&self, filter: &HandoffFilter) -> Result<Vec<ListedHandoff>> {
        let view = self.view()?;
        let found = filter.candidates(&view)?.into_iter();
        let ranked = found.map(|it| (filter.order.rank(it.start, it.duration), it.root));
        let first = ranked.k_largest(filter.limit as usize);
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
