//! Lists trees, newest first.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_model::time::{LATEST, Nanos};
use swarm_stitcher::findings::Rule;
use swarm_stitcher::{Summary, Tree, TurnId};
use swarm_store::Needle;

use crate::{Detail, Error, Reader, Result, find, load};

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
    let needle =
        needle.map_err(|_| Error::BadQuery("the text is too long to search for".into()))?;
    let mut listing = Listing {
        view,
        filter,
        needle: needle.as_ref(),
        limit: filter.limit.min(MAX_LIMIT),
        found: Vec::new(),
    };

    let mut shortlists = Vec::<HashSet<TurnId>>::new();
    if let Some(needle) = &needle {
        shortlists.push(trees_that_may_hold(view, needle, period.start)?);
    }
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

fn trees_that_may_hold(view: &View, needle: &Needle, since: Nanos) -> Result<HashSet<TurnId>> {
    let parts = Vec::from_iter(
        view.snapshot().parts().iter().filter(|part| part.may_start_within(since, LATEST)),
    );
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let found = std::thread::scope(|scope| {
        let shares = parts.chunks(parts.len().div_ceil(threads).max(1));
        let searches = shares.map(|share| {
            scope.spawn(|| Vec::from_iter(share.iter().map(|part| part.search(needle))))
        });
        let joined = Vec::from_iter(searches).into_iter().map(|search| search.join());
        Vec::from_iter(
            joined.flat_map(|found| found.unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
        )
    });
    let mut trees = HashSet::default();
    for seqs in found {
        trees.extend(find::trees_of_records(view, &seqs?)?);
    }
    Ok(trees)
}

struct Listing<'a> {
    view: &'a View,
    filter: &'a TreeFilter,
    needle: Option<&'a Needle>,
    limit: usize,
    found: Vec<Summary>,
}

impl Listing<'_> {
    fn take_from_all(&mut self, period: Range<Nanos>) -> Result<()> {
        let mut last = None;
        while self.found.len() < self.limit {
            let page = self.view.roots(period.clone(), last, self.limit.max(16) as u32)?;
            let Some(end) = page.last() else { break };
            last = Some(*end);
            self.take(&Vec::from_iter(page.iter().map(|(_, root)| *root)))?;
        }
        Ok(())
    }

    fn take_from_shortlist(
        &mut self,
        shortlist: HashSet<TurnId>,
        period: &Range<Nanos>,
    ) -> Result<()> {
        let roots = shortlist.into_iter().filter_map(|root| self.view.turn(root).transpose());
        let roots: Vec<_> =
            roots.map_ok(|root| (root.turn.start_time, root.turn.turn_id)).try_collect()?;
        let newest_first = roots
            .into_iter()
            .filter(|(start, _)| period.contains(start))
            .sorted_by_key(|root| Reverse(*root));
        self.take(&Vec::from_iter(newest_first.map(|(_, root)| root)))
    }

    fn take(&mut self, roots: &[TurnId]) -> Result<()> {
        let detail = if self.needle.is_some() { Detail::Whole } else { Detail::Totals };
        let mut rest = roots;
        while self.found.len() < self.limit
            && let Some(batch) = rest.chunks(detail.trees_at_once()).next()
        {
            let batch = &batch[..batch.len().min(self.limit - self.found.len())];
            rest = &rest[batch.len()..];
            let trees = load(self.view, batch, detail)?;
            let passing = Vec::from_iter(
                trees.into_iter().filter(|tree| self.passes(tree)).map(|tree| tree.summary),
            );
            self.found.extend(passing);
        }
        Ok(())
    }

    fn passes(&self, tree: &Tree) -> bool {
        let has_bot =
            |bot: &String| tree.summary.bots.iter().any(|name| name.eq_ignore_ascii_case(bot));
        self.filter.bot.as_ref().is_none_or(has_bot)
            && self.needle.is_none_or(|needle| says(tree, needle))
    }
}

/// The store also finds text in attribute keys and the like, which nobody is looking for.
fn says(tree: &Tree, needle: &Needle) -> bool {
    tree.spans.iter().any(|placed| {
        let is_in = |payload: Option<swarm_model::messages::Payload>| {
            payload.is_some_and(|said| said.texts().any(|text| needle.is_in(&text)))
        };
        [Some(&placed.span.head.name), placed.error.as_ref()]
            .into_iter()
            .flatten()
            .any(|text| needle.is_in(text))
            || is_in(placed.output())
            || is_in(placed.input())
    })
}
