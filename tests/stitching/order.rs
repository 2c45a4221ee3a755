//! The result depends on which records there are, never on their order, batching or repeats.

use clap::ValueEnum;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;
use swarm_simulator::{Case, Shape, Team};

use super::*;

/// One request for each span of a small team that meets every hard case.
pub fn single_spans(seed: u64, tokens: bool) -> Vec<Request> {
    // It works across the edge of one of the periods in which links are inferred.
    let start = std::time::UNIX_EPOCH + Duration::from_secs(1_800_000_000 - 10);
    let mut cases = Case::value_variants().to_vec();
    cases.retain(|case| *case != Case::NoText);
    let team = Team {
        bots: 3,
        requests: 12,
        concurrency: 6,
        shape: Shape::GenAi,
        tokens,
        cases,
        start,
        ..Team::new(seed)
    };
    let singles = team.simulate().flat_map(|export| {
        let mut empty = export.request.clone();
        empty.resource_spans[0].scope_spans[0].spans.clear();
        Vec::from_iter(export.spans().map(|span| {
            let mut single = empty.clone();
            single.resource_spans[0].scope_spans[0].spans.push(span.clone());
            single
        }))
    });
    singles.collect()
}

pub fn joined(requests: &[Request]) -> Request {
    Request {
        resource_spans: requests
            .iter()
            .flat_map(|request| request.resource_spans.clone())
            .collect(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn order_batching_and_repeats_change_nothing(seed: u64, tokens: bool) {
        let mut requests = single_spans(seed, tokens);
        let at_once = Stitched::new(Rules::default());
        at_once.append(&joined(&requests), None);

        let mut random = StdRng::seed_from_u64(seed);
        requests.shuffle(&mut random);
        requests.extend_from_within(..requests.len() / 5);
        requests.shuffle(&mut random);
        let (mut piecemeal, mut rest) = (Stitched::new(Rules::default()), &requests[..]);
        while let Some(batch) = rest.split_off(..rest.len().min(random.random_range(1..40))).filter(|batch| !batch.is_empty()) {
            piecemeal.append(&joined(batch), None);
            match random.random_range(0..8) {
                0 => piecemeal = piecemeal.restart(),
                1 => piecemeal.index.flush().unwrap(),
                2 => {}
                _ => drop(piecemeal.reader.view().unwrap()),
            }
        }
        let (expected, found) = (at_once.trees(), piecemeal.trees());
        prop_assert!(expected.iter().any(|tree| tree.summary.bots.len() > 1));
        prop_assert_eq!(expected.len(), found.len());
        for (expected, found) in expected.iter().zip(&found) {
            prop_assert_eq!(&expected.turns, &found.turns);
            prop_assert_eq!(&expected.handoffs, &found.handoffs);
            prop_assert_eq!(json!(expected.spans), json!(found.spans));
        }
    }
}

/// Enough turns for many shelves, so that late ones split those in the middle.
#[test]
fn a_long_history_sent_out_of_order_gives_the_same_trees() {
    for (tokens, shape) in [(true, Shape::GenAi), (false, Shape::OpenInference)] {
        let team = Team { bots: 4, requests: 200, concurrency: 8, shape, tokens, ..Team::new(8) };
        let mut requests = Vec::from_iter(team.simulate().map(|export| export.request));
        let (in_order, shuffled) =
            (Stitched::new(Rules::default()), Stitched::new(Rules::default()));
        requests.iter().for_each(|request| in_order.append(request, None));
        requests.shuffle(&mut StdRng::seed_from_u64(8));
        for batch in requests.chunks(requests.len() / 6) {
            shuffled.append(&joined(batch), None);
            shuffled.reader.view().unwrap();
        }
        let trees = in_order.trees();
        assert!(trees.len() >= 200);
        assert!(json!(trees) == json!(shuffled.trees()));
    }
}

#[test]
fn removing_records_gives_what_never_having_them_would() {
    let requests = single_spans(5, false);
    let (pruned, spared) = (Stitched::new(Rules::default()), Stitched::new(Rules::default()));
    pruned.append(&joined(&requests), None);
    pruned.index.remove(&Vec::from_iter(0..requests.len() as u64 / 2)).unwrap();
    spared.append(&joined(&requests[requests.len() / 2..]), None);
    assert!(json!(pruned.trees()) == json!(spared.trees()));
}

#[test]
fn a_damaged_shelf_is_rebuilt_whoever_finds_it() {
    let requests = single_spans(7, true);
    let (first, second) = requests.split_at(requests.len() / 2);
    let (damaged, intact) = (Stitched::new(Rules::default()), Stitched::new(Rules::default()));
    let damage = |stitched: &Stitched| {
        stitched.index.flush().unwrap();
        let index =
            rusqlite::Connection::open(stitched.folder.path().join("index.sqlite")).unwrap();
        assert_ne!(index.execute("UPDATE contents SET rows = x'00'", []), Ok(0));
    };
    let fail_a_read = || {
        damage(&damaged);
        assert!(damaged.reader.view().unwrap().trees_active(0..LATEST, false).is_err());
    };
    intact.append(&joined(&requests), None);

    damaged.append(&joined(first), None);
    damage(&damaged);
    damaged.append(&joined(second), None);
    assert!(damaged.trees() == intact.trees());
    fail_a_read();
    assert!(damaged.trees() == intact.trees());
    fail_a_read();
    assert!(damaged.restart().trees() == intact.trees());
}

#[test]
fn a_lost_or_damaged_index_is_rebuilt_to_the_same_result() {
    let stitched = Stitched::new(Rules::default());
    stitched.append(&joined(&single_spans(6, true)), None);
    let before = stitched.trees();
    drop((stitched.index, stitched.reader));
    std::fs::write(
        stitched.folder.path().join("index.sqlite"),
        "not a database, though long enough to look like one",
    )
    .unwrap();
    assert!(Stitched::open(stitched.folder, Rules::default()).trees() == before);
}
