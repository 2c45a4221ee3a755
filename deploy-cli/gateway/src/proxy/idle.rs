//! Tells a connection that is in use from one that a client only keeps for later.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A connection that has only just opened, or been answered, is about to be used.
const GRACE: Duration = Duration::from_secs(1);

pub struct IdleClock {
    /// How many [`InUse`] there are, and when the last one ended.
    uses: Arc<Mutex<(usize, Instant)>>,
}

/// Keeps its connection from counting as idle until it is dropped.
pub struct InUse(Arc<Mutex<(usize, Instant)>>);

impl IdleClock {
    pub fn start() -> Self {
        Self { uses: Arc::new(Mutex::new((0, Instant::now()))) }
    }

    pub fn begin_use(&self) -> InUse {
        self.uses.lock().0 += 1;
        InUse(self.uses.clone())
    }

    pub fn is_in_use(&self) -> bool {
        self.uses.lock().0 > 0
    }

    pub fn is_idle(&self) -> bool {
        let (uses, since) = *self.uses.lock();
        uses == 0 && since.elapsed() > GRACE
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let (uses, since) = &mut *self.0.lock();
        (*uses, *since) = (*uses - 1, Instant::now());
    }
}
