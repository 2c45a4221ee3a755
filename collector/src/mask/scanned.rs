//! Prompts repeat themselves, so where anchors start in a run is remembered for a while.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

/// When it holds this much, it starts afresh.
const MAX_BYTES: usize = 2 << 20;
const ENTRY_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct Scanned(Mutex<Offsets>);

#[derive(Default)]
struct Offsets {
    by_hash: HashMap<u128, Arc<[u32]>>,
    bytes: usize,
}

impl Scanned {
    /// What `scan` gives for the run with this hash, or gave before.
    pub fn offsets(&self, hash: u128, scan: impl FnOnce() -> Arc<[u32]>) -> Arc<[u32]> {
        if let Some(known) = self.0.lock().by_hash.get(&hash) {
            return known.clone();
        }
        let offsets = scan();
        let mut all = self.0.lock();
        all.by_hash.insert(hash, offsets.clone());
        all.bytes += ENTRY_BYTES + size_of_val(&*offsets);
        if all.bytes > MAX_BYTES {
            *all = Offsets::default();
        }
        offsets
    }
}
