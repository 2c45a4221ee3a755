//! Gives each turn the id of its root.

use foldhash::{HashMap, HashSet};
use swarm_stitcher::TurnId;

use crate::Result;
use crate::key::Key;
use crate::row::{Row, StoredTurn};
use crate::shelves::ALWAYS;
use crate::update::Update;

impl Update<'_> {
    pub(crate) fn settle_trees(&mut self) -> Result<()> {
        let (mut roots, mut seen) = (HashMap::default(), HashSet::default());
        let mut unsettled = std::mem::take(&mut self.stale.moved);
        while let Some(turn_id) = unsettled.pop() {
            if !seen.insert(turn_id) {
                continue;
            }
            let Some(stored) = self.rows.turn(turn_id)? else { continue };
            let tree_id = self.root(&stored, &mut roots)?;
            if stored.tree_id != tree_id {
                self.revise(stored, |stored| stored.tree_id = tree_id);
                unsettled.extend(self.rows.turn_ids(Key::CausedBy(turn_id), ALWAYS)?);
            }
        }
        Ok(())
    }

    /// Follows causes upwards. A cycle's root is its least id.
    fn root(&self, below: &StoredTurn, known: &mut HashMap<TurnId, TurnId>) -> Result<TurnId> {
        let step = |stored: &StoredTurn| (stored.turn.turn_id, stored.turn.cause);
        let mut path = Vec::new();
        let mut places = HashMap::default();
        let (mut current, mut cause) = step(below);
        let root = loop {
            if let Some(place) = places.insert(current, path.len()) {
                break path[place..].iter().copied().fold(current, TurnId::min);
            }
            path.push(current);
            let Some(above) = cause.map(|cause| cause.turn_id) else { break current };
            if let Some(root) = known.get(&above) {
                break *root;
            }
            match self
                .rows
                .pick(Key::Turn(above), ALWAYS, 1, |row: &Row| row.turn().map(step))?
                .pop()
            {
                Some(next) => (current, cause) = next,
                None => break current,
            }
        };
        known.extend(path.into_iter().map(|below| (below, root)));
        Ok(root)
    }
}
