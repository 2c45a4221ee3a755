//! Reads spans and trees, and answers SQL. The CLI, the pages, MCP and export all read through this.
//!
//! Every call sees all the spans that were acknowledged before it. All but [`Reader::sql`] block.

mod activity;
mod denials;
mod find;
mod findings;
mod handoffs;
mod list;
mod load;
pub mod outline;
pub mod sql;
mod step;

use std::sync::Arc;

use parking_lot::Mutex;
use swarm_index::Index;
pub use swarm_index::{Revision, StoredTurn, View};
use swarm_model::time::{LATEST, Nanos};
use swarm_stitcher::findings::Finding;
use swarm_stitcher::{Summary, Tree, TurnId};

pub use crate::activity::Activity;
use crate::findings::Examined;
pub use crate::handoffs::{HandoffFilter, ListedHandoff};
pub use crate::list::TreeFilter;
pub use crate::load::{Detail, load};
pub use crate::step::Step;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no tree, turn, trace or span has the id {0:?}\nhint: `swarm traces` lists trees")]
    NotFound(String),
    /// The question is at fault, and not the store.
    #[error("{0}")]
    BadQuery(String),
    #[error(transparent)]
    Index(#[from] swarm_index::Error),
    #[error(transparent)]
    Store(#[from] swarm_store::Error),
}

/// Cloning one is cheap.
#[derive(Clone)]
pub struct Reader {
    index: Arc<Index>,
    examined: Arc<Mutex<Examined>>,
    limits: sql::Limits,
}

impl Reader {
    pub fn new(index: Arc<Index>, limits: sql::Limits) -> Self {
        Self { index, examined: Arc::default(), limits }
    }

    /// The store's folder.
    pub fn folder(&self) -> &std::path::Path {
        self.index.store().folder()
    }

    /// The store as it is now, for several reads that must agree.
    pub fn view(&self) -> Result<View> {
        Ok(self.index.view()?)
    }

    /// The newest trees that pass a filter, newest first, with excerpts of their texts.
    pub fn trees(&self, filter: &TreeFilter, now: Nanos) -> Result<Vec<Summary>> {
        list::trees(self, &self.view()?, filter, now)
    }

    /// The tree that holds a turn, trace or span.
    pub fn tree_id(&self, id: &str) -> Result<TurnId> {
        find::tree_of(&self.view()?, id)
    }

    /// The tree that holds a turn, trace or span, with its denials and findings.
    pub fn tree(&self, id: &str, with_bodies: bool, now: Nanos) -> Result<Tree> {
        let view = self.view()?;
        let detail = if with_bodies { Detail::Whole } else { Detail::Outline };
        let found = load(&view, &[find::tree_of(&view, id)?], detail)?.pop();
        let mut tree = found.ok_or_else(|| Error::NotFound(id.to_owned()))?;
        let end = if tree.turns.iter().all(|turn| turn.is_complete()) {
            tree.summary.end_time
        } else {
            LATEST
        };
        tree.denials =
            denials::between(&view, tree.summary.start_time..end + 1, Some(&tree.summary.bots))?;
        tree.denials.retain(|denial| denial.tree_id == Some(tree.summary.tree_id));
        tree.findings = findings::of_tree(&tree, view.rules().budget, now);
        if !with_bodies {
            tree.drop_bodies();
        }
        Ok(tree)
    }

    /// What is wrong now with the work since an instant, newest first.
    pub fn findings(&self, since: Nanos, now: Nanos) -> Result<Vec<Finding>> {
        self.examined.lock().findings(&self.view()?, since, now)
    }

    /// The work that is open, oldest first.
    pub fn activity(&self) -> Result<Vec<Activity>> {
        activity::open_work(&self.view()?)
    }
}
