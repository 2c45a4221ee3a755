//! The ways in which bots were seen to pass work to each other.

use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_model::time::Nanos;
use swarm_stitcher::{Link, Passage, TreeFacts};

use crate::Result;

/// The handoffs that have one sender, one tool and one receiver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub from_bot: String,
    pub tool_name: Option<String>,
    pub to_bot: Option<String>,
    pub handoffs: i64,
    /// Those whose receiving turn is known.
    pub linked: i64,
    /// Those of the linked ones that rest on text or time, and not on an id.
    pub inferred: i64,
    /// Those that failed or timed out.
    pub failed: i64,
    pub last_time: Nanos,
}

/// A route's sender, tool and receiver.
type Ends<'a> = (&'a str, Option<&'a str>, Option<&'a str>);

/// The routes of the handoffs of a period, the busiest first.
pub(crate) fn during(view: &View, period: Range<Nanos>) -> Result<Vec<Route>> {
    let parts = view.map_trees(period.clone(), |trees| of_trees(&trees, &period))?;
    let mut routes = HashMap::default();
    for part in parts.iter().flatten() {
        routes.entry(part.ends()).or_insert_with(|| Route::between(part.ends())).add(part);
    }
    let mut routes = Vec::from_iter(routes.into_values());
    routes.sort_by(|a, b| b.handoffs.cmp(&a.handoffs).then(a.ends().cmp(&b.ends())));
    Ok(routes)
}

/// In no order.
fn of_trees(trees: &[&TreeFacts], period: &Range<Nanos>) -> Vec<Route> {
    let mut routes = HashMap::default();
    for tree in trees {
        for passage in &tree.passages {
            let time = tree.summary.start_time + passage.offset;
            if !period.contains(&time) {
                continue;
            }
            let Passage { from_bot, tool_name, to_bot, .. } = passage;
            let ends = (from_bot.as_str(), tool_name.as_deref(), to_bot.as_deref());
            routes.entry(ends).or_insert_with(|| Route::between(ends)).count(passage, time);
        }
    }
    routes.into_values().collect()
}

impl Route {
    /// A route with no handoffs yet.
    fn between((from_bot, tool_name, to_bot): Ends<'_>) -> Self {
        let (tool_name, to_bot) = (tool_name.map(Into::into), to_bot.map(Into::into));
        Self { from_bot: from_bot.into(), tool_name, to_bot, ..Self::default() }
    }

    fn ends(&self) -> Ends<'_> {
        (&self.from_bot, self.tool_name.as_deref(), self.to_bot.as_deref())
    }

    fn count(&mut self, passage: &Passage, time: Nanos) {
        self.handoffs += 1;
        self.linked += i64::from(passage.link <= Link::Timing);
        self.inferred += i64::from(matches!(passage.link, Link::Content | Link::Timing));
        self.failed += i64::from(passage.outcome.is_failure());
        self.last_time = self.last_time.max(time);
    }

    fn add(&mut self, other: &Self) {
        self.handoffs += other.handoffs;
        self.linked += other.linked;
        self.inferred += other.inferred;
        self.failed += other.failed;
        self.last_time = self.last_time.max(other.last_time);
    }
}
