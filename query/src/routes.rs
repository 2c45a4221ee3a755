//! The ways in which bots were seen to pass work to each other.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_model::time::Nanos;
use swarm_stitcher::{Link, TreeFacts};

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

/// The routes of the handoffs of a period, the busiest first.
pub(crate) fn during(view: &View, period: Range<Nanos>) -> Result<Vec<Route>> {
    let mut routes = HashMap::<_, Route>::default();
    let has_handoffs = |tree: &TreeFacts| !tree.passages.is_empty();
    view.each_tree(period.clone(), has_handoffs, |tree| {
        for passage in &tree.passages {
            let time = tree.summary.start_time + passage.offset;
            if !period.contains(&time) {
                continue;
            }
            let key = (passage.from_bot.clone(), passage.tool_name.clone(), passage.to_bot.clone());
            let route = routes.entry(key).or_default();
            route.handoffs += 1;
            route.linked += i64::from(passage.link <= Link::Timing);
            route.inferred += i64::from(matches!(passage.link, Link::Content | Link::Timing));
            route.failed += i64::from(passage.outcome.is_failure());
            route.last_time = route.last_time.max(time);
        }
    })?;
    let routes = routes
        .into_iter()
        .sorted_by_cached_key(|(key, route)| (Reverse(route.handoffs), key.clone()));
    Ok(routes
        .map(|((from_bot, tool_name, to_bot), route)| Route {
            from_bot,
            tool_name,
            to_bot,
            ..route
        })
        .collect())
}
