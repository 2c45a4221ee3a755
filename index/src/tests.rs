//! The shelves, against a plain map of rows.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rusqlite::Connection;
use swarm_model::{Head, Kind, Span, SpanId, TraceId};
use swarm_stitcher::{Call, CallFacts, CallKind, Link, Outcome, Rules};

use crate::key::{Key, Mark};
use crate::row::{Place, Row, Sketches, StoredTurn};
use crate::rows::Rows;
use crate::shelves::ALWAYS;
use crate::{Error, file, sql};

fn empty() -> Rows<Box<Connection>> {
    let db = Connection::open_in_memory().unwrap();
    db.execute_batch(file::SCHEMA).unwrap();
    Rows::new(Box::new(db), Default::default())
}

fn call(start_time: i64, sender: u64, receiver: u64) -> CallFacts {
    let call = Call {
        call_span_id: SpanId(1),
        from_turn_id: SpanId(sender),
        from_bot: "writer".into(),
        to_bot: Some("reviewer".into()),
        tool_name: Some("message_teammate".into()),
        tool_call_id: Some(format!("call_{sender}")),
        start_time,
        end_time: Some(start_time + 7),
        time_estimated: false,
        message: Some("Sign it off.".to_owned().into()),
        reply: None,
        outcome: Outcome::Sent,
        from_turn_ended: true,
        link: Link::Content,
        evidence: "the same text".into(),
    };
    CallFacts {
        call,
        kind: CallKind::Known,
        part: 0,
        is_one_of_several: false,
        contested_turn_id: None,
        ticket: None,
        masks: Vec::new(),
        arrival: None,
        is_claimed: false,
        inferred_turn: Some(SpanId(receiver)),
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// Rows at so many instants from one on, for a receiver.
    Put(i64, i64, u64),
    Remove(i64, i64),
    Save,
    FillKeyFilter,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        (0..600_i64, 1..200_i64, 0..4_u64).prop_map(|(from, count, to)| Step::Put(from, count, to)),
        (0..600_i64, 1..200_i64).prop_map(|(from, count)| Step::Remove(from, count)),
        Just(Step::Save),
        Just(Step::FillKeyFilter),
    ];
    prop::collection::vec(step, 1..24)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn rows_are_found_by_key_and_by_time_whenever_they_were_saved(steps in steps(), from in 0..600_i64) {
        let (mut rows, mut model) = (empty(), BTreeMap::new());
        // Several at each instant, so that shelves also end between rows of one start.
        let calls = |from, count, to| (from..from + count).flat_map(move |start| (1..4).map(move |sender| call(start, sender, to)));
        for step in steps {
            match step {
                Step::Put(from, count, to) => for stored in calls(from, count, to) {
                    model.insert(Place::of_call(&stored), stored.clone());
                    rows.put(stored);
                },
                Step::Remove(from, count) => for stored in calls(from, count, 0) {
                    model.remove(&Place::of_call(&stored));
                    rows.remove(Place::of_call(&stored));
                },
                Step::Save => rows.save().unwrap(),
                Step::FillKeyFilter => rows.shelves.key_filter.fill(rows.db()).unwrap(),
            }
            let period = from..from + 150;
            let within = || model.values().filter(|it| period.contains(&it.call.start_time)).cloned();
            let to_first = |it: &CallFacts| it.inferred_turn == Some(SpanId(0));
            prop_assert_eq!(rows.starting(period.clone(), |_| true).unwrap(), Vec::from_iter(within().map(Row::from)));
            prop_assert_eq!(rows.calls(Key::CallsTo(SpanId(0)), period.clone()).unwrap(), Vec::from_iter(within().filter(to_first)));
            prop_assert_eq!(rows.calls(Key::Marked(Mark::Inferable), period.clone()).unwrap(), Vec::from_iter(within()));
            prop_assert_eq!(rows.calls(Key::CallsOf(SpanId(2)), ALWAYS).unwrap().len(), model.len() / 3);
        }

        model.keys().for_each(|place| rows.remove(*place));
        rows.save().unwrap();
        for table in ["shelves", "contents", "rhythms", "keys"] {
            prop_assert_eq!(sql::numbers(rows.db(), &format!("SELECT count(*) FROM {table}"), []).unwrap(), [0]);
        }
    }
}

#[test]
fn a_shelf_with_any_byte_changed_is_reported_or_reads_the_same() {
    let mut rows = empty();
    rows.put(call(5, 1, 2));
    rows.save().unwrap();
    let (packed,): (Vec<u8>,) =
        sql::select(rows.db(), "SELECT rows FROM contents", []).unwrap().remove(0);
    for at in 0..packed.len() {
        let mut damaged = packed.clone();
        damaged[at] ^= 0x10;
        sql::run(rows.db(), "UPDATE contents SET rows = ?", [damaged]).unwrap();
        match rows.starting(ALWAYS, |_| true) {
            Ok(found) => assert_eq!(found, [call(5, 1, 2).into()]),
            Err(error) => assert!(matches!(error, Error::Damaged), "{error}"),
        }
    }
}

/// Shelves do not describe themselves. An index is rebuilt when the text of its schema changes.
#[test]
fn the_schema_names_the_layout_of_rows() {
    let head =
        Head { trace_id: TraceId(3), span_id: SpanId(2), kind: Kind::Agent, ..Head::default() };
    let (records, rules) = ([(0, Span { head, ..Span::default() })], Rules::default());
    let parts = swarm_stitcher::stitch(&records, &rules).remove(0);
    let turn = crate::spans::with_group(&parts[0].facts, &parts[0].spans, |group| {
        StoredTurn::new(parts[0].facts.clone(), &[], Vec::new(), group, 9)
    });
    let rows: Vec<Row> = vec![
        turn.unwrap().into(),
        call(5, 1, 2).into(),
        Row::Tree(swarm_stitcher::conclude(&parts).into()),
        Row::Sketches(Sketches { turn_id: SpanId(2), turn_start: 5, list: Vec::new() }.into()),
    ];
    let codes = Vec::from_iter(rows.iter().flat_map(Row::keys).map(Key::code));
    let layout = xxhash_rust::xxh3::xxh3_64(&bitcode::encode(&(rows, codes))) >> 32;
    assert!(file::SCHEMA.contains(&format!("layout {layout:08x}")), "write {layout:08x} there");
}
