//! Lists trees, newest first.

use foldhash::HashSet;
use itertools::{Either, Itertools};
use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_model::bot;
use swarm_model::error::Problem;
use swarm_model::time::{LATEST, Nanos};
use swarm_stitcher::findings::Rule;
use swarm_stitcher::{Summary, TreeFacts, TurnId};
use swarm_store::Needle;

use crate::search::Search;
use crate::{Detail, Result, findings, load};

const MAX_LIMIT: usize = 10_000;

/// Selects the trees that meet every condition that is given.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct TreeFilter {
    /// One of the tree's bots.
    pub bot: Option<String>,
    /// With `until`, bounds the root's start.
    pub since: Option<Nanos>,
    pub until: Option<Nanos>,
    /// Text in a span's name, input, output or error, in any letter case.
    pub search: Option<String>,
    pub failed: bool,
    pub finding: Option<Rule>,
    /// Only the trees that changed after this revision.
    pub changed_since: Option<i64>,
    /// Also the traces that have no agent, model call or tool.
    pub all: bool,
    pub limit: usize,
}

impl Default for TreeFilter {
    fn default() -> Self {
        Self {
            bot: None,
            since: None,
            until: None,
            search: None,
            failed: false,
            finding: None,
            changed_since: None,
            all: false,
            limit: 20,
        }
    }
}

impl TreeFilter {
    fn admits(&self, tree: &Summary) -> bool {
        let has_bot = |wanted: &String| tree.bots.iter().any(|name| bot::is_same(name, wanted));
        self.bot.as_ref().is_none_or(has_bot) && (!self.failed || tree.has_failure())
    }
}

pub(crate) fn trees(view: &View, filter: &TreeFilter, now: Nanos) -> Result<Vec<Summary>> {
    let needle =
        filter.search.as_deref().filter(|text| !text.is_empty()).map(Needle::new).transpose();
    let needle = needle.map_err(|_| Problem::input("the text is too long to search for"))?;
    let search = needle.map(|it| Search::new(view, it, filter.since.unwrap_or(0))).transpose()?;
    let mut roots = candidates(view, filter, search.as_ref(), now)?;
    let (limit, mut found) = (filter.limit.min(MAX_LIMIT), Vec::new());
    while found.len() < limit {
        let count = Detail::Totals.trees_at_once().min(limit - found.len());
        let batch: Vec<_> = roots.by_ref().take(count).try_collect()?;
        if batch.is_empty() {
            break;
        }
        let trees = load(view, &batch, Detail::Totals)?.into_iter();
        let trees = trees.filter(|tree| filter.all || !tree.is_plumbing()).map(|tree| tree.summary);
        let mut passing = Vec::from_iter(trees.filter(|summary| filter.admits(summary)));
        if let Some(search) = &search {
            let saying = search.confirm(view, passing.iter().map(|it| it.tree_id))?;
            passing.retain(|summary| saying.contains(&summary.tree_id));
        }
        found.extend(passing);
    }
    found.iter_mut().for_each(|summary| summary.count_until(now));
    Ok(found)
}

/// The roots of the trees that may pass a filter, newest first.
fn candidates<'v>(
    view: &'v View,
    filter: &'v TreeFilter,
    search: Option<&Search>,
    now: Nanos,
) -> Result<impl Iterator<Item = swarm_index::Result<TurnId>> + use<'v>> {
    let period = filter.since.unwrap_or(0)..filter.until.unwrap_or(LATEST + 1);
    let mut shortlists = Vec::from_iter(search.map(|it| it.trees(view)).transpose()?);
    if let Some(rule) = filter.finding {
        let found = findings::since(view, period.start, now)?.into_iter();
        shortlists.push(found.filter(|it| it.rule == rule).filter_map(|it| it.tree_id).collect());
    }
    if let Some(revision) = filter.changed_since {
        let changed = view.trees_changed_since(revision)?;
        shortlists.push(HashSet::from_iter(changed.into_iter().map(|(tree, _)| tree)));
    }
    if let Some(shortlist) = shortlists.into_iter().reduce(|left, right| &left & &right) {
        let roots = view.roots_among(shortlist)?.into_iter();
        return Ok(Either::Left(
            roots.filter(move |(start, _)| period.contains(start)).map(|(_, root)| Ok(root)),
        ));
    }
    let admitted = |tree: &TreeFacts| filter.admits(&tree.summary).then_some(tree.summary.tree_id);
    Ok(Either::Right(match filter.all {
        true => Either::Left(view.roots(period)),
        false => Either::Right(view.trees(period, admitted)),
    }))
}
