//! Gives each turn the id of its root.

use foldhash::HashMap;
use swarm_stitcher::TurnId;

use crate::Result;
use crate::rows::{self, sql};
use crate::update::Update;

impl Update<'_> {
    pub(crate) fn settle_trees(&mut self) -> Result<()> {
        let mut roots = HashMap::default();
        let mut unsettled = Vec::from_iter(std::mem::take(&mut self.stale.moved));
        let mut seen = foldhash::HashSet::from_iter(unsettled.iter().copied());
        while let Some(turn_id) = unsettled.pop() {
            let root = self.root(turn_id, &mut roots)?;
            let values = ((root != turn_id).then(|| sql(root)), sql(turn_id));
            let has_moved = rows::run(
                &self.db,
                "UPDATE turns SET tree = ?1 WHERE id = ?2 AND tree IS NOT ?1",
                values,
            )? > 0;
            if has_moved {
                self.touch(turn_id)?;
                let children = rows::ids(
                    &self.db,
                    "SELECT id FROM turns WHERE cause_turn = ?",
                    [sql(turn_id)],
                )?;
                unsettled.extend(children.into_iter().filter(|child| seen.insert(*child)));
            }
        }
        Ok(())
    }

    /// Follows causes upwards. A cycle's root is its least id.
    fn root(&self, turn_id: TurnId, known: &mut HashMap<TurnId, TurnId>) -> Result<TurnId> {
        let parent = "SELECT id FROM turns WHERE id = (SELECT cause_turn FROM turns WHERE id = ?)";
        let mut path = Vec::new();
        let mut places = HashMap::default();
        let mut current = turn_id;
        let root = loop {
            if let Some(root) = known.get(&current) {
                break *root;
            }
            if let Some(place) = places.insert(current, path.len()) {
                break path[place..].iter().copied().fold(current, TurnId::min);
            }
            path.push(current);
            match rows::ids(&self.db, parent, [sql(current)])?.pop() {
                Some(above) => current = above,
                None => break current,
            }
        };
        known.extend(path.into_iter().map(|below| (below, root)));
        Ok(root)
    }
}
