//! Each bot's latest heartbeat, in a small file of its own.
//!
//! Writing one needs no lock and no open store. Nothing is synced, and a file that cannot be read
//! is passed over, since the bot's next heartbeat replaces it.

use std::fs;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use swarm_model::heartbeat::{Health, Heartbeat, LastHeartbeat};
use swarm_model::time::{DAY, Nanos, SECOND};
use xxhash_rust::xxh3::xxh3_64;

use crate::files;

pub(crate) const FOLDER: &str = "heartbeats";
const EXTENSION: &str = "json";
/// A bot that has sent none for this long is taken to be gone for good.
const MEMORY: Nanos = 14 * DAY;
/// After a longer pause the collector may have missed heartbeats, as when its machine slept.
const MAX_LISTENING_PAUSE: Nanos = 10 * SECOND;

/// Its clones share what they know of the collector.
#[derive(Clone, Debug)]
pub struct Heartbeats {
    folder: PathBuf,
    /// The latest period in which this process listened without a pause.
    listening: Arc<Mutex<Option<RangeInclusive<Nanos>>>>,
}

impl Heartbeats {
    /// So that senders with no token cannot fill the folder with made-up names.
    pub const MAX_BOTS: usize = 1000;

    pub fn new(store: &Path) -> Self {
        Self { folder: store.join(FOLDER), listening: Arc::default() }
    }

    /// By the bots' names.
    pub fn latest(&self, now: Nanos) -> io::Result<Vec<LastHeartbeat>> {
        let mut latest = Vec::from_iter(self.files()?.iter().filter_map(|path| read(path)));
        latest.retain(|last| now - last.time < MEMORY);
        latest.sort_by(|left, right| left.heartbeat.bot.cmp(&right.heartbeat.bot));
        Ok(latest)
    }

    pub fn has_room_for(&self, bot: &str) -> io::Result<bool> {
        Ok(self.path(bot).exists() || self.files()?.len() < Self::MAX_BOTS)
    }

    pub fn record(&self, heartbeat: Heartbeat, now: Nanos) -> io::Result<()> {
        let path = self.path(&heartbeat.bot);
        let last = LastHeartbeat::after(read(&path).as_ref(), heartbeat, now);
        files::create_folder(&self.folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        draft.write_all(&serde_json::to_vec(&last)?)?;
        draft.persist(path)?;
        Ok(())
    }

    /// Notes that a bot's heartbeats have ended on purpose, if it had any.
    pub fn record_stop(&self, bot: &str, now: Nanos) -> io::Result<()> {
        let Some(LastHeartbeat { heartbeat, .. }) = read(&self.path(bot)) else { return Ok(()) };
        self.record(Heartbeat { health: Health::Stopped, traced: None, ..heartbeat }, now)
    }

    pub fn forget(&self, is_unwanted: impl Fn(&LastHeartbeat) -> bool) -> io::Result<()> {
        let mut unwanted = self.files()?;
        unwanted.retain(|path| read(path).is_none_or(|last| is_unwanted(&last)));
        unwanted.iter().try_for_each(|path| files::remove(path))
    }

    pub fn forget_expired(&self, now: Nanos) -> io::Result<()> {
        files::remove_abandoned_drafts(&self.folder)?;
        self.forget(|last| now - last.time >= MEMORY)
    }

    /// A collector calls this every second or so. Silence tells nothing unless someone listens.
    pub fn note_listening(&self, now: Nanos) {
        let since = self.listening_since(now).unwrap_or(now);
        *self.listening.lock() = Some(since..=now);
    }

    /// Since when this process would have heard any heartbeat. Nothing, unless it is a collector.
    pub fn listening_since(&self, now: Nanos) -> Option<Nanos> {
        let (since, until) = self.listening.lock().clone()?.into_inner();
        Some(if now - until > MAX_LISTENING_PAUSE { now } else { since.min(now) })
    }

    /// A name that came with no token may be any text.
    fn path(&self, bot: &str) -> PathBuf {
        self.folder.join(format!("{:016x}.{EXTENSION}", xxh3_64(bot.as_bytes())))
    }

    fn files(&self) -> io::Result<Vec<PathBuf>> {
        let entries = files::if_present(fs::read_dir(&self.folder))?.into_iter().flatten();
        let mut paths: Vec<_> =
            entries.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
        paths.retain(|path| path.extension().is_some_and(|it| it == EXTENSION));
        Ok(paths)
    }
}

fn read(path: &Path) -> Option<LastHeartbeat> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
