//! A view that holds only some of the text.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use reqwest::blocking::Response;
use swarm_simulator::handmade::Request;
use swarm_simulator::{NEEDLE, Workload};
use tempfile::TempDir;

use super::s3::S3;
use super::{hosts, import_turn, turn, view_folder, wait_for_spans};
use crate::export::stand_in::serve;
use crate::support::{Collector, Store, entries, files_holding};

/// It has room for no file.
fn without_cache(reader: Store) -> Store {
    reader.with("SWARM_CACHE_SIZE", "1B")
}

fn start_view(reader: &Store) -> Collector {
    Collector::start(reader.command(["view", "--ui", "127.0.0.1:0"]))
}

/// Unlike a command, this does not first bring the view up to date.
fn get(view: &Collector, reader: &Store, path: &str) -> Response {
    let token = fs::read_to_string(view_folder(reader).join("operator-token")).unwrap();
    view.get(path).bearer_auth(token.trim()).send().unwrap()
}

/// The files are listed before any is measured, so all that count were there at one time.
fn bytes_in(folder: &Path) -> u64 {
    entries(folder).iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

/// Writes a deployed team's requests to two folders, each bot's to one.
fn split_team(folder: &Path) -> [PathBuf; 2] {
    let mut team = Workload::Deployed.team(1, 1.0);
    (team.requests, team.concurrency, team.work.turns_per_request) = (12, 2, 1..=3);
    (team.work.system_prompt_len, team.work.tool_schema_len) = (3_000, 200);
    (team.work.needles, team.batching.delay) = (3, 10 * team.batching.delay);
    let halves = ["east", "west"].map(|name| folder.join(name));
    halves.iter().for_each(|half| fs::create_dir(half).unwrap());
    for (number, export) in team.simulate().enumerate() {
        let half = &halves[usize::from(export.bot.ends_with("-2"))];
        fs::write(half.join(format!("{number:04}.pb")), export.request.encode_to_vec()).unwrap();
    }
    halves
}

/// Each span that an export sends, by its id.
fn exported(store: &Store) -> String {
    let spans = Arc::new(Mutex::new(BTreeMap::new()));
    let received = spans.clone();
    let receive = move |body: Bytes| async move {
        let resources = Request::decode(body).unwrap().resource_spans.into_iter();
        let sent = resources.flat_map(|it| it.scope_spans).flat_map(|it| it.spans);
        received.lock().extend(sent.map(|span| (span.span_id.clone(), span)));
    };
    let (url, _runtime) = serve(Router::new().route("/v1/traces", post(receive)));
    store.run(&["export", "otlp", "--now", "--endpoint", &url]);
    format!("{:?}", spans.lock().values())
}

fn answers(store: &Store) -> Vec<String> {
    let widest = store.value("SELECT tree_id FROM trees ORDER BY bots DESC, tree_id LIMIT 1");
    let tree = widest.as_str().unwrap();
    let sql = |query| store.run(&["sql", "--format", "json", query]);
    vec![
        sql("SELECT * FROM trees ORDER BY tree_id"),
        sql("SELECT * FROM handoffs ORDER BY call_span_id"),
        sql("SELECT * FROM tree_spans ORDER BY span_id"),
        store.run(&["traces", "--tree", tree, "--json"]),
        store.run(&["traces", "--search", NEEDLE, "--json"]),
        store.run(&["export", "atif", "--tree", tree]),
        exported(store),
    ]
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_cache_a_tenth_of_the_bucket_gives_the_same_answers_and_stays_within_its_size() {
    let (mut s3, requests, whole) = (S3::new(), TempDir::new().unwrap(), Store::new());
    let mut published_bytes = 0;
    for half in split_team(requests.path()) {
        let host = s3.client().with("SWARM_SEGMENT_SIZE", "64KiB");
        host.import(&half);
        whole.import(&half);
        published_bytes += bytes_in(&host.folder().join("spans"));
        published_bytes += bytes_in(&host.folder().join("content"));
    }
    let limit = published_bytes / 10;
    let reader = s3.client().with("SWARM_CACHE_SIZE", format!("{limit}B"));
    assert!(reader.value("SELECT max(bots) FROM trees").as_u64() > Some(1));

    let cache = view_folder(&reader).join("content");
    let (reading, has_ended) = mpsc::channel::<()>();
    let watcher = std::thread::spawn(move || {
        let pause = || has_ended.recv_timeout(std::time::Duration::from_millis(2));
        let is_reading = |_: &u64| pause() == Err(mpsc::RecvTimeoutError::Timeout);
        std::iter::repeat_with(|| bytes_in(&cache)).take_while(is_reading).max()
    });
    for (number, (answer, expected)) in answers(&reader).iter().zip(answers(&whole)).enumerate() {
        assert!(expected.len() > 500 && *answer == expected, "{number}: {answer:.2000}");
    }
    drop(reading);
    let largest = watcher.join().unwrap().unwrap();
    assert!((limit / 2..=limit).contains(&largest), "{largest} of {limit}");

    let view = start_view(&reader);
    s3.kill();
    assert_eq!(get(&view, &reader, "/api/trees").status(), 200);
    let search = get(&view, &reader, &format!("/api/trees?search={NEEDLE}"));
    assert_eq!(search.status(), 503);
    assert!(search.text().unwrap().contains("cannot use s3://traces/our/team"));
}

#[test]
fn a_read_finds_text_whose_file_was_replaced_since_the_view_last_looked() {
    let shared = TempDir::new().unwrap();
    let [host, reader] = hosts(&shared);
    let reader = without_cache(reader);
    (1..=3).for_each(|number| import_turn(&host, number, "Zanzibar"));
    let view = start_view(&reader);
    // A fourth segment has them merged, and a new process leaves no replaced file in the bucket.
    import_turn(&host, 4, "Timbuktu");
    let published = entries(&shared.path().join("collectors")).remove(0);
    assert!(!published.join("content/00000000.parquet").exists());

    let tree = get(&view, &reader, "/api/trees/0000000000000002?bodies=true");
    assert_eq!(tree.status(), 200);
    assert!(tree.text().unwrap().contains("Zanzibar and so on"));
}

#[test]
fn text_that_is_damaged_or_missing_is_fetched_again_or_is_an_error() {
    let shared = TempDir::new().unwrap();
    let [host, reader] = hosts(&shared);
    import_turn(&host, 1, "Zanzibar");
    let query = "SELECT input FROM spans ORDER BY span_id";
    let inputs = reader.sql(query);
    let cached = entries(&view_folder(&reader).join("content")).remove(0);
    let whole = fs::read(&cached).unwrap();
    fs::write(&cached, "damage").unwrap();
    assert_eq!(reader.sql(query), inputs);

    let published = entries(&shared.path().join("collectors"))[0].join("content/00000000.parquet");
    fs::write(&published, "damage").unwrap();
    assert_eq!(reader.sql(query), inputs);
    let reader = without_cache(reader);
    assert!(reader.fail(&["sql", query]).contains("is damaged in the shared store"));
    fs::remove_file(&published).unwrap();
    assert!(reader.fail(&["traces", "--search", "zanzibar"]).contains("is gone from the shared"));
    assert_eq!(reader.value("SELECT count(*) FROM trees"), 1);

    fs::write(&published, whole).unwrap();
    assert_eq!(reader.sql(query), inputs);
}

#[test]
fn a_view_with_no_text_of_its_own_can_purge_by_text_and_keeps_the_rest() {
    let shared = TempDir::new().unwrap();
    let [host, purger, other] = hosts(&shared);
    let purger = without_cache(purger);
    let collector = host.collect();
    for (number, words) in (1..).zip(["Keep me.", "Zanzibar", "Go to Timbuktu."]) {
        collector.send(&turn(number, words));
    }
    wait_for_spans(&other, 6);
    assert!(
        files_holding(&view_folder(&other), "Zanzibar").iter().any(|it| it.contains("content"))
    );

    assert_eq!(purger.run(&["purge", "--yes", "--text", "zanzibar"]), "deleted 2 spans\n");
    let redact = ["purge", "--yes", "--redact", "--text", "timbuktu"];
    assert_eq!(purger.run(&redact), "redacted 2 spans\n");
    for reader in [&purger, &other] {
        assert_eq!(reader.value("SELECT count(*) FROM spans WHERE input LIKE '%so on%'"), 2);
        for word in ["Zanzibar", "Timbuktu"] {
            assert_eq!(files_holding(&reader.folder(), word), [""; 0]);
        }
    }
}
