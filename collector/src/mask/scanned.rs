//! Prompts repeat themselves, so the anchors in a run are remembered for a while.

use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};
use swarm_store::{Batch, Run};

use super::anchors::{self, Anchor, LOOKAHEAD_BYTES};
use super::search::{may_reach_far, secrets_at};

/// When it holds this much, it starts afresh.
const MAX_BYTES: usize = 2 << 20;
const ENTRY_BYTES: usize = 64;
/// How far from most anchors their secrets can start. Further than this inside a run, an anchor that led
/// to nothing will lead to nothing wherever the run stands.
const REACH_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Scanned(Mutex<Remembered>);

#[derive(Default)]
struct Remembered {
    /// Anchors count from the start of their run.
    by_hash: HashMap<u128, Box<[Anchor]>>,
    bytes: usize,
}

impl Scanned {
    /// The anchors in a request that may lead to a secret, in order. Of a short attribute that it
    /// repeats, only the first copy has them, which is enough to make the request suspect.
    pub fn anchors(&self, batch: &Batch) -> Vec<Anchor> {
        let (message, runs) = (batch.request(), batch.runs());
        // The end of a run is scanned each time, since what follows it may differ.
        let known = runs.iter().map(|run| run.bytes.start..run.bytes.end - LOOKAHEAD_BYTES);
        let repeats = batch.repeated_attributes().iter().cloned();
        let (mut found, mut done) = (Vec::new(), 0);
        for skipped in known.merge_by(repeats, |left, right| left.start < right.start) {
            anchors::find(message, done..skipped.start, &mut found);
            done = skipped.end;
        }
        anchors::find(message, done..message.len(), &mut found);

        let mut remembered = self.0.lock();
        for Run { hash, bytes } in runs {
            let placed = |anchor: &Anchor| Anchor { start: bytes.start + anchor.start, ..*anchor };
            if let Some(known) = remembered.by_hash.get(hash) {
                found.extend(known.iter().map(placed));
            } else {
                let new = MutexGuard::unlocked(&mut remembered, || in_run(&message[bytes.clone()]));
                found.extend(new.iter().map(placed));
                remembered.insert(*hash, new);
            }
        }
        drop(remembered);
        found.sort_unstable();
        found
    }
}

impl Remembered {
    fn insert(&mut self, hash: u128, anchors: Box<[Anchor]>) {
        self.bytes += ENTRY_BYTES + size_of_val(&*anchors);
        self.by_hash.insert(hash, anchors);
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
    }
}

/// The anchors that may lead to a secret, apart from those at the run's end.
fn in_run(run: &[u8]) -> Box<[Anchor]> {
    let mut found = Vec::new();
    anchors::find(run, 0..run.len() - LOOKAHEAD_BYTES, &mut found);
    found.sort_unstable();
    if secrets_at(run, found.iter().copied()).is_empty() {
        found.retain(|anchor| {
            anchor.start < REACH_BYTES
                || anchor.start + REACH_BYTES > run.len()
                || may_reach_far(run, anchor)
        });
    }
    found.into()
}
