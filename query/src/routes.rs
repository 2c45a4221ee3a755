//! The ways in which bots were seen to pass work to each other.

use std::borrow::Borrow;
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
    let parts = view.map_trees(period.clone(), |trees| {
        let passages = trees.iter().flat_map(|TreeFacts { summary, passages, .. }| {
            passages.iter().map(|passage| (summary.start_time + passage.offset, passage))
        });
        joined(passages.filter(|(time, _)| period.contains(time)).map(|(time, passage)| {
            let Passage { from_bot, tool_name, to_bot, .. } = passage;
            ((&**from_bot, tool_name.as_deref(), to_bot.as_deref()), Route::of(passage, time))
        }))
    })?;
    let mut routes = joined(parts.iter().flatten().map(|route| (route.ends(), route)));
    routes.sort_by(|a, b| b.handoffs.cmp(&a.handoffs).then(a.ends().cmp(&b.ends())));
    Ok(routes)
}

/// Adds up the routes that have the same ends.
fn joined<'a>(parts: impl Iterator<Item = (Ends<'a>, impl Borrow<Route>)>) -> Vec<Route> {
    let mut routes = HashMap::<_, Route>::default();
    for (ends, part) in parts {
        routes.entry(ends).or_insert_with(|| Route::between(ends)).add(part.borrow());
    }
    routes.into_values().collect()
}

impl Route {
    fn between((from_bot, tool_name, to_bot): Ends<'_>) -> Self {
        let (tool_name, to_bot) = (tool_name.map(Into::into), to_bot.map(Into::into));
        Self { from_bot: from_bot.into(), tool_name, to_bot, ..Self::default() }
    }

    /// The counts of one handoff, without its ends.
    fn of(passage: &Passage, time: Nanos) -> Self {
        Self {
            handoffs: 1,
            linked: (passage.link <= Link::Timing).into(),
            inferred: matches!(passage.link, Link::Content | Link::Timing).into(),
            failed: passage.outcome.is_failure().into(),
            last_time: time,
            ..Self::default()
        }
    }

    fn ends(&self) -> Ends<'_> {
        (&self.from_bot, self.tool_name.as_deref(), self.to_bot.as_deref())
    }

    fn add(&mut self, other: &Self) {
        self.handoffs += other.handoffs;
        self.linked += other.linked;
        self.inferred += other.inferred;
        self.failed += other.failed;
        self.last_time = self.last_time.max(other.last_time);
    }
}
