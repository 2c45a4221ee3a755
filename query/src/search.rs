//! Finds the trees in which some text was said.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_index::{StoredTurn, View};
use swarm_model::Span;
use swarm_model::messages::Payload;
use swarm_model::time::{LATEST, Nanos};
use swarm_stitcher::TurnId;
use swarm_store::{Needle, Seq};

use crate::{Result, find};

const SPANS_AT_ONCE: usize = 1024;

pub(crate) struct Search {
    needle: Needle,
    /// The records that may hold it, in order.
    candidates: Vec<Seq>,
}

impl Search {
    pub fn new(view: &View, needle: Needle, since: Nanos) -> Result<Self> {
        let parts = view.snapshot().parts().iter();
        let parts = Vec::from_iter(parts.filter(|part| part.may_start_within(since, LATEST)));
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let found = std::thread::scope(|scope| {
            let shares = parts.chunks(parts.len().div_ceil(threads).max(1));
            let searches = shares.map(|share| {
                scope.spawn(|| Vec::from_iter(share.iter().map(|part| part.search(&needle))))
            });
            let joined = Vec::from_iter(searches).into_iter().map(|search| search.join());
            Vec::from_iter(
                joined.flat_map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
            )
        });
        Ok(Self { needle, candidates: found.into_iter().flatten_ok().try_collect()? })
    }

    /// The trees that may hold it.
    pub fn trees(&self, view: &View) -> Result<HashSet<TurnId>> {
        let found = self
            .candidates
            .chunks(64 * SPANS_AT_ONCE)
            .map(|seqs| find::trees_of_records(view, seqs));
        found.flatten_ok().collect()
    }

    /// Those of some trees that do. Usually a tree's first candidate settles it.
    pub fn confirm(
        &self,
        view: &View,
        roots: impl Iterator<Item = TurnId>,
    ) -> Result<HashSet<TurnId>> {
        let mut unread = HashMap::default();
        for root in roots {
            let turns = view.turns_of_tree(root)?;
            let records = turns.iter().flat_map(StoredTurn::records);
            let candidates = records.filter(|seq| self.candidates.binary_search(seq).is_ok());
            unread.insert(root, Vec::from_iter(candidates).into_iter());
        }
        let (mut saying, mut at_once) = (HashSet::default(), 1);
        while !unread.is_empty() {
            let next = unread
                .iter_mut()
                .flat_map(|(root, seqs)| seqs.take(at_once).map(|seq| (seq, *root)));
            let tree_of = HashMap::from_iter(next.take(SPANS_AT_ONCE));
            let spans =
                view.snapshot().packed(&Vec::from_iter(tree_of.keys().copied().sorted()))?;
            for (seq, root) in tree_of {
                if !saying.contains(&root)
                    && spans.bare_span(seq).is_some_and(|it| self.is_said_in(&it))
                {
                    saying.insert(root);
                }
            }
            unread.retain(|root, seqs| seqs.len() > 0 && !saying.contains(root));
            at_once = SPANS_AT_ONCE.min(8 * at_once);
        }
        Ok(saying)
    }

    /// The store also finds text in attribute keys and the like, which nobody is looking for.
    fn is_said_in(&self, span: &Span) -> bool {
        let is_in = |said: Payload| said.texts().any(|text| self.needle.is_in(&text));
        self.needle.is_in(&span.head.name)
            || span.error().is_some_and(|error| self.needle.is_in(&error))
            || span.output().is_some_and(is_in)
            || span.input().is_some_and(is_in)
    }
}
