//! Chooses among findings, and sorts them.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use swarm_model::time::Nanos;
use swarm_model::{bot, named_enum};
use swarm_stitcher::findings::{Finding, Rule};

use crate::problems::Triage;
use crate::{Reader, Result, bots, findings, period};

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
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FindingFilter {
    pub bot: Option<String>,
    pub since: Option<Nanos>,
    pub until: Option<Nanos>,
    pub rule: Option<Rule>,
    /// Leaves out those of problems that were acknowledged, muted or resolved.
    pub open: bool,
    pub order: FindingOrder,
}

impl Reader {
    pub fn filtered_findings(&self, filter: &FindingFilter, now: Nanos) -> Result<Vec<Finding>> {
        let (view, period) = (self.view()?, period(filter.since, filter.until)?);
        let triage = if filter.open { Triage::read(self.folder())? } else { Triage::default() };
        let mut found = findings::left_open(&view, &triage, period.start, now)?;
        found.retain(|finding| {
            filter.bot.as_ref().is_none_or(|name| bot::is_same(name, &finding.bot))
                && finding.time < period.end
                && filter.rule.is_none_or(|rule| finding.rule == rule)
        });
        if found.is_empty() {
            bots::refuse_unknown(&view, filter.bot.as_deref())?;
        }
        match filter.order {
            FindingOrder::Newest => {}
            FindingOrder::Oldest => found.reverse(),
            FindingOrder::Waste => found.sort_by_key(|it| Reverse(it.wasted_tokens)),
        }
        Ok(found)
    }
}
