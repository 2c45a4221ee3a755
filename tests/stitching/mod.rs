//! The store, the index and the reader together, in this process.

mod findings;
mod health;
mod links;
mod listing;
mod order;
mod pure;
mod routines;
mod trees;
mod twins;

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use swarm_index::Index;
use swarm_model::time::{DAY, LATEST, Nanos, SECOND};
use swarm_query::outline::Outline;
use swarm_query::sql::Limits;
use swarm_query::{Detail, Reader};
use swarm_simulator::handmade::{self, EPOCH_SECONDS, Request, Span};
use swarm_stitcher::{Rules, Tree};
use swarm_store::{Batch, Envelope, Options, Store};
use tempfile::TempDir;

const EPOCH: Nanos = EPOCH_SECONDS as Nanos * SECOND;

struct Stitched {
    index: Arc<Index>,
    reader: Reader,
    folder: TempDir,
}

impl Stitched {
    fn new(rules: Rules) -> Self {
        Self::open(TempDir::new().unwrap(), rules)
    }

    fn open(folder: TempDir, rules: Rules) -> Self {
        let index = Arc::new(
            Index::open(Store::open(folder.path(), Options::default()).unwrap(), rules).unwrap(),
        );
        let reader = Reader::new(
            index.clone(),
            Limits { memory_bytes: 1 << 28, time: Duration::from_secs(120) },
        );
        Self { index, reader, folder }
    }

    fn restart(self) -> Self {
        drop((self.index, self.reader));
        Self::open(self.folder, Rules::default())
    }

    fn of(spans: &[Span]) -> Self {
        let stitched = Self::new(Rules::default());
        stitched.add(spans);
        stitched
    }

    fn add(&self, spans: &[Span]) {
        self.append(&handmade::request(spans), None);
    }

    fn append(&self, request: &Request, sender: Option<&str>) {
        let envelope = Envelope { sender: sender.map(Into::into), ..Envelope::default() };
        self.index
            .store()
            .append(Batch::new(request.encode_to_vec().into(), envelope).unwrap())
            .unwrap();
    }

    /// In order of start.
    fn trees(&self) -> Vec<Tree> {
        self.trees_and_plumbing().into_iter().filter(|tree| !tree.is_plumbing()).collect()
    }

    fn trees_and_plumbing(&self) -> Vec<Tree> {
        let view = self.reader.view().unwrap();
        let roots = view.trees_active(0..LATEST, true).unwrap();
        let mut trees = swarm_query::load(&view, &roots, Detail::Whole).unwrap();
        trees.sort_by_key(|tree| (tree.summary.start_time, tree.summary.tree_id));
        trees
    }

    /// The trees as `swarm traces` draws them a day later, without their ids.
    fn outline(&self) -> String {
        let outlines = self.trees().into_iter().map(|tree| {
            let tree =
                self.reader.tree(&tree.summary.tree_id.to_string(), false, EPOCH + DAY).unwrap();
            anstream::adapter::strip_str(&Outline::new(&tree, false).to_string()).to_string()[18..]
                .to_owned()
        });
        Vec::from_iter(outlines).join("\n\n")
    }
}

/// The span as it is sent while it is still open.
fn open(mut span: Span) -> Span {
    span.otlp.end_time_unix_nano = 0;
    span
}

/// A turn of a bot in a trace of its own, with one model call of 100 tokens. Its id is `id`.
fn turn(id: u64, bot: &str, (message, reply): (&str, &str), (start, end): (f64, f64)) -> Vec<Span> {
    let own = handmade::agent(id, message, reply).of(bot).in_trace(id.into()).during(start, end);
    let call = handmade::chat(id + 1_000_000).under(&own).during(start, start + 0.2).tokens(90, 10);
    vec![own, call]
}
