//! Lists trees, newest first.

use std::ops::Range;

use foldhash::HashSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_model::error::Problem;
use swarm_model::time::{LATEST, Nanos};
use swarm_stitcher::findings::Rule;
use swarm_stitcher::{Summary, TurnId};
use swarm_store::Needle;

use crate::search::Search;
use crate::{Detail, Reader, Result, load};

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
            limit: 20,
        }
    }
}

pub(crate) fn trees(
    reader: &Reader,
    view: &View,
    filter: &TreeFilter,
    now: Nanos,
) -> Result<Vec<Summary>> {
    let period = filter.since.unwrap_or(0)..filter.until.unwrap_or(LATEST + 1);
    let needle =
        filter.search.as_deref().filter(|text| !text.is_empty()).map(Needle::new).transpose();
    let needle = needle.map_err(|_| Problem::input("the text is too long to search for"))?;
    let search = needle.map(|needle| Search::new(view, needle, period.start)).transpose()?;
    let limit = filter.limit.min(MAX_LIMIT);
    let mut listing = Listing { view, filter, search: search.as_ref(), limit, found: Vec::new() };

    let mut shortlists = Vec::from_iter(search.as_ref().map(|it| it.trees(view)).transpose()?);
    if let Some(rule) = filter.finding {
        let findings = reader.examined.lock().findings(view, period.start, now)?;
        shortlists.push(
            findings
                .iter()
                .filter(|found| found.rule == rule)
                .filter_map(|found| found.tree_id)
                .collect(),
        );
    }
    if let Some(revision) = filter.changed_since {
        shortlists
            .push(view.trees_changed_since(revision)?.into_iter().map(|(tree, _)| tree).collect());
    }
    if filter.failed {
        shortlists.push(view.trees_with_failure(period.start)?.into_iter().collect());
    }
    match shortlists.into_iter().reduce(|left, right| &left & &right) {
        Some(shortlist) => listing.take_from_shortlist(shortlist, &period)?,
        None => listing.take_from_all(period)?,
    }
    Ok(listing.found)
}

struct Listing<'a> {
    view: &'a View,
    filter: &'a TreeFilter,
    search: Option<&'a Search>,
    limit: usize,
    found: Vec<Summary>,
}

impl Listing<'_> {
    fn take_from_all(&mut self, period: Range<Nanos>) -> Result<()> {
        let mut roots = self.view.roots(period);
        while self.found.len() < self.limit {
            let page: Vec<_> = roots.by_ref().take(self.limit.max(16)).try_collect()?;
            if page.is_empty() {
                break;
            }
            self.take(&page)?;
        }
        Ok(())
    }

    fn take_from_shortlist(
        &mut self,
        shortlist: HashSet<TurnId>,
        period: &Range<Nanos>,
    ) -> Result<()> {
        let roots = self.view.roots_among(shortlist)?.into_iter();
        let roots = roots.filter_map(|(start, root)| period.contains(&start).then_some(root));
        self.take(&Vec::from_iter(roots))
    }

    fn take(&mut self, roots: &[TurnId]) -> Result<()> {
        let mut rest = roots;
        while self.found.len() < self.limit && !rest.is_empty() {
            let count = Detail::Totals.trees_at_once().min(self.limit - self.found.len());
            let batch = rest.split_off(..count.min(rest.len())).unwrap_or_default();
            let trees = load(self.view, batch, Detail::Totals)?.into_iter();
            let mut passing =
                Vec::from_iter(trees.map(|tree| tree.summary).filter(|it| self.has_bot(it)));
            if let Some(search) = self.search {
                let saying = search.confirm(self.view, passing.iter().map(|it| it.tree_id))?;
                passing.retain(|summary| saying.contains(&summary.tree_id));
            }
            self.found.extend(passing);
        }
        Ok(())
    }

    fn has_bot(&self, tree: &Summary) -> bool {
        let is_among = |bot: &String| tree.bots.iter().any(|name| name.eq_ignore_ascii_case(bot));
        self.filter.bot.as_ref().is_none_or(is_among)
    }
}
