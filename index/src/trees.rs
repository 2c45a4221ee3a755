//! Gives each turn the id of its root, and each tree its row.

use std::mem::take;

use foldhash::HashSet;
use swarm_stitcher::{Roots, TurnId, TurnParts};

use crate::Result;
use crate::key::Key;
use crate::row::{Family, Row};
use crate::shelves::ALWAYS;
use crate::update::Update;

impl Update<'_> {
    pub(crate) fn settle_trees(&mut self) -> Result<()> {
        let (mut roots, mut seen) = (Roots::default(), HashSet::default());
        let mut unsettled = take(&mut self.stale.moved);
        while let Some(turn_id) = unsettled.pop() {
            if !seen.insert(turn_id) {
                continue;
            }
            let Some(mut stored) = self.rows.turn(turn_id)? else { continue };
            let tree_id = roots.of(turn_id, |below| self.turn_above(below))?;
            if stored.tree_id != tree_id {
                if stored.is_root() {
                    self.rows.remove(stored.place_among(Family::Trees));
                }
                self.stale.trees.insert(std::mem::replace(&mut stored.tree_id, tree_id));
                self.revise(stored);
                unsettled.extend(self.rows.turn_ids(Key::CausedBy(turn_id), ALWAYS)?);
            }
        }
        Ok(())
    }

    fn turn_above(&self, turn_id: TurnId) -> Result<Option<TurnId>> {
        let cause = |row: &Row| row.turn()?.facts.turn.cause;
        let Some(cause) = self.rows.pick(Key::Turn(turn_id), ALWAYS, 1, cause)?.pop() else {
            return Ok(None);
        };
        Ok(self.rows.has(Key::Turn(cause.turn_id), ALWAYS)?.then_some(cause.turn_id))
    }

    /// A tree that is nothing but plumbing gets no row.
    pub(crate) fn conclude_trees(&mut self) -> Result<()> {
        for tree_id in take(&mut self.stale.trees) {
            let turns = self.rows.turns_of_tree(tree_id)?;
            if turns.iter().all(|stored| stored.facts.is_plumbing()) {
                if let Some(root) = turns.first() {
                    self.rows.remove(root.place_among(Family::Trees));
                }
                continue;
            }
            let mut parts = Vec::with_capacity(turns.len());
            for stored in turns {
                let calls = self.rows.calls(Key::CallsOf(stored.id()), ALWAYS)?;
                parts.push(TurnParts { facts: stored.facts, calls, spans: Vec::new() });
            }
            self.rows.put(Row::Tree(Box::new(swarm_stitcher::conclude(&parts))));
        }
        Ok(())
    }
}
