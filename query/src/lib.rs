//! Reads spans and trees, and answers SQL. The CLI, the pages, MCP and export all read through this.
//!
//! Every call sees all the spans that were acknowledged before it. All but [`Reader::sql`] block.

mod activity;
pub mod bots;
pub mod brief;
mod chance;
pub mod compare;
mod denials;
mod find;
mod finding_filter;
mod findings;
mod handoffs;
mod health;
mod list;
mod load;
mod logs;
pub mod outline;
mod period;
pub mod problems;
mod roster;
mod routes;
mod search;
pub mod sessions;
pub mod sql;
mod step;

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use swarm_index::Index;
pub use swarm_index::{Error as IndexError, Revision, StoredTurn, View};
use swarm_model::error::{Diagnosis, ErrorKind, Problem};
use swarm_model::time::{LATEST, Nanos};
use swarm_stitcher::findings::{BotHealth, Finding, due_in, of_denials};
use swarm_stitcher::{Summary, Tree, TreeFacts, TurnId};

pub use crate::activity::Activity;
pub use crate::finding_filter::{FindingFilter, FindingOrder};
pub use crate::handoffs::{HandoffFilter, HandoffOrder, ListedHandoff};
pub use crate::list::{ListedTree, Order, TreeFilter};
pub use crate::load::{Detail, TreeBodies, load};
pub use crate::period::period;
pub use crate::roster::{BotState, Condition, History, roster};
pub use crate::routes::Route;
pub use crate::search::Match;
pub use crate::step::Step;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no tree, turn, trace or span has the id {0:?}")]
    NotFound(String),
    /// A query is wrong or passed a limit, or its worker failed.
    #[error(transparent)]
    Problem(#[from] Problem),
    #[error(transparent)]
    Index(#[from] swarm_index::Error),
    #[error(transparent)]
    Store(#[from] swarm_store::Error),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
}

impl Diagnosis for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::NotFound(_) => ErrorKind::NotFound,
            Self::Problem(cause) => cause.kind(),
            Self::Index(cause) => cause.kind(),
            Self::Store(cause) => cause.kind(),
            Self::Arrow(_) => ErrorKind::Internal,
        }
    }

    fn hints(&self) -> Vec<String> {
        match self {
            Self::NotFound(_) => vec!["`swarm traces` lists trees".into()],
            Self::Problem(cause) => cause.hints(),
            Self::Index(cause) => cause.hints(),
            Self::Store(cause) => cause.hints(),
            Self::Arrow(_) => Vec::new(),
        }
    }
}

/// Cloning one is cheap.
#[derive(Clone)]
pub struct Reader {
    index: Arc<Index>,
    limits: sql::Limits,
}

impl Reader {
    pub fn new(index: Arc<Index>, limits: sql::Limits) -> Self {
        Self { index, limits }
    }

    /// The store's folder.
    pub fn folder(&self) -> &std::path::Path {
        self.index.store().folder()
    }

    /// The store as it is now, for several reads that must agree.
    pub fn view(&self) -> Result<View> {
        Ok(self.index.view()?)
    }

    /// The first trees that pass a filter, in its order, with excerpts of their texts.
    pub fn trees(&self, filter: &TreeFilter, now: Nanos) -> Result<Vec<Summary>> {
        list::trees(&self.view()?, filter, now)
    }

    /// The tree that holds a turn, trace or span.
    pub fn tree_id(&self, id: &str) -> Result<TurnId> {
        find::tree_of(&self.view()?, id)
    }

    /// The tree that holds a turn, trace or span, with its denials and findings.
    pub fn tree(&self, id: &str, with_bodies: bool, now: Nanos) -> Result<Tree> {
        let view = self.view()?;
        let detail = if with_bodies { Detail::Whole } else { Detail::Outline };
        let found = load_with_findings(&view, &[find::tree_of(&view, id)?], detail, now)?.pop();
        let mut tree = found.ok_or_else(|| Error::NotFound(id.to_owned()))?;
        if with_bodies {
            let heads = tree.spans.iter().map(|placed| &placed.span.head);
            tree.logs = logs::of_spans(view.snapshot(), heads, usize::MAX)?;
        }
        Ok(tree)
    }

    /// What is wrong now with the work since an instant, newest first.
    pub fn findings(&self, since: Nanos, now: Nanos) -> Result<Vec<Finding>> {
        findings::since(&self.view()?, since, now)
    }

    /// The ways of passing work that were used in a period, the busiest first.
    pub fn routes(&self, period: Range<Nanos>) -> Result<Vec<Route>> {
        routes::during(&self.view()?, period)
    }

    /// How each bot that sends heartbeats is, by name.
    pub fn health(&self, now: Nanos) -> Result<Vec<BotHealth>> {
        health::of_team(&self.view()?, now)
    }

    /// The work that is open, oldest first.
    pub fn activity(&self) -> Result<Vec<Activity>> {
        activity::open_work(&self.view()?)
    }
}

/// As [`load`], with each tree's denials and the findings that are due.
pub fn load_with_findings(
    view: &View,
    roots: &[TurnId],
    detail: Detail,
    now: Nanos,
) -> Result<Vec<Tree>> {
    let mut trees = load(view, roots, detail)?;
    let is_any_open = trees.iter().flat_map(|tree| &tree.turns).any(|turn| !turn.is_complete());
    let waits = if is_any_open { findings::of_waits(view, now)? } else { Vec::new() };
    let rules = view.rules();
    for tree in &mut trees {
        let has_ended = tree.turns.iter().all(|turn| turn.is_complete());
        let Summary { tree_id, start_time, end_time, ref bots, .. } = tree.summary;
        let period = start_time..if has_ended { end_time + 1 } else { LATEST + 1 };
        tree.denials = denials::between(view, period, Some(bots))?;
        tree.denials.retain(|denial| denial.tree_id == Some(tree_id));
        let due = |facts: &TreeFacts| {
            (facts.summary.tree_id == tree_id).then(|| Vec::from_iter(due_in(facts, rules, 0, now)))
        };
        tree.findings = view.trees(start_time..start_time + 1, due).flatten_ok().try_collect()?;
        tree.findings.extend(of_denials(&tree.denials));
        tree.findings.extend(waits.iter().filter(|it| it.tree_id == Some(tree_id)).cloned());
        tree.summary.count_until(now);
    }
    Ok(trees)
}
