//! Chooses among findings, and sorts them.

use std::cmp::Reverse;

use swarm_model::time::Nanos;
use swarm_model::{bot, named_enum};
use swarm_stitcher::findings::{Finding, Rule};

named_enum! {
    /// Which findings come first.
    #[derive(Default)]
    FindingOrder {
        #[default]
        Newest = "newest",
        Oldest = "oldest",
        /// Those that wasted the most tokens.
        Waste = "waste",
    }
}

/// Selects the findings that meet every condition that is given.
#[derive(Clone, Debug, Default)]
pub struct FindingFilter {
    pub bot: Option<String>,
    pub until: Option<Nanos>,
    pub rule: Option<Rule>,
    pub order: FindingOrder,
}

impl FindingFilter {
    pub fn select(&self, mut newest_first: Vec<Finding>) -> Vec<Finding> {
        newest_first.retain(|finding| {
            self.bot.as_ref().is_none_or(|name| bot::is_same(name, &finding.bot))
                && self.until.is_none_or(|until| finding.time < until)
                && self.rule.is_none_or(|rule| finding.rule == rule)
        });
        match self.order {
            FindingOrder::Newest => {}
            FindingOrder::Oldest => newest_first.reverse(),
            FindingOrder::Waste => newest_first.sort_by_key(|it| Reverse(it.wasted_tokens)),
        }
        newest_first
    }
}
