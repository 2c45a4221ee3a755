//! Collectors that share a store, and SQL on a cluster.

mod cache;
#[cfg(feature = "cluster")]
mod cluster;
mod folder;
mod outages;
mod s3;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Child;

use prost::Message;
use swarm_simulator::handmade::{Request, agent, chat, request};
use tempfile::TempDir;

use crate::support::{Store, corpus, entries, wait_until};

/// Dropping one is `kill -9`.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A turn of two spans, both of which hold `words`.
fn turn(number: u64, words: &str) -> Request {
    let start = number as f64;
    let own = agent(2 * number, words, "done").in_trace(number.into()).during(start, start + 0.5);
    let prompt = format!("{words} {}", "and so on ".repeat(30));
    request([
        &chat(2 * number + 1).under(&own).during(start, start + 0.5).saying(&prompt, "done"),
        &own,
    ])
}

fn import_turn(host: &Store, number: u64, words: &str) {
    host.import(&host.file("turn.pb", turn(number, words).encode_to_vec()));
}

fn hosts<const N: usize>(shared: &TempDir) -> [Store; N] {
    let url = format!("file://{}", shared.path().display());
    std::array::from_fn(|_| Store::new().with("SWARM_STORE", &url))
}

fn view_folder(reader: &Store) -> PathBuf {
    entries(&reader.folder().join("views")).remove(0)
}

#[track_caller]
fn wait_for_spans(reader: &Store, count: u64) {
    wait_until("the spans are published", || reader.value("SELECT count(*) FROM spans") == count);
}

/// Sends a `storm` recording through two collectors, each bot to one, and returns a store with all.
fn split_storm(recording: &Path, hosts: [Store; 2]) -> Store {
    let collectors = hosts.each_ref().map(Store::collect);
    let files = entries(&corpus().join("hermes").join(recording).join("storm"));
    let mut sent = [0, 0];
    for file in files.iter().filter(|file| file.extension().is_some_and(|end| end == "pb")) {
        let request = fs::read(file).unwrap();
        let is_from = |service: &str| memchr::memmem::find(&request, service.as_bytes()).is_some();
        let host = usize::from(is_from("hermes-reviewer") || is_from("hermes-qa"));
        sent[host] += 1;
        collectors[host].send_bytes(request);
    }
    assert!(sent.iter().all(|requests| *requests > 5), "{sent:?}");
    collectors.into_iter().for_each(|collector| collector.stop());
    let whole = Store::new();
    whole.import(files[0].parent().unwrap());
    whole
}
