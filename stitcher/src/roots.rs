//! Finds the turn at the top of each turn's tree.

use foldhash::HashMap;

use crate::TurnId;

/// Remembers the roots that it has found, so that each chain of causes is followed once.
#[derive(Default)]
pub struct Roots(HashMap<TurnId, TurnId>);

impl Roots {
    /// `above` gives the turn that caused a turn, if that exists. A cycle's root is its least id.
    pub fn of<E>(
        &mut self,
        turn: TurnId,
        above: impl Fn(TurnId) -> Result<Option<TurnId>, E>,
    ) -> Result<TurnId, E> {
        let (mut path, mut positions) = (Vec::new(), HashMap::default());
        let mut current = turn;
        let root = loop {
            if let Some(root) = self.0.get(&current) {
                break *root;
            }
            if let Some(position) = positions.insert(current, path.len()) {
                break path[position..].iter().copied().fold(current, TurnId::min);
            }
            path.push(current);
            match above(current)? {
                Some(next) => current = next,
                None => break current,
            }
        };
        self.0.extend(path.into_iter().map(|below| (below, root)));
        Ok(root)
    }
}
