//! Purge, retention and compaction.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use prost::Message;
use serde_json::json;
use swarm_collector::{Collector, Intake, Retention, Secrets, bytes_in};
use swarm_index::Index;
use swarm_model::Source;
use swarm_model::time::{DAY, Nanos, SECOND};
use swarm_simulator::handmade::{
    EPOCH_SECONDS, Request, agent, chat, handoff, request, span, tool,
};
use swarm_stitcher::Rules;
use swarm_store::Options;

use crate::support::{Store, entries, files_holding, wait_until};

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
        let noise = swarm_model::text::digest(&number.to_string());
        collector.send(&turn(number, "a", &format!("{words} {noise} {:x}", !noise), number as f64));
    }
    collector.stop();
    let is_on_a_shelf = || {
        let index = rusqlite::Connection::open(store.folder().join("index.sqlite")).unwrap();
        assert_eq!(index.query_one("PRAGMA freelist_count", [], |row| row.get(0)), Ok(0));
        let mut query = index.prepare("SELECT rows FROM contents").unwrap();
        let shelves = query.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap();
        let shelves = Vec::from_iter(shelves.map(Result::unwrap));
        assert!(shelves.iter().any(|shelf| shelf.len() > 4096));
        shelves.iter().any(|shelf| {
            String::from_utf8_lossy(&zstd::decode_all(&shelf[..]).unwrap()).contains("Zanzibar")
        })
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

#[test]
fn purge_finds_text_in_a_key_and_however_it_is_escaped() {
    let store = Store::new();
    let long = |text: &str| format!(r#"{{"note": "{text}{}"}}"#, " and so on".repeat(20));
    store.collect().send(&request([
        &span(1, "key").with("owner.R&D/Émile", 1),
        &span(2, "nested key").with("v", json!({"r&d/émile": true})),
        &span(3, "short").with("v", r#""R\u0026D\/\u00c9mile""#),
        &span(4, "long").with("v", long(r"R\\u0026D\\/\\u00C9mile")),
        &span(5, "kept").with("v", long("R&D")),
    ]));
    assert_eq!(store.run(&["purge", "--yes", "--text", "r&d/émile"]), "deleted 4 spans\n");
    assert_eq!(store.value("SELECT name FROM spans"), "kept");
}

#[test]
fn a_redaction_replaces_the_text_everywhere_and_keeps_the_trees() {
    let store = Store::new();
    let message =
        format!("Write to Jane@example.com or call 5550123. {}", "And so on. ".repeat(20));
    let asker = agent(1, &message, "done").of("a").during(0.0, 5.0);
    let reply = json!({"reply": "ok", "phone": 5550123});
    let call = handoff(2, "b", &message, &reply).under(&asker).during(1.0, 4.0);
    let answerer = agent(3, &message, "ok").of("b").in_trace(2).during(2.0, 3.98);
    let thought = chat(4).under(&answerer).during(2.0, 3.0).saying(&message, "ok").tokens(90, 10);
    let (collector, sent) = (store.collect(), request([&asker, &call, &answerer, &thought]));
    collector.send(&sent);
    let shape = "SELECT tree_id, turns, spans, input_tokens, cost_usd, status FROM trees";
    let before = store.sql(shape);
    assert_eq!(before.len(), 1);

    for text in ["jane@example.com", "5550123"] {
        assert_eq!(
            store.run(&["purge", "--yes", "--redact", "--text", text]),
            "redacted 4 spans\n"
        );
        collector.send(&sent);
    }
    assert_eq!(store.sql(shape), before);
    assert_eq!(store.value("SELECT count(*) FROM findings"), 0);
    assert_eq!(store.value("SELECT reply FROM handoffs"), "ok");
    let redacted =
        message.replace("Jane@example.com", "[redacted]").replace("5550123", "[redacted]");
    assert_eq!(store.value("SELECT trim(message) FROM handoffs"), redacted.trim());
    assert_eq!(files_holding(&store.folder(), "Jane@"), [""; 0]);
}

#[test]
fn a_purge_of_a_short_text_leaves_the_formats_own_words_and_the_counts() {
    for text in ["Ken", "Sage", "Art", "Stan", "Gen", "4821"] {
        let store = Store::new();
        let turn = |id: u64, message: &str| {
            let own = agent(id, message, "Done.").in_trace(id.into());
            [chat(id + 1).saying(message, "Done.").tokens(14_821, 4821).under(&own), own]
        };
        let spans = [turn(10, &format!("Call {text} today.")), turn(20, "Hello.")];
        store.collect().send(&request(spans.as_flattened()));
        let purge = ["purge", "--yes", "--redact", "--text", text];
        assert_eq!(store.run(&purge), "redacted 2 spans\n", "{text}");
        let turns = store.sql("SELECT message, reply, input_tokens FROM turns ORDER BY turn_id");
        let expected = |said| json!({"message": said, "reply": "Done.", "input_tokens": 14_821});
        assert_eq!(turns, ["Call [redacted] today.", "Hello."].map(expected), "{text}");
    }
}

#[test]
fn a_redaction_leaves_what_a_span_is_read_by() {
    let store = Store::new();
    let own = agent(1, "Claude, ring Al about claude-code.", "Done.");
    let call = span(2, "chat claude-sonnet-4")
        .with("gen_ai.operation.name", "chat")
        .tokens(900, 100)
        .with("gen_ai.response.model", "claude-sonnet-4@20250514");
    let lookup = tool(3, "lookup", &json!({}), &json!("ok")).with("gen_ai.tool.call.id", "call_7");
    store.collect().send(&request([&call.under(&own), &lookup.under(&own), &own]));
    let facts = "SELECT name, kind, model, input_tokens, tool_call_id FROM spans ORDER BY span_id";
    let before = store.sql(facts);
    for text in ["Claude", "Al"] {
        store.run(&["purge", "--yes", "--redact", "--text", text]);
    }
    assert_eq!(store.sql(facts), before);
    assert_eq!(
        store.value("SELECT message FROM trees"),
        "[redacted], ring [redacted] about [redacted]-code."
    );
    let refusal = store.fail(&["purge", "--yes", "--redact", "--text", "User"]);
    assert!(refusal.contains("give more of the text"), "{refusal}");
}

#[test]
fn a_purge_finds_text_in_an_id_and_in_json_that_was_put_in_a_url() {
    for (text, sent) in [
        ("4821", "user_4821"),
        ("Jürgen Z", "q=%22J%5Cu00fcrgen%20Z%22"),
        (r"C:\Users\jo", "q=%22C%3A%5C%5CUsers%5C%5Cjo%22"),
        ("ΟΔΟΣ", r"\u03bf\u03b4\u03bf\u03c2"),
    ] {
        let store = Store::new();
        store.collect().send(&request([&agent(1, "Go.", "Done.").with("url.query", sent)]));
        assert_eq!(store.run(&["purge", "--yes", "--redact", "--text", text]), "redacted 1 span\n");
    }
}

#[test]
fn a_span_that_was_open_at_a_redaction_ends_without_the_text() {
    let store = Store::new();
    let asked = || agent(1, "Ask Zanzibar", "ZANZIBAR agrees").of("a");
    store.import(&store.file("open.pb", request([&asked().open_since(0.0)]).encode_to_vec()));
    store.run(&["purge", "--yes", "--redact", "--text", "zanzibar"]);
    std::fs::remove_file(store.folder().join("redacting")).unwrap();
    let elsewhere = agent(2, "Ask zanZibar", "done").of("b").in_trace(2).during(9.0, 10.0);
    store.collect().send(&request([&asked().during(0.0, 1.0), &elsewhere]));
    assert_eq!(
        store.sql("SELECT message, reply, status FROM trees ORDER BY start_time"),
        [
            json!({"message": "Ask [redacted]", "reply": "[redacted] agrees", "status": "ok"}),
            json!({"message": "Ask zanZibar", "reply": "done", "status": "ok"}),
        ]
    );
    for spelling in ["Zanzibar", "ZANZIBAR", "zanzibar"] {
        assert_eq!(files_holding(&store.folder(), spelling), [""; 0]);
    }
}

#[test]
fn an_import_leaves_out_what_was_purged_and_succeeds() {
    let store = Store::new();
    store.import(&store.file("turn.pb", turn(1, "a", "Zanzibar", 0.0).encode_to_vec()));
    store.run(&["purge", "--yes", "--bot", "a"]);
    let again = store.command(["import", "turn.pb"]).output().unwrap();
    assert!(again.status.success());
    assert!(String::from_utf8_lossy(&again.stderr).contains("left out 2 spans"));
    assert_eq!(store.value("SELECT count(*) FROM spans"), 0);
}

#[test]
fn a_reader_keeps_no_purged_text_in_the_segments_files() {
    let store = Store::new();
    let (collector, index) = in_process(&store, Retention::default(), 1 << 20);
    live_through(&collector, [0.0, 1.0].into_iter(), |number| format!("<turn {number}>"));
    let reader = index.store().snapshot();
    let purge = swarm_collector::Purge { text: Some("<turn 1>".into()), ..Default::default() };
    assert_eq!(collector.purge(&purge).unwrap(), 2);
    assert_eq!(files_holding(&store.folder(), "<turn 1>"), [""; 0]);
    assert_eq!(reader.spans(&[0, 1, 2, 3]).unwrap().len(), 4);
}

#[test]
fn an_old_file_that_is_put_back_does_not_undo_a_purge() {
    let store = Store::new();
    store.import(&store.file("turn.pb", turn(1, "a", "Zanzibar", 0.0).encode_to_vec()));
    let paths = ["spans", "content"].map(|name| entries(&store.folder().join(name)).remove(0));
    let old = paths.map(|path| (std::fs::read(&path).unwrap(), path));
    store.run(&["purge", "--yes", "--text", "zanzibar"]);
    old.iter().for_each(|(bytes, path)| std::fs::write(path, bytes).unwrap());
    assert_eq!(store.value("SELECT count(*) FROM spans"), 0);
    assert_eq!(files_holding(&store.folder(), "Zanzibar"), [""; 0]);
}

#[test]
fn upkeep_deletes_the_purged_spans_of_a_file_that_makes_up_for_no_loss() {
    let store = Store::new();
    let (collector, index) = in_process(&store, Retention::default(), 1 << 20);
    live_through(&collector, [0.0, 1.0].into_iter(), |number| format!("<turn {number}>"));
    let paths = ["spans", "content"].map(|name| store.folder().join(name).join("00000000.parquet"));
    let old = paths.map(|path| (std::fs::read(&path).unwrap(), path));
    let purge = swarm_collector::Purge { text: Some("<turn 1>".into()), ..Default::default() };
    assert_eq!(collector.purge(&purge).unwrap(), 2);
    std::fs::remove_file(store.folder().join("spans/00000001.parquet")).unwrap();
    assert_eq!(index.store().check().unwrap().losses.len(), 1);

    old.iter().for_each(|(bytes, path)| std::fs::write(path, bytes).unwrap());
    collector.upkeep(EPOCH + DAY).unwrap();
    assert_eq!(files_holding(&store.folder(), "<turn 1>"), [""; 0]);
}

#[test]
fn purge_names_the_files_that_it_cannot_read() {
    let store = Store::new();
    store.import(&store.file("turn.pb", turn(1, "a", "Zanzibar", 0.0).encode_to_vec()));
    std::fs::remove_file(store.folder().join("spans/00000000.parquet")).unwrap();
    let purge = ["purge", "--text", "zanzibar"];
    let notes = store.fail(&purge);
    assert!(notes.contains("spans/00000000.parquet, which is missing"), "{notes}");
    assert!(notes.contains("content/00000000.parquet, whose segment lacks"), "{notes}");
    assert!(!notes.contains("setting a damaged file aside"), "{notes}");
    store.run(&["check", "--accept-loss"]);
    assert!(store.fail(&purge).contains("delete the store's `damaged` folder"));
    std::fs::remove_dir_all(store.folder().join("damaged")).unwrap();
    store.run(&purge);
}

#[test]
fn purge_refuses_a_folder_with_no_store() {
    assert!(Store::new().fail(&["purge", "--yes", "--bot", "a"]).contains("there is no store"));
}

#[test]
fn text_in_a_value_of_bytes_is_redacted() {
    let store = Store::new();
    let mut sent = request([&span(1, "step").with("v", "")]);
    let attributes = &mut sent.resource_spans[0].scope_spans[0].spans[0].attributes;
    let value = attributes.iter_mut().find(|it| it.key == "v").unwrap().value.as_mut().unwrap();
    value.value = Some(Value::BytesValue(b"\xffDear Jane Doe".into()));
    store.import(&store.file("bytes.pb", sent.encode_to_vec()));
    let redact = |text| store.run(&["purge", "--yes", "--redact", "--text", text]);
    assert_eq!(redact("jane doe"), "redacted 1 span\n");
    assert_eq!(redact("jane doe"), "redacted 0 spans\n");
    assert_eq!(redact("dear [redacted]"), "redacted 1 span\n");
}

#[test]
fn a_redaction_that_is_killed_says_so_and_is_finished_at_the_next_start() {
    let store = Store::new();
    let collector = store.collect();
    collector.send(&turn(1, "a", "Zanzibar", 0.0));
    assert_eq!(store.value("SELECT message FROM trees"), "Zanzibar");
    let reader = rusqlite::Connection::open(store.folder().join("index.sqlite")).unwrap();
    reader.execute_batch("BEGIN; SELECT count(*) FROM progress").unwrap();

    let mut purge = store.command(["purge", "--yes", "--redact", "--text", "Zanzibar"]);
    let mut purge = purge.stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(purge.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(notes.any(|note| note.contains("still purging")));
    wait_until("the purge has begun", || store.folder().join("unfinished-purge").exists());
    drop(collector);
    assert!(notes.any(|note| note.contains("may be half done")));
    assert!(!purge.wait().unwrap().success());
    drop(reader);

    assert_eq!(store.value("SELECT message FROM trees"), "[redacted]");
    assert_eq!(files_holding(&store.folder(), "Zanzibar"), [""; 0]);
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
    let intake = Intake::new(&store.folder(), Secrets::default(), None).unwrap();
    (Collector::new(index.clone(), intake.into(), retention).unwrap(), index)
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
            .intake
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
