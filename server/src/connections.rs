//! Keeps the connections within the limit of open files, so that the store can always open its own
//! and a new sender can always get in.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

/// The most that macOS grants when its hard limit says that there is none.
const FILES_IF_UNLIMITED: u64 = 10_240;
const MAX_FILES: u64 = 65_536;

pub(crate) struct Connections {
    /// One for each connection, those that are closing included.
    permits: Arc<Semaphore>,
    /// With more than this many open, each new one makes the longest idle one close.
    crowd: usize,
    open: Mutex<HashMap<u64, Entry>>,
    /// Gives both ids and the order of use.
    clock: AtomicU64,
}

struct Entry {
    last_used: u64,
    evicted: CancellationToken,
}

/// Counts as open until it is dropped.
pub(crate) struct Connection {
    all: Arc<Connections>,
    id: u64,
    /// Cancelled when it should close to make room.
    pub evicted: CancellationToken,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Connections {
    /// Raises the process's limit as far as it may, and leaves a quarter of that for files.
    pub fn new() -> Arc<Self> {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let current = current.unwrap_or(MAX_FILES);
        let wanted = maximum.unwrap_or(FILES_IF_UNLIMITED).min(MAX_FILES).max(current);
        let raised = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
        let files = raised.map_or(current, |()| wanted).min(MAX_FILES) as usize;
        Arc::new(Self {
            permits: Arc::new(Semaphore::new(files * 6 / 8)),
            crowd: files * 5 / 8,
            open: Mutex::default(),
            clock: AtomicU64::default(),
        })
    }

    /// Makes room for one more.
    pub async fn admit(self: &Arc<Self>) -> Connection {
        self.evict_if_crowded();
        let permit = self.permits.clone().acquire_owned().await.ok();
        let (id, evicted) = (self.tick(), CancellationToken::new());
        self.open.lock().insert(id, Entry { last_used: id, evicted: evicted.clone() });
        Connection { all: self.clone(), id, evicted, _permit: permit }
    }

    fn evict_if_crowded(&self) {
        let mut open = self.open.lock();
        if open.len() >= self.crowd
            && let Some((&id, entry)) = open.iter().min_by_key(|(_, entry)| entry.last_used)
        {
            entry.evicted.cancel();
            open.remove(&id);
        }
    }

    fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Ordering::Relaxed)
    }
}

impl Connection {
    pub fn note_request(&self) {
        if let Some(entry) = self.all.open.lock().get_mut(&self.id) {
            entry.last_used = self.all.tick();
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.open.lock().remove(&self.id);
    }
}
