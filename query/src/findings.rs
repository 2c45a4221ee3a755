//! Applies the stitcher's rules, and remembers their results until a tree changes.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_index::{Revision, View};
use swarm_model::time::{DAY, LATEST, Nanos};
use swarm_stitcher::findings::{self, Finding};
use swarm_stitcher::{Budget, Tree, TurnId};

use crate::{Detail, Result, denials, load};

/// How far back a bot's rhythm is judged.
const RHYTHM_PERIOD: Nanos = 14 * DAY;

pub(crate) fn of_tree(tree: &Tree, budget: Budget, now: Nanos) -> Vec<Finding> {
    let due = findings::examine(tree, budget).into_iter().filter(|finding| finding.due <= now);
    due.chain(tree.denials.iter().map(findings::of_denial)).collect()
}

/// The findings of every tree that was active since an instant, as they were at a revision.
pub(crate) struct Examined {
    since: Nanos,
    revision: Revision,
    epoch: u64,
    by_tree: HashMap<TurnId, Vec<Finding>>,
}

impl Default for Examined {
    fn default() -> Self {
        Self { since: Nanos::MAX, revision: Revision::MAX, epoch: 0, by_tree: HashMap::default() }
    }
}

impl Examined {
    pub fn findings(&mut self, view: &View, since: Nanos, now: Nanos) -> Result<Vec<Finding>> {
        self.update(view, since)?;
        let denials = denials::between(view, since..LATEST, None)?;
        let team = view.rhythms(now - RHYTHM_PERIOD)?;
        let of_trees =
            self.by_tree.values().flatten().filter(|finding| finding.due <= now).cloned();
        let recent = of_trees.filter(|finding| finding.time.max(finding.due) >= since);
        let all = recent
            .chain(denials.iter().map(findings::of_denial))
            .chain(findings::silent_bots(&team));
        Ok(all
            .sorted_by_key(|finding| Reverse((finding.time, finding.rule, finding.span_id)))
            .collect())
    }

    fn update(&mut self, view: &View, since: Nanos) -> Result<()> {
        // Spans were removed, or the view is older than what is remembered.
        if self.epoch != view.snapshot().epoch() || view.revision() < self.revision {
            *self = Self { epoch: view.snapshot().epoch(), ..Self::default() };
        }
        let mut stale = Vec::from_iter(
            view.trees_changed_since(self.revision)?.into_iter().map(|(tree, _)| tree),
        );
        if !stale.is_empty() {
            // A root that has found its cause has its findings in another tree now.
            let roots = view.roots_among(self.by_tree.keys().copied())?;
            let roots = HashSet::from_iter(roots.into_iter().map(|(_, root)| root));
            self.by_tree.retain(|root, _| roots.contains(root));
        }
        if since < self.since {
            stale.extend(view.trees_active(since..self.since, false)?);
        }
        for roots in
            Vec::from_iter(stale.into_iter().unique()).chunks(Detail::Outline.trees_at_once())
        {
            for tree in load(view, roots, Detail::Outline)? {
                match findings::examine(&tree, view.rules().budget) {
                    none if none.is_empty() => self.by_tree.remove(&tree.summary.tree_id),
                    found => self.by_tree.insert(tree.summary.tree_id, found),
                };
            }
        }
        (self.since, self.revision) = (self.since.min(since), view.revision());
        Ok(())
    }
}
