mod mirrors;
mod reading;
mod recovery;
mod repeats;
mod rereading;

use std::fs;

use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use swarm_model::Span;
use swarm_simulator::handmade::{self, attribute, chat, span};
use tempfile::TempDir;

use super::*;
use crate::grams::Grams;

fn open(folder: &TempDir) -> Store {
    Store::open(folder.path(), Options::default()).unwrap()
}

fn batch(request: Vec<u8>) -> std::result::Result<Batch, PackError> {
    Batch::new(request.into(), Envelope::default())
}

fn append(store: &Store, span: &handmade::Span) {
    store.append(batch(handmade::request([span]).encode_to_vec()).unwrap()).unwrap();
}

fn spans(store: &Store) -> Vec<Span> {
    let snapshot = store.snapshot();
    let stored = snapshot.spans(&Vec::from_iter(0..snapshot.end())).unwrap();
    stored.into_iter().map(|(_, span)| span).collect()
}

fn ids(store: &Store) -> Vec<u64> {
    spans(store).iter().map(|span| span.head.span_id.0).collect()
}

fn files_in(folder: &TempDir, name: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder.path().join(name)).unwrap();
    itertools::sorted(entries.map(|entry| entry.unwrap().path())).collect()
}

fn flip_byte(path: &Path, choose: fn(usize) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let position = choose(bytes.len());
    bytes[position] ^= 0x55;
    fs::write(path, bytes).unwrap();
}

/// Text that does not compress.
fn noise(seed: u64, bytes: usize) -> String {
    let word =
        |at: u64| format!("{:x} ", xxhash_rust::xxh3::xxh3_64_with_seed(&at.to_le_bytes(), seed));
    (0..bytes as u64 / 17).map(word).collect()
}

fn any_text() -> impl Strategy<Value = String> {
    let raw = || "(?s)[\\x00-\\x08\"\\\\a-c\\n é😀]{0,150}";
    let transcript = (raw(), raw()).prop_map(|(a, b)| format!("system: {a}\n\nuser: {b}"));
    let messages = prop::collection::vec(raw(), 0..4).prop_map(|texts| json!(texts).to_string());
    prop_oneof![raw(), raw().prop_map(|text| format!("[{text}")), transcript, messages]
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        prop_oneof![0..3_i64, any::<i64>()].prop_map(Value::from),
        prop_oneof![Just(1.0), prop::num::f64::NORMAL].prop_map(Value::from),
        any_text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 4, |inner| {
        let members = prop::collection::vec((any_text(), inner.clone()), 0..4);
        prop_oneof![
            prop::collection::vec(inner, 0..4).prop_map(Value::from),
            members.prop_map(Value::from_iter)
        ]
    })
}

fn seeded(cases: u32) -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if std::env::var_os("PROPTEST_CASES").is_some() {
        config
    } else {
        ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), ..config }
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn values_read_back_from_memory_log_and_parquet(values in prop::collection::vec(any_value(), 1..6), id in any_text()) {
        let folder = TempDir::new().unwrap();
        let read = |store: &Store| Vec::from_iter(spans(store).iter().map(|span| span.body.attributes["v"].clone()));
        let store = open(&folder);
        for value in &values {
            append(&store, &chat(1).tokens(1, 2).with("session.id", id.clone()).with("v", json!([value, id])));
        }
        let expected = Vec::from_iter(values.iter().map(|value| json!([value, id])));
        prop_assert_eq!(&read(&store), &expected);
        drop(store);
        let store = open(&folder);
        prop_assert_eq!(&read(&store), &expected);
        store.flush().unwrap();
        prop_assert_eq!(&read(&store), &expected);
    }

    #[test]
    fn spans_that_share_attributes_read_back_as_they_do_when_sent_alone(
        values in prop::collection::vec(prop_oneof![any_value(), Just(json!("short")), Just(json!(7))], 3),
        choices in prop::collection::vec(prop::collection::vec((0..4_usize, 0..3_usize), 0..20), 1..12),
    ) {
        let keys = ["session.id", "gen_ai.usage.input_tokens", "gen_ai.tool.name", "v"];
        let sent = Vec::from_iter(choices.iter().zip(1..).map(|(chosen, id)| {
            let mut sent = span(id, "x");
            sent.otlp.attributes.extend(chosen.iter().map(|(key, value)| attribute(keys[*key], &values[*value])));
            sent
        }));
        let folders = [TempDir::new().unwrap(), TempDir::new().unwrap()];
        let [together, alone] = folders.each_ref().map(open);
        together.append(batch(handmade::request(&sent).encode_to_vec()).unwrap()).unwrap();
        sent.iter().for_each(|span| append(&alone, span));
        prop_assert_eq!(spans(&together), spans(&alone));
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_damaged_request_is_read_as_prost_reads_it_or_refused(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut sample = chat(1).tokens(5, 6).saying(&noise(1, 120), "no").with("v", json!({"a": [1.5, true]})).failed("oh");
        sample.otlp.events.push(Event { name: "e".into(), attributes: vec![attribute("k", &json!(1))], ..Event::default() });
        sample.otlp.links.push(Link { trace_id: vec![1; 16], span_id: vec![2; 8], ..Link::default() });
        let mut bytes = handmade::request([&sample, &span(2, "other")]).encode_to_vec();
        for (position, byte) in edits {
            *position.get_mut(&mut bytes) = byte;
        }
        if let (Ok(ours), Ok(theirs)) = (batch(bytes.clone()), handmade::Request::decode(&bytes[..])) {
            let theirs = theirs.resource_spans.iter().flat_map(|resource| &resource.scope_spans).flat_map(|scope| &scope.spans);
            let names = Vec::from_iter(theirs.map(|span| span.name.as_str()));
            prop_assert_eq!(ours.spans() + ours.rejected().count, names.len());
            let rows = ours.rows();
            prop_assert!((0..rows.count()).all(|row| names.contains(&rows.head(row).name)));
        }
    }
}

#[test]
fn the_types_that_json_lacks_are_kept() {
    let mut odd = span(1, "odd").with("twice", 1).with("twice", 2);
    for (key, value) in [
        ("bytes", Any::BytesValue(vec![0, 255])),
        ("infinite", Any::DoubleValue(f64::NEG_INFINITY)),
    ] {
        odd.otlp.attributes.push(KeyValue {
            key: key.into(),
            value: Some(AnyValue { value: Some(value) }),
            ..KeyValue::default()
        });
    }
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    append(&store, &odd);
    let expected =
        json!({"twice": 2, "bytes": {"$bytes": "AP8="}, "infinite": {"$double": "-Infinity"}});
    assert_eq!(Value::Object(spans(&store).remove(0).body.attributes), expected);
}

#[test]
fn long_json_reads_back_as_text_wherever_it_stands() {
    let text = json!([{"content": noise(2, 200)}]).to_string();
    let attributes = vec![attribute("k", &json!([text, -1]))];
    let mut odd = span(1, "odd").with("k", text.clone()).failed(&text);
    odd.otlp.trace_state = text.clone();
    odd.otlp.events.push(Event {
        name: text.clone(),
        attributes: attributes.clone(),
        ..Event::default()
    });
    odd.otlp.links.push(Link { attributes, ..Link::default() });
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    append(&store, &odd);
    let body = spans(&store).remove(0).body;
    assert_eq!([&body.status_message, &body.trace_state, &body.events[0].name], [&text; 3]);
    assert_eq!(body.attributes["k"], text);
    assert_eq!(
        [&body.events[0].attributes["k"], &body.links[0].attributes["k"]],
        [&json!([text, -1]); 2]
    );
}

#[test]
fn a_span_that_cannot_be_read_is_rejected_alone() {
    let nested = (0..33).fold(json!(1), |inner, _| json!([inner]));
    let (deep, garbled) = (span(2, "deep").with("v", nested), span(3, "garbled").with("v", "????"));
    let of_garbled_bot = span(5, "sound").of("????");
    let sent = [&span(1, "first"), &deep, &garbled, &span(4, "last"), &of_garbled_bot];
    let mut request = handmade::request(sent).encode_to_vec();
    for start in Vec::from_iter(memchr::memmem::find_iter(&request, "????")) {
        request[start] = 0xff;
    }
    let (folder, batch) = (TempDir::new().unwrap(), batch(request).unwrap());
    assert_eq!(batch.rejected().count, 3);
    open(&folder).append(batch).unwrap();
    assert_eq!(ids(&open(&folder)), [1, 4]);
}

#[test]
fn text_that_is_only_repeated_still_fills_the_log() {
    let folder = TempDir::new().unwrap();
    let options = Options { segment_bytes: 1 << 20, ..Options::default() };
    let (store, prompt) = (Store::open(folder.path(), options).unwrap(), noise(1, 500_000));
    for id in 1..=100 {
        append(&store, &span(id, "step").with("v", prompt.as_str()));
    }
    let log_bytes = fs::metadata(&files_in(&folder, "log")[0]).unwrap().len();
    assert!(!files_in(&folder, "spans").is_empty() && log_bytes < 32 << 20);
}

#[test]
fn a_log_cut_at_any_byte_recovers_what_came_before() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    let ends = [1, 2, 3].map(|id| {
        append(&store, &span(id, "step"));
        fs::metadata(&files_in(&folder, "log")[0]).unwrap().len() as usize
    });
    drop(store);
    let log = files_in(&folder, "log").remove(0);
    let whole = fs::read(&log).unwrap();
    for length in 0..=whole.len() {
        files_in(&folder, "log").iter().for_each(|file| fs::remove_file(file).unwrap());
        fs::write(&log, &whole[..length]).unwrap();
        // As after power loss, when neither of these had got further than the log.
        for name in ["high-water", "manifest.json"] {
            fs::remove_file(folder.path().join(name)).unwrap();
        }
        append(&open(&folder), &span(9, "later"));
        let kept = (1..=3).take(ends.iter().filter(|end| **end <= length).count());
        assert_eq!(ids(&open(&folder)), Vec::from_iter(kept.chain([9])), "cut at {length}");
    }
    assert!(!folder.path().join("damaged").exists());
}

#[test]
fn damage_inside_the_log_is_set_aside_and_the_rest_is_read() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    [1, 2, 3].iter().for_each(|id| append(&store, &span(*id, "step")));
    drop(store);
    flip_byte(&files_in(&folder, "log")[0], |length| length / 2);
    assert_eq!(ids(&open(&folder)), [1, 3]);
    assert_eq!(files_in(&folder, "damaged/log").len(), 1);
    assert_eq!(ids(&open(&folder)), [1, 3]);
}

#[test]
fn a_damaged_segment_is_named_then_set_aside() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    for id in [1, 2] {
        append(&store, &span(id, "step"));
        store.flush().unwrap();
    }
    drop(store);
    let victim = files_in(&folder, "spans").remove(0);
    flip_byte(&victim, |_| 30);
    let store = open(&folder);
    assert!(matches!(store.snapshot().spans(&[0, 1]), Err(Error::Damaged(path)) if path == victim));
    assert!(store.set_damaged_aside().unwrap());
    assert_eq!(ids(&store), [2]);
    assert_eq!(files_in(&folder, "damaged/spans").len(), 1);
}

#[test]
fn a_crash_around_the_commit_leaves_each_record_once() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    append(&store, &span(1, "step"));
    let [log, manifest] = [files_in(&folder, "log").remove(0), folder.path().join("manifest.json")]
        .map(|path| (fs::read(&path).unwrap(), path));
    store.flush().unwrap();
    drop(store);
    // After the commit, the log is not yet trimmed; before it, the manifest is the old one too.
    for not_yet_replaced in [vec![&log], vec![&log, &manifest]] {
        not_yet_replaced.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        assert_eq!(ids(&open(&folder)), [1]);
    }
    assert_eq!([files_in(&folder, "spans").len(), files_in(&folder, "log").len()], [1, 0]);
}

#[test]
fn a_store_from_a_newer_version_is_left_untouched() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    append(&store, &span(1, "step"));
    store.flush().unwrap();
    assert!(matches!(Store::open(folder.path(), Options::default()), Err(Error::InUse(_))));
    drop(store);
    let manifest = folder.path().join("manifest.json");
    fs::write(&manifest, r#"{"format": 99}"#).unwrap();
    assert!(matches!(
        Store::open(folder.path(), Options::default()),
        Err(Error::Newer { format: 99, .. })
    ));
    assert_eq!(files_in(&folder, "spans").len(), 1);
}

#[test]
fn a_failed_write_loses_nothing_and_the_next_one_succeeds() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    append(&store, &span(1, "step"));
    // A file stands where a folder is needed.
    let obstruct = |name: &str, work: &dyn Fn() -> bool| {
        let (path, moved) = (folder.path().join(name), folder.path().join("moved"));
        fs::rename(&path, &moved).and_then(|()| fs::write(&path, "")).unwrap();
        assert!(!work());
        fs::remove_file(&path).and_then(|()| fs::rename(&moved, &path)).unwrap();
    };
    obstruct("content", &|| store.flush().is_ok());
    obstruct("log", &|| {
        store
            .append(batch(handmade::request([&span(2, "refused")]).encode_to_vec()).unwrap())
            .is_ok()
    });
    append(&store, &span(3, "step"));
    assert_eq!(ids(&store), [1, 3]);
    store.flush().unwrap();
    drop(store);
    assert_eq!(ids(&open(&folder)), [1, 3]);
}

#[test]
fn a_repeated_prompt_is_stored_once_and_goes_with_its_last_span() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    let (prompt, disk_bytes) =
        (noise(1, 1 << 20), || store.snapshot().parts().iter().map(Part::disk_bytes).sum::<u64>());
    append(&store, &span(1, "bare"));
    for id in 2..=9 {
        append(&store, &chat(id).saying(&prompt, &noise(id, 200)));
        if id % 2 == 1 {
            store.flush().unwrap();
        }
    }
    let before = (spans(&store), store.snapshot());
    store.compact().unwrap();
    assert_eq!(spans(&store), before.0);
    assert!((400_000..700_000).contains(&disk_bytes()), "{}", disk_bytes());
    assert_eq!(
        before.1.spans(&[8]).unwrap().len(),
        1,
        "a snapshot outlives its files' replacement"
    );
    drop(before);

    store.remove(&[1, 2, 3, 4, 5, 6, 7]).unwrap();
    assert_eq!(ids(&store), [1, 9]);
    store.remove(&[8]).unwrap();
    assert!(disk_bytes() < 20_000);
    assert_eq!(files_in(&folder, "content").len(), 1);
}

#[test]
fn search_finds_text_at_any_depth_of_escaping() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    let phrase = "said \"héllo\"\nand left";
    let long = format!("{} {phrase}", noise(1, 200));
    append(&store, &span(1, "short").with("v", phrase));
    append(
        &store,
        &chat(2).saying(&json!({"result": long}).to_string().replace('é', "\\u00e9"), ""),
    );
    append(&store, &span(3, "other").with("v", noise(1, 200)));
    let needle = Needle::new(&phrase.to_uppercase()).unwrap();
    assert_eq!(store.snapshot().parts()[0].search(&needle).unwrap(), [0, 1]);
    store.flush().unwrap();
    assert_eq!(store.snapshot().parts()[0].search(&needle).unwrap(), [0, 1]);
}

#[test]
fn filters_skip_most_of_a_segment_and_nothing_that_holds_the_text() {
    let mut random = StdRng::seed_from_u64(1);
    let mut word = || String::from_iter((0..12).map(|_| random.random_range('g'..='z')));
    let words = Vec::from_iter((0..3000).map(|_| (word(), word())));
    let chats = Vec::from_iter((1..).zip(&words).map(|(id, (in_piece, in_body))| {
        chat(id).saying(&format!("{} {in_piece}", noise(id, 1000)), "").with("v", in_body.as_str())
    }));
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    for some in chats.chunks(700) {
        store.append(batch(handmade::request(some).encode_to_vec()).unwrap()).unwrap();
    }
    store.flush().unwrap();

    let snapshot = store.snapshot();
    let part = &snapshot.parts()[0];
    for (seq, (in_piece, in_body)) in (0..).zip(&words).step_by(73).chain([(2999, &words[2999])]) {
        for word in [in_piece, in_body] {
            let needle = Needle::new(&word[1..].to_uppercase()).unwrap();
            assert_eq!(part.search(&needle).unwrap(), [seq], "{word}");
        }
    }
    let candidates = |word| part.segment().unwrap().candidates(&Grams::of(word)).unwrap().unwrap();
    let (of_piece, of_body) = (candidates(&words[1000].0), candidates(&words[1000].1));
    assert!(of_piece.pieces.len() < 1500 && of_piece.rows.is_empty());
    assert!(of_body.rows.len() < 1500 && of_body.pieces.is_empty());
}

#[test]
fn a_needle_is_found_however_its_characters_were_escaped() {
    for (needle, text) in [
        ("дождь", r"\u0414\u043e\u0436\u0434\u044c"),
        ("r&d/émile", r"R\\u0026D\\\/\\u00C9mile"),
        ("jane@example.com", "?to=jane%40example.com"),
        ("Jane Doe", "?to=Jane+Doe"),
        ("José Muñoz", "Jose\u{301} Mun\\u0303oz"),
        ("Jose\u{301}", "JOSÉ"),
        ("Hauptstraße", "HAUPTSTRASSE"),
        ("Işık", "IŞIK"),
        ("Doe, Jörg", "?to=Doe%252C%2BJ%25C3%25B6rg"),
        (r"C:\new 😀", r"C:\\\\new \\ud83d\\ude00"),
    ] {
        assert_eq!(
            Needle::new(needle).unwrap().replace_in(text, "").trim_start_matches("?to="),
            ""
        );
    }
}

#[test]
fn a_needle_is_not_found_in_part_of_an_escape() {
    let in_json = |text: &str| json!({ "t": text }).to_string();
    let needle = Needle::new("nancy").unwrap();
    for (mut text, mut redacted) in [("line\nancy, Nancy", "line\nancy, *"), (r"C:\nancy", r"C:\*")]
        .map(|(text, redacted)| (text.to_owned(), redacted.to_owned()))
    {
        for _ in 0..4 {
            assert_eq!(needle.replace_in(&text, "*"), redacted);
            (text, redacted) = (in_json(&text), in_json(&redacted));
        }
    }
    assert!(!Needle::new("e9t").unwrap().is_in(r#"["\u00e9t\u00e9"]"#));
}

#[test]
fn appends_and_flushes_go_on_while_a_segment_is_rewritten() {
    let folder = TempDir::new().unwrap();
    // So small that each append has to flush.
    let store =
        Store::open(folder.path(), Options { segment_bytes: 1, ..Options::default() }).unwrap();
    append(&store, &span(1, "step"));
    store.redact(&[0], &|_| (2..=4).for_each(|id| append(&store, &span(id, "step")))).unwrap();
    assert_eq!(ids(&store), [1, 2, 3, 4]);
}
