//! A second log, in which a collector keeps requests until it has the store open. That takes a
//! while if another command has the store, or there is much to recover, and senders cannot wait.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::At;
use crate::log::{self, Condition, Log, PendingFrame, Repeats};
use crate::{Batch, Options, Result, Seq, files};

pub(crate) const FOLDER: &str = "inbox";
/// A new file is begun after this much, since reading one keeps all its long texts in memory.
const REQUEST_BYTES_PER_FILE: usize = 64 << 20;

/// One process has a store's inbox at a time.
pub struct Inbox {
    store: PathBuf,
    options: Options,
    repeats: Arc<Repeats>,
    writer: Mutex<Writer>,
    _lock: File,
}

struct Writer {
    log: Log,
    next_request: Seq,
    request_bytes_in_file: usize,
}

impl Inbox {
    /// Nothing, if another process has it.
    pub fn try_open(store: &Path, options: Options) -> Result<Option<Self>> {
        let folder = store.join(FOLDER);
        let Some(lock) = files::try_lock(&folder.join(files::LOCK)).at(&folder)? else {
            return Ok(None);
        };
        let log = Log::new(folder);
        let next_request = log.files()?.last().map_or(0, |(number, _)| number + 1);
        Ok(Some(Self {
            store: store.to_owned(),
            options,
            repeats: log.repeats.clone(),
            writer: Mutex::new(Writer { log, next_request, request_bytes_in_file: 0 }),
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
        let packed = self.repeats.pack(batch.request(), batch.runs()).at(&self.store)?;
        let Writer { log, next_request, request_bytes_in_file } = &mut *self.writer.lock();
        if *request_bytes_in_file >= REQUEST_BYTES_PER_FILE {
            log.roll();
            *request_bytes_in_file = 0;
        }
        *request_bytes_in_file += batch.request().len();
        *next_request += 1;
        log.append(&[PendingFrame { first_seq: *next_request - 1, batch, packed: &packed }])
    }

    /// Gives each request to `store`, and deletes each file once all of it is stored. After a crash
    /// some are given again, and become copies, which merge.
    pub fn drain(&self, mut store: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        let Writer { log, .. } = &mut *self.writer.lock();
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
