//! The index holds what the stitcher's pure function gives for the records that are stored.

use std::fs;

use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use swarm_stitcher::{TreeFacts, conclude, stitch};

use super::order::{joined, single_spans};
use super::*;
use crate::support::{corpus, entries};

impl Stitched {
    pub(super) fn records(&self) -> Vec<(u64, swarm_model::Span)> {
        let snapshot = self.index.store().snapshot();
        snapshot.spans(&Vec::from_iter(0..snapshot.end())).unwrap()
    }

    /// Sends requests shuffled and in batches, with some repeated, between reads, flushes and purges.
    fn fed_at_random(mut requests: Vec<Request>, seed: u64) -> Self {
        let (mut stitched, mut random) = (Self::new(Rules::default()), StdRng::seed_from_u64(seed));
        requests.extend_from_within(..requests.len() / 5);
        requests.shuffle(&mut random);
        for batch in requests.chunks(requests.len().div_ceil(12)) {
            stitched.append(&joined(batch), None);
            match random.random_range(0..6) {
                0 => stitched = stitched.restart(),
                1 => stitched.index.flush().unwrap(),
                2 => {
                    let seqs = stitched.records().into_iter().map(|(seq, _)| seq);
                    let purged = Vec::from_iter(seqs.filter(|_| random.random_bool(0.05)));
                    stitched.index.remove(&purged).unwrap();
                }
                _ => drop(stitched.reader.view().unwrap()),
            }
        }
        stitched
    }

    #[track_caller]
    pub(super) fn assert_is_pure(&self) {
        let rules = Rules::default();
        let pure = stitch(&self.records(), &rules);
        let mut stored = self.trees_and_plumbing();
        assert_eq!(stored.len(), pure.len());
        let mut rows = Vec::new();
        for (stored, parts) in stored.iter_mut().zip(pure) {
            rows.extend((!stored.is_plumbing()).then(|| conclude(&parts)));
            let pure = Tree::new(parts, &rules.prices);
            assert_eq!(stored.turns, pure.turns);
            assert_eq!(stored.handoffs, pure.handoffs);
            assert_eq!((&stored.summary, &stored.lines), (&pure.summary, &pure.lines));
            for (stored, pure) in stored.spans.iter().zip_eq(&pure.spans) {
                assert_eq!(stored.span.head, pure.span.head);
                assert_eq!((stored.parent, stored.verdict), (pure.parent, pure.verdict));
            }
        }
        let view = self.reader.view().unwrap();
        let stored: Vec<TreeFacts> =
            view.trees(0..LATEST, |it| Some(it.clone())).try_collect().unwrap();
        let by_id = |rows: Vec<TreeFacts>| rows.into_iter().sorted_by_key(|it| it.summary.tree_id);
        by_id(stored).zip_eq(by_id(rows)).for_each(|(stored, pure)| assert_eq!(stored, pure));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn for_a_simulated_team_in_any_order_and_with_purges(seed: u64, tokens: bool) {
        Stitched::fed_at_random(single_spans(seed, tokens), seed).assert_is_pure();
    }
}

#[test]
#[ignore = "needs the corpus"]
fn for_each_recorded_team_in_any_order_and_with_purges() {
    for (seed, recording) in (0..).zip(entries(&corpus().join("teams"))) {
        if !recording.is_dir() {
            continue;
        }
        let files = entries(&recording)
            .into_iter()
            .filter(|it| it.to_string_lossy().ends_with(".traces.pb"));
        let requests =
            Vec::from_iter(files.map(|file| Request::decode(&*fs::read(file).unwrap()).unwrap()));
        if !requests.is_empty() {
            println!("{}", recording.display());
            Stitched::fed_at_random(requests, seed).assert_is_pure();
        }
    }
}
