//! A second log, in which a collector keeps requests until it has the store open. That takes a
//! while if another command has the store, or there is much to recover, and senders cannot wait.

use std::fs::File;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::error::At;
use crate::log::{self, Condition, Entry, Log};
use crate::{Batch, Options, Result, Seq, files};

pub(crate) const FOLDER: &str = "inbox";

/// One process has a store's inbox at a time.
pub struct Inbox {
    store: PathBuf,
    options: Options,
    /// The log, and the number of its next request.
    log: Mutex<(Log, Seq)>,
    _lock: File,
}

impl Inbox {
    /// Nothing, if another process has it.
    pub fn try_open(store: &Path, options: Options) -> Result<Option<Self>> {
        let folder = store.join(FOLDER);
        let Some(lock) = files::try_lock(&folder.join(files::LOCK)).at(&folder)? else {
            return Ok(None);
        };
        let log = Log::new(folder);
        let next = log.files()?.last().map_or(0, |(number, _)| number + 1);
        Ok(Some(Self {
            store: store.to_owned(),
            options,
            log: Mutex::new((log, next)),
            _lock: lock,
        }))
    }

    /// Whether a collector has it, and so has the store open or is waiting to.
    pub fn is_taken(store: &Path) -> bool {
        files::is_locked(&store.join(FOLDER).join(files::LOCK))
    }

    /// The files in which requests are waiting.
    pub fn files(store: &Path) -> Result<Vec<PathBuf>> {
        if !store.join(FOLDER).is_dir() {
            return Ok(Vec::new());
        }
        Ok(Log::new(store.join(FOLDER)).files()?.into_iter().map(|(_, path)| path).collect())
    }

    /// Once this returns `Ok`, the request survives power loss.
    pub fn append(&self, batch: &Batch) -> Result<()> {
        if batch.spans() == 0 {
            return Ok(());
        }
        self.options.ensure_room(&self.store)?;
        let repeats = self.log.lock().0.repeats.clone();
        let packed = repeats.pack(batch.request(), batch.runs()).at(&self.store)?;
        let (log, next) = &mut *self.log.lock();
        *next += 1;
        log.append(&[Entry { first_seq: *next - 1, batch, packed: &packed }])
    }

    /// Gives each request to `store`, and deletes each file once all of it is stored. After a crash
    /// some are given again, and become copies, which merge.
    pub fn drain(&self, mut store: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        let (log, _) = &mut *self.log.lock();
        log.roll();
        for (_, path) in log.files()? {
            let mut is_all_read = true;
            let condition = log::read(&path, |frame| {
                let batch = Batch::stored(frame.request, frame.envelope);
                is_all_read &= batch.is_some();
                batch.map_or(Ok(()), &mut store)
            })?;
            match is_all_read && condition != Condition::Damaged {
                true => files::remove(&path).at(&path)?,
                false => drop(files::set_aside(&self.store, &path).at(&path)?),
            }
        }
        Ok(())
    }
}
