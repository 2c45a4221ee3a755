//! `kill -9` under load. `SWARM_KILLS` sets how many times.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::{env, fs, io, thread};

use prost::Message;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use swarm_simulator::handmade::{Request, agent, chat, handoff, request};

use crate::support::logs::{line, logs};
use crate::support::{PROTOBUF, Store, wait_until};

const SENDERS: usize = 3;
const KILLS_PER_STORE: usize = 10;
const SPANS_PER_REQUEST: usize = 4;

/// One whole tree across two bots.
fn conversation(number: u64) -> Request {
    let (id, start, message) = (
        number * 10 + 10,
        number as f64 * 7.0,
        format!("task {number}. {}", "Some words. ".repeat(20)),
    );
    let asker = agent(id, "go", "done").of("a").in_trace(id.into()).during(start, start + 5.0);
    let call = handoff(id + 1, "b", &message, &json!({"reply": "ok"}))
        .under(&asker)
        .during(start + 1.0, start + 4.0);
    let answerer = agent(id + 2, &message, "ok")
        .of("b")
        .in_trace((id + 2).into())
        .during(start + 2.0, start + 3.98);
    request([
        &chat(id + 3).under(&answerer).during(start + 2.0, start + 3.0).tokens(9, 1),
        &asker,
        &call,
        &answerer,
    ])
}

/// Sends from several threads while trees are read, and kills the collector in the middle of that.
/// Returns the conversations that were acknowledged, each after a log record of its number.
fn load_and_kill(store: &Store, next: &AtomicU64, random: &mut StdRng) -> Vec<u64> {
    let collector = store.collect();
    let (client, token) = (collector.client.clone(), store.operator_token());
    let (ingest, listing) =
        (format!("{}/v1/traces", collector.http), format!("{}/api/trees?limit=1", collector.ui));
    let log_ingest = format!("{}/v1/logs", collector.http);
    let (acknowledge, acknowledged) = mpsc::channel();
    thread::scope(|scope| {
        for acknowledge in vec![acknowledge; SENDERS] {
            let (client, ingest, log_ingest) = (&client, &ingest, &log_ingest);
            scope.spawn(move || {
                for number in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)) {
                    let post_log = client.post(log_ingest).json(&logs([line(&number.to_string())]));
                    let post = client
                        .post(ingest)
                        .header("content-type", PROTOBUF)
                        .body(conversation(number).encode_to_vec());
                    for post in [post_log, post] {
                        let Ok(response) = post.send() else { return };
                        assert_eq!(response.status(), 200);
                    }
                    acknowledge.send(number).unwrap();
                }
            });
        }
        scope.spawn(|| {
            while let Ok(response) = client.get(&listing).bearer_auth(&token).send() {
                assert_eq!(response.status(), 200);
            }
        });
        let early = Vec::from_iter(acknowledged.iter().take(random.random_range(1..40)));
        drop(collector);
        early.into_iter().chain(acknowledged).collect()
    })
}

#[test]
fn every_acknowledged_span_and_log_record_is_there_once_and_the_trees_are_those_of_a_rebuild() {
    let kills: usize = env::var("SWARM_KILLS").map_or(20, |kills| kills.parse().unwrap());
    let mut random = StdRng::seed_from_u64(4);
    for _ in 0..kills.div_ceil(KILLS_PER_STORE) {
        // Segments are tiny, so that most kills land in a flush, a compaction or a stitch.
        let (store, next) = (Store::new().with("SWARM_SEGMENT_SIZE", "16KiB"), AtomicU64::new(0));
        let acknowledged = Vec::from_iter(
            (0..KILLS_PER_STORE).flat_map(|_| load_and_kill(&store, &next, &mut random)),
        );

        let trees = "SELECT tree_id, turns, spans, input_tokens FROM trees ORDER BY tree_id";
        let found = store.sql(trees);
        let roots: HashSet<_> =
            found.iter().map(|tree| tree["tree_id"].as_str().unwrap()).collect();
        assert!(
            acknowledged
                .iter()
                .all(|number| roots.contains(&*format!("{:016x}", number * 10 + 10)))
        );
        assert!(
            found
                .iter()
                .all(|tree| [&tree["turns"], &tree["spans"], &tree["input_tokens"]] == [2, 4, 9]),
            "{found:?}"
        );
        let logged = store.sql("SELECT CAST(body AS bigint) AS number FROM logs");
        assert!(acknowledged.iter().all(|number| logged.contains(&json!({ "number": number }))));
        let status: Value = serde_json::from_str(&store.run(&["store", "--json"])).unwrap();
        assert_eq!(
            (&status["records"], &status["damaged_bytes"]),
            (&json!(found.len() * SPANS_PER_REQUEST + logged.len()), &json!(0))
        );
        fs::remove_file(store.folder().join("index.sqlite")).unwrap();
        assert_eq!(store.sql(trees), found);
    }
}

#[test]
fn a_damaged_segment_is_set_aside_and_the_rest_stays_readable() {
    let store = Store::new();
    for number in 0..2 {
        let collector = store.collect();
        collector.send(&conversation(number));
        collector.stop();
    }
    fs::write(store.folder().join("spans/00000000.parquet"), "bit rot").unwrap();
    assert!(store.fail(&["sql", "SELECT name FROM spans"]).contains("00000000.parquet is damaged"));
    assert_eq!(store.value("SELECT count(*) FROM tree_spans"), SPANS_PER_REQUEST);
    assert_eq!(
        fs::read(store.folder().join("damaged/spans/00000000.parquet")).unwrap(),
        b"bit rot"
    );
}

/// A file system of 140 MiB, mounted on a store's folder.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn under(store: &Store) -> Self {
        fs::create_dir(store.folder()).unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", "size=140m", "tmpfs"]).arg(store.folder());
        assert!(mount.status().unwrap().success());
        Self(store.folder())
    }

    fn filler(&self) -> PathBuf {
        self.0.join("filler")
    }

    /// Leaves no byte free.
    fn fill(&self) {
        let mut filler = fs::File::options().create(true).append(true).open(self.filler()).unwrap();
        assert!(io::copy(&mut io::repeat(1), &mut filler).is_err());
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(&self.0).status();
    }
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn with_no_byte_free_a_store_still_opens_and_purges() {
    for is_running in [false, true] {
        let store = Store::new();
        let disk = SmallDisk::under(&store);
        let collector = store.collect();
        (0..2).for_each(|number| collector.send(&conversation(number)));
        let ballast = store.folder().join("ballast");
        wait_until("room is put by", || ballast.metadata().is_ok_and(|file| file.len() > 0));
        let _running = is_running.then_some(collector);
        disk.fill();
        assert_eq!(store.run(&["purge", "--yes", "--text", "task 1."]), "deleted 2 spans\n");
        assert_eq!(store.value("SELECT count(*) FROM spans"), 2 * SPANS_PER_REQUEST - 2);
    }
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_refuses_retryably_keeps_reading_and_recovers() {
    let store = Store::new();
    let disk = SmallDisk::under(&store);
    let collector = store.collect();
    collector.send(&conversation(0));
    // A read stitches what is new, and that needs room.
    assert_eq!(store.value("SELECT count(*) FROM trees"), 1);

    disk.fill();
    let refused = collector.request(&conversation(1)).send().unwrap();
    assert_eq!(
        (refused.status().as_u16(), refused.headers().contains_key("retry-after")),
        (503, true)
    );
    assert_eq!(store.value("SELECT count(*) FROM spans"), SPANS_PER_REQUEST);

    fs::remove_file(disk.filler()).unwrap();
    collector.send(&conversation(1));
    assert_eq!(store.value("SELECT count(*) FROM trees"), 2);
}
