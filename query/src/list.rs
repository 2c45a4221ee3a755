//! Lists trees.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use itertools::{Either, Itertools};
use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_model::time::Nanos;
use swarm_model::{Prices, bot, named_enum};
use swarm_stitcher::findings::Rule;
use swarm_stitcher::{Summary, TreeFacts, TurnId};

use crate::search::{Match, Search};
use crate::{Detail, Reader, Result, bots, findings, load, period};

const MAX_LIMIT: usize = 10_000;
/// A search tries so many of the newest trees before it turns to all. A common text fills the list
/// from them.
const TREES_TRIED_FIRST: usize = 1024;

named_enum! {
    /// Which trees come first.
    #[derive(Default)]
    Order {
        #[default]
        Newest = "newest",
        Oldest = "oldest",
        Duration = "duration",
        Handoffs = "handoffs",
        Tokens = "tokens",
        Cost = "cost",
        Errors = "errors",
    }
}

impl Order {
    /// The tree with the greatest comes first, and one with none comes last.
    fn measure(self, tree: &TreeFacts, prices: &Prices, now: Nanos) -> f64 {
        let summary = &tree.summary;
        let measure = match self {
            Self::Newest | Self::Oldest => None,
            Self::Duration => summary.duration_ms_at(now),
            Self::Handoffs => Some(summary.handoffs as f64),
            Self::Tokens => summary.totals.usage.total().map(|tokens| tokens as f64),
            Self::Cost => summary.totals.priced(&tree.bill, prices).cost_usd,
            Self::Errors => Some(summary.totals.errors.max(summary.has_failure().into()) as f64),
        };
        measure.unwrap_or(f64::NEG_INFINITY)
    }
}

/// A tree, with excerpts of its texts, and where a search found its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedTree {
    pub summary: Summary,
    pub matched: Option<Match>,
}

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
    /// Whether `search` also looks in system prompts.
    pub system_prompts: bool,
    pub failed: bool,
    pub finding: Option<Rule>,
    /// Only the trees that changed after this revision.
    pub changed_since: Option<i64>,
    /// Also the traces that have no agent, model call or tool.
    pub all: bool,
    pub order: Order,
    pub limit: usize,
}

impl Default for TreeFilter {
    fn default() -> Self {
        Self {
            bot: None,
            since: None,
            until: None,
            search: None,
            system_prompts: false,
            failed: false,
            finding: None,
            changed_since: None,
            all: false,
            order: Order::Newest,
            limit: 20,
        }
    }
}

impl TreeFilter {
    fn period(&self) -> Result<Range<Nanos>> {
        Ok(period(self.since, self.until)?)
    }

    fn admits(&self, tree: &Summary) -> bool {
        let has_bot = |wanted: &String| tree.bots.iter().any(|name| bot::is_same(name, wanted));
        self.bot.as_ref().is_none_or(has_bot) && (!self.failed || tree.has_failure())
    }
}

impl Reader {
    /// As [`Reader::trees`], with where the search matched in each. It refuses an unknown bot,
    /// which a program that polls the other may only be waiting for.
    pub fn listed_trees(&self, filter: &TreeFilter, now: Nanos) -> Result<Vec<ListedTree>> {
        let view = self.view()?;
        let found = listed(&view, filter, now)?;
        if found.is_empty() {
            bots::refuse_unknown(&view, filter.bot.as_deref())?;
        }
        Ok(found)
    }
}

pub(crate) fn trees(view: &View, filter: &TreeFilter, now: Nanos) -> Result<Vec<Summary>> {
    Ok(listed(view, filter, now)?.into_iter().map(|listed| listed.summary).collect())
}

fn listed(view: &View, filter: &TreeFilter, now: Nanos) -> Result<Vec<ListedTree>> {
    let text = filter.search.as_deref().filter(|text| !text.is_empty());
    let since = filter.period()?.start;
    let search = text.map(|text| Search::new(view, text, filter.system_prompts, since));
    let (search, limit) = (search.transpose()?, filter.limit.min(MAX_LIMIT));
    let (mut found, mut tried) = (Vec::new(), HashSet::default());
    if let Some(search) = &search
        && filter.order == Order::Newest
        && filter.finding.is_none()
    {
        let newest = candidates(view, filter, None, now)?.take(TREES_TRIED_FIRST);
        let likely = newest.map(|root| -> Result<_> {
            let root = root?;
            tried.insert(root);
            Ok((!search.candidates_in(root)?.is_empty()).then_some(root))
        });
        found = first_passing(view, filter, Some(search), likely.flatten_ok(), limit, now)?;
    }
    if found.len() < limit {
        let roots = candidates(view, filter, search.as_ref(), now)?;
        let roots =
            roots.filter_ok(|root| !tried.contains(root)).map(|root| root.map_err(Into::into));
        found.extend(first_passing(
            view,
            filter,
            search.as_ref(),
            roots,
            limit - found.len(),
            now,
        )?);
    }
    Ok(found)
}

/// Reads trees in the order of their roots, until `limit` of them have passed the filter.
fn first_passing(
    view: &View,
    filter: &TreeFilter,
    search: Option<&Search<'_>>,
    mut roots: impl Iterator<Item = Result<TurnId>>,
    limit: usize,
    now: Nanos,
) -> Result<Vec<ListedTree>> {
    let mut found = Vec::new();
    while found.len() < limit {
        let count = Detail::Totals.trees_at_once().min(limit - found.len());
        let batch: Vec<_> = roots.by_ref().take(count).try_collect()?;
        if batch.is_empty() {
            break;
        }
        let trees = load(view, &batch, Detail::Totals)?.into_iter();
        let trees = trees.filter(|tree| filter.all || !tree.is_plumbing()).map(|tree| tree.summary);
        let passing = Vec::from_iter(trees.filter(|summary| filter.admits(summary)));
        let mut matches = match search {
            Some(search) => search.confirm(passing.iter().map(|it| it.tree_id))?,
            None => HashMap::default(),
        };
        for mut summary in passing {
            summary.count_until(now);
            let matched = matches.remove(&summary.tree_id);
            if search.is_none() || matched.is_some() {
                found.push(ListedTree { summary, matched });
            }
        }
    }
    Ok(found)
}

type Roots<'v> = Box<dyn Iterator<Item = swarm_index::Result<TurnId>> + 'v>;

/// The roots of the trees that may pass a filter, in its order.
fn candidates<'v>(
    view: &'v View,
    filter: &'v TreeFilter,
    search: Option<&Search<'_>>,
    now: Nanos,
) -> Result<Roots<'v>> {
    let shortlist = shortlist(view, filter, search, now)?;
    Ok(match filter.order {
        Order::Newest => Box::new(newest_first(view, filter, shortlist)?),
        Order::Oldest => Box::new(newest_first(view, filter, shortlist)?.rev()),
        _ => Box::new(greatest_first(view, filter, shortlist, now)?.into_iter().map(Ok)),
    })
}

/// The only trees that may pass a filter, if it has a condition that their rows do not settle.
fn shortlist(
    view: &View,
    filter: &TreeFilter,
    search: Option<&Search<'_>>,
    now: Nanos,
) -> Result<Option<HashSet<TurnId>>> {
    let mut shortlists = Vec::from_iter(search.map(Search::trees).transpose()?);
    if let Some(rule) = filter.finding {
        let found = findings::since(view, filter.period()?.start, now)?.into_iter();
        shortlists.push(found.filter(|it| it.rule == rule).filter_map(|it| it.tree_id).collect());
    }
    if let Some(revision) = filter.changed_since {
        let changed = view.trees_changed_since(revision)?;
        shortlists.push(HashSet::from_iter(changed.into_iter().map(|(tree, _)| tree)));
    }
    Ok(shortlists.into_iter().reduce(|left, right| &left & &right))
}

fn newest_first<'v>(
    view: &'v View,
    filter: &'v TreeFilter,
    shortlist: Option<HashSet<TurnId>>,
) -> Result<impl DoubleEndedIterator<Item = swarm_index::Result<TurnId>> + use<'v>> {
    let period = filter.period()?;
    if let Some(shortlist) = shortlist {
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

/// Goes by the trees' own rows alone. Of equal trees, the newest comes first.
fn greatest_first(
    view: &View,
    filter: &TreeFilter,
    shortlist: Option<HashSet<TurnId>>,
    now: Nanos,
) -> Result<Vec<TurnId>> {
    let prices = &view.rules().prices;
    let measured = view.trees(filter.period()?, |tree| {
        let root = tree.summary.tree_id;
        let is_shortlisted = shortlist.as_ref().is_none_or(|it| it.contains(&root));
        (is_shortlisted && filter.admits(&tree.summary))
            .then(|| (filter.order.measure(tree, prices, now), root))
    });
    let mut measured: Vec<_> = measured.try_collect()?;
    measured.sort_by(|(left, _), (right, _)| right.total_cmp(left));
    let roots = measured.into_iter().map(|(_, root)| root);
    if !filter.all {
        return Ok(roots.collect());
    }
    // Plumbing has no row to measure, so it comes last.
    let with_plumbing: Vec<_> = newest_first(view, filter, shortlist)?.try_collect()?;
    Ok(roots.chain(with_plumbing).unique().collect())
}
