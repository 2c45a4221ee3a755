//! Notes a purge on disk while it runs, so that one which is killed is finished at the next start.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use swarm_store::files;

use super::{Growing, Order};
use crate::{Collector, Error, Result};

const FILE_NAME: &str = "unfinished-purge";

/// What a purge has to do.
#[derive(Default, Serialize, Deserialize)]
pub(super) enum Work {
    /// The tombstones say which spans.
    #[default]
    Delete,
    /// The note holds the text only for as long as the store's other files may.
    Redact { order: Order, text: String, elsewhere: Growing },
}

impl Collector {
    /// Keeps a note of `work` until `run` has done it.
    pub(super) fn noting(&self, work: &Work, run: impl FnOnce() -> Result<()>) -> Result<()> {
        let _purging = self.purging.lock();
        self.finish_purge()?;
        let path = self.note_path();
        let note = serde_json::to_vec(work).map_err(swarm_store::Error::from)?;
        files::replace(&path, &note).map_err(Error::at(&path))?;
        run()?;
        files::remove(&path).map_err(Error::at(&path))
    }

    /// Finishes the purge that was killed or that failed, if there is one.
    pub(crate) fn finish_purge(&self) -> Result<()> {
        let path = self.note_path();
        let Some(note) = files::read_if_present(&path).map_err(Error::at(&path))? else {
            return Ok(());
        };
        tracing::info!("finishing a purge that was interrupted");
        self.index.store().set_damaged_aside()?;
        // A damaged note still shows that the index must be cleaned.
        match serde_json::from_slice(&note).unwrap_or_default() {
            Work::Delete => self.erase(&self.purged_records()?)?,
            Work::Redact { order, text, elsewhere } => {
                self.replace_text(&order, &text, &elsewhere)?
            }
        }
        files::remove(&path).map_err(Error::at(&path))
    }

    fn note_path(&self) -> PathBuf {
        self.index.store().folder().join(FILE_NAME)
    }
}
