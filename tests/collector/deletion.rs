//! Purge, retention and compaction.

use std::sync::Arc;

use prost::Message;
use serde_json::json;
use swarm_collector::{Collector, Retention, Secrets, bytes_in};
use swarm_index::Index;
use swarm_model::Source;
use swarm_model::time::{DAY, Nanos, SECOND};
use swarm_simulator::handmade::{EPOCH_SECONDS, Request, agent, chat, request};
use swarm_stitcher::Rules;
use swarm_store::Options;

use crate::support::{Store, entries, files_holding};

const EPOCH: Nanos = EPOCH_SECONDS as Nanos * SECOND;

/// A turn and its model call, both of which hold `words`, in a short text and in a long one.
fn turn(number: u64, bot: &str, words: &str, start: f64) -> Request {
    let own =
        agent(2 * number, words, "done").of(bot).in_trace(number.into()).during(start, start + 1.0);
    let prompt = format!("{words} {}", "and so on ".repeat(30));
    request([
        &chat(2 * number + 1).under(&own).during(start, start + 1.0).saying(&prompt, "done"),
        &own,
    ])
}

#[test]
fn purge_leaves_nothing_on_a_shelf_that_spans_many_pages() {
    let store = Store::new();
    let collector = store.collect();
    for number in 1..=300 {
        let words = if number == 150 { "Zanzibar" } else { "keep me" };
        let noise = swarm_model::hermes::digest(&number.to_string());
        collector.send(&turn(number, "a", &format!("{words} {noise} {:x}", !noise), number as f64));
    }
    collector.stop();
    let is_on_a_shelf = || {
        let index = rusqlite::Connection::open(store.folder().join("index.sqlite")).unwrap();
        assert_eq!(index.query_one("PRAGMA freelist_count", [], |row| row.get(0)), Ok(0));
        let shelf: Vec<u8> =
            index.query_one("SELECT rows FROM contents", [], |row| row.get(0)).unwrap();
        assert!(shelf.len() > 4096);
        String::from_utf8_lossy(&zstd::decode_all(&shelf[..]).unwrap()).contains("Zanzibar")
    };
    assert!(is_on_a_shelf());
    assert_eq!(store.run(&["purge", "--yes", "--text", "zanzibar"]), "deleted 2 spans\n");
    assert!(!is_on_a_shelf());
}

#[test]
fn purge_removes_its_spans_from_every_file_and_a_resend_cannot_bring_them_back() {
    let turns = [turn(1, "a", "keep me", 0.0), turn(2, "b", "Zanzibar", 86_400.0)];
    let conditions: [&[&str]; 4] = [
        &["--tree", "0000000000000005"],
        &["--bot", "b"],
        &["--since", "2026-09-22"],
        &["--text", "zanzibar"],
    ];
    for condition in conditions {
        let store = Store::new();
        let collector = store.collect();
        turns.iter().for_each(|turn| collector.send(turn));
        collector.stop();
        let collector = store.collect();
        collector.send(&turns[1]);

        assert!(files_holding(&store.folder(), "Zanzibar").contains(&"index.sqlite".into()));
        assert!(store.fail(&[&["purge"], condition].concat()).contains("would delete 2 spans"));
        assert_eq!(store.run(&[&["purge", "--yes"], condition].concat()), "deleted 2 spans\n");
        drop(collector);
        let collector = store.collect();
        turns.iter().for_each(|turn| collector.send(turn));
        assert_eq!(files_holding(&store.folder(), "Zanzibar"), [""; 0], "{condition:?}");
        assert_eq!(
            store.sql("SELECT message, spans FROM trees"),
            [json!({"message": "keep me", "spans": 2})]
        );
    }
}

#[test]
fn purge_finds_text_that_runs_from_one_stored_piece_into_the_next() {
    let store = Store::new();
    let record = format!(r#"{{"ssn": "Alice{}"}}"#, " and so on".repeat(20));
    store.collect().send(&request([&agent(1, "go", "done").with("v", record)]));
    assert_eq!(store.run(&["purge", "--yes", "--text", r#""ssn": "Alice"#]), "deleted 1 span\n");
}

fn in_process(
    store: &Store,
    retention: Retention,
    segment_bytes: usize,
) -> (Collector, Arc<Index>) {
    let opened =
        swarm_store::Store::open(&store.folder(), Options { segment_bytes, ..Options::default() })
            .unwrap();
    let index = Arc::new(Index::open(opened, Rules::default()).unwrap());
    (Collector::new(index.clone(), Secrets::default(), retention).unwrap(), index)
}

/// Stores one turn at each of these days, with upkeep after each.
fn live_through(
    collector: &Collector,
    days: impl Iterator<Item = f64>,
    words: impl Fn(u64) -> String,
) {
    for (number, day) in (1..).zip(days) {
        let now = EPOCH + (day * DAY as f64) as Nanos;
        collector
            .ingest(
                turn(number, "a", &words(number), day * 86_400.0).encode_to_vec().into(),
                None,
                Source::Otlp,
                now,
            )
            .unwrap();
        collector.upkeep(now).unwrap();
    }
}

#[test]
fn retention_by_age_deletes_only_what_is_older() {
    let store = Store::new();
    let (collector, _) =
        in_process(&store, Retention { max_age: Some(3 * DAY), max_bytes: None }, 1 << 20);
    live_through(&collector, (0..10).map(f64::from), |number| format!("<day {number}>"));
    drop(collector);
    assert_eq!(
        store.value("SELECT string_agg(message, '' ORDER BY start_time) FROM trees"),
        "<day 7><day 8><day 9><day 10>"
    );
    assert_eq!(files_holding(&store.folder(), "<day 6>"), [""; 0]);
}

#[test]
fn retention_by_size_really_frees_the_space() {
    const LIMIT: u64 = 2 << 20;
    let store = Store::new();
    let (collector, _) =
        in_process(&store, Retention { max_age: None, max_bytes: Some(LIMIT) }, 256 << 10);
    live_through(&collector, (0..60).map(f64::from), |_| {
        hex::encode(Vec::from_iter((0..50_000).map(|_| rand::random::<u8>())))
    });
    drop(collector);
    assert!(bytes_in(&store.folder()) <= LIMIT);
    assert!((10..40).contains(&store.value("SELECT count(*) FROM trees").as_i64().unwrap()));
    assert_eq!(store.value("SELECT max(tree_id) FROM trees"), format!("{:016x}", 120));
}

/// `SWARM_FLUSHES` sets how many times in the year the team works. One every five minutes is 105120.
#[test]
fn a_quiet_year_leaves_few_files_and_deletes_nothing_unasked() {
    let flushes: u32 =
        std::env::var("SWARM_FLUSHES").map_or(365, |flushes| flushes.parse().unwrap());
    let store = Store::new();
    let (collector, index) =
        in_process(&store, Retention::default(), Options::default().segment_bytes);
    let days = (0..flushes).map(|flush| f64::from(flush) * 365.0 / f64::from(flushes));
    std::thread::scope(|scope| {
        let year =
            scope.spawn(|| live_through(&collector, days, |number| format!("request {number}")));
        while !year.is_finished() {
            let view = index.view().unwrap();
            let early = Vec::from_iter(0..view.snapshot().end().min(20));
            assert_eq!(view.snapshot().spans(&early).unwrap().len(), early.len());
        }
    });
    drop((collector, index));
    let segments = entries(&store.folder().join("spans")).len();
    assert!(segments <= 30, "{segments} segments");
    assert_eq!(store.value("SELECT count(*) FROM spans"), 2 * flushes);
}
