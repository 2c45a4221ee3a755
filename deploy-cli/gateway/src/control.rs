//! The folder through which the operator's commands and a running gateway talk.
//!
//! It is a folder, and not a socket, because on a Mac only files cross into a container.
//!
//! ```text
//! spending.json   what each bot has spent today; the gateway writes it
//! ID.cancel       which request is to end; a command writes it
//! ID.cancelled    the turns of that request; the gateway's answer
//! ```

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use crate::error::Error;
use crate::limits::{Ambiguous, CancelTarget, CancelledTurns, DailySpending, Ledger};

const SPENDING: &str = "spending.json";
const QUESTION: &str = "cancel";
const ANSWER: &str = "cancelled";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct ControlFolder(pub PathBuf);

impl ControlFolder {
    /// Each bot's spending, as the gateway last wrote it.
    pub fn spending(&self) -> Result<BTreeMap<String, DailySpending>, Error> {
        Ok(read(&self.0.join(SPENDING))?.unwrap_or_default())
    }

    /// Has the gateway end a request.
    pub async fn cancel(&self, target: &CancelTarget) -> Result<CancelledTurns, Error> {
        let question = self.0.join(format!("{:016x}.{QUESTION}", rand::random::<u64>()));
        let (answer, deadline) = (question.with_extension(ANSWER), Instant::now() + ANSWER_TIMEOUT);
        write(&question, target)?;
        while Instant::now() < deadline {
            if let Some(reached) = read::<Result<_, Ambiguous>>(&answer)? {
                fs::remove_file(&answer).map_err(Error::in_file(&answer))?;
                return reached.map_err(|Ambiguous { bots }| Error::AmbiguousSession(bots));
            }
            sleep(POLL_INTERVAL).await;
        }
        // Left there, it would end some later request when the gateway is back.
        fs::remove_file(&question).map_err(Error::in_file(&question))?;
        Err(Error::NoAnswer)
    }

    pub(crate) fn publish(&self, spending: &BTreeMap<String, DailySpending>) -> Result<(), Error> {
        write(&self.0.join(SPENDING), spending)
    }

    pub(crate) fn answer_questions(&self, ledger: &Ledger) -> Result<(), Error> {
        let entries = fs::read_dir(&self.0).map_err(Error::in_file(&self.0))?;
        let paths = entries.flatten().map(|entry| entry.path());
        for question in paths.filter(|path| path.extension().is_some_and(|it| it == QUESTION)) {
            let target = read(&question);
            fs::remove_file(&question).map_err(Error::in_file(&question))?;
            if let Some(target) = target? {
                write(&question.with_extension(ANSWER), &ledger.cancel(target))?;
            }
        }
        Ok(())
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    match fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(Error::in_file(path)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::in_file(path)(error)),
    }
}

/// Replaces a file in one step, so that the other side never reads half of it.
fn write(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    let draft = path.with_extension("draft");
    let replace = || {
        fs::write(&draft, serde_json::to_vec(value)?)?;
        fs::rename(&draft, path)
    };
    replace().map_err(Error::in_file(path))
}
