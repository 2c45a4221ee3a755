//! Prompts repeat themselves, so the anchors in a run are remembered for a while.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use swarm_store::Run;

use super::anchors::{self, Anchor, Kind, LOOKAHEAD_BYTES};
use super::kinds::SHAPES;
use super::search::secrets_at;
use super::shapes::Check;

/// When it holds this much, it starts afresh.
const MAX_BYTES: usize = 2 << 20;
const ENTRY_BYTES: usize = 64;
/// How far from an anchor its secret can start. Further than this inside a run, an anchor that led
/// to nothing will lead to nothing wherever the run stands.
const REACH_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Scanned(Mutex<Remembered>);

#[derive(Default)]
struct Remembered {
    /// Anchors count from the start of their run.
    by_hash: HashMap<u128, Arc<[Anchor]>>,
    bytes: usize,
}

impl Scanned {
    /// The anchors in a message that may lead to a secret, in order.
    pub fn anchors(&self, message: &[u8], runs: &[Run]) -> Vec<Anchor> {
        let (mut found, mut done) = (Vec::new(), 0);
        for Run { hash, bytes } in runs {
            // The end of a run is scanned each time, since what follows it may differ.
            let inner = bytes.start..bytes.end - LOOKAHEAD_BYTES;
            anchors::find(message, done..inner.start, &mut found);
            let placed = |anchor: &Anchor| Anchor { start: bytes.start + anchor.start, ..*anchor };
            found.extend(
                self.in_run(*hash, &message[bytes.clone()], 0..inner.len()).iter().map(placed),
            );
            done = inner.end;
        }
        anchors::find(message, done..message.len(), &mut found);
        found.sort_unstable();
        found
    }

    fn in_run(&self, hash: u128, run: &[u8], inner: Range<usize>) -> Arc<[Anchor]> {
        if let Some(known) = self.0.lock().by_hash.get(&hash) {
            return known.clone();
        }
        let mut found = Vec::new();
        anchors::find(run, inner, &mut found);
        found.sort_unstable();
        if secrets_at(run, found.iter().copied()).is_empty() {
            found.retain(|anchor| {
                anchor.start < REACH_BYTES
                    || anchor.start + REACH_BYTES > run.len()
                    || reaches_further(anchor)
            });
        }
        let found = Arc::<[Anchor]>::from(found);
        let mut all = self.0.lock();
        all.by_hash.insert(hash, found.clone());
        all.bytes += ENTRY_BYTES + size_of_val(&*found);
        if all.bytes > MAX_BYTES {
            *all = Remembered::default();
        }
        found
    }
}

/// Whether an anchor's secrets can lie beyond [`REACH_BYTES`].
fn reaches_further(anchor: &Anchor) -> bool {
    matches!(anchor.kind, Kind::Shape { shape, .. } if SHAPES[usize::from(shape)].check == Check::KubernetesKind)
}
