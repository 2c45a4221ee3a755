//! Carries what a bot has learned across a rebuild.
//!
//! A bot packs its own files, so they are checked here as strictly as an archive from elsewhere.
//! Keys are removed here too: handing them in to be searched for would give them away.

mod credentials;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use swarm_collector::Secrets;

use self::credentials::Scrubber;
use crate::archive::{self, Entry};
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::files::{self, Readers};
use crate::fleet::Fleet;
use crate::name::BotName;
use crate::output::MAX_TRANSFER_BYTES;
use crate::state::Item;

const PROGRAM: &str = "memory.py";
/// What a snapshot takes from Hermes' home.
const KEPT: [&str; 6] = ["cron", "memories", "plans", "sessions", "skills", "state.db"];
/// How `memory.py` marks a database.
const ROWS: &str = ".rows.json";
/// The first entry, which tells a snapshot from any other archive.
const MARK: (&str, &str) = ("swarm-snapshot", "1\n");

impl Fleet {
    /// Saves a bot's skills, memories, sessions and schedules, and returns where.
    ///
    /// `secrets` are those that the collector masks. The deployment's own keys are removed as well.
    pub async fn snapshot(
        &self,
        name: &BotName,
        file: Option<PathBuf>,
        secrets: Secrets,
    ) -> Result<PathBuf> {
        let file = file.unwrap_or_else(|| self.snapshots(name).join(new_name()));
        let bot = self.running(name).await?;
        self.save(&bot, &file, secrets).await?;
        Ok(file)
    }

    /// Puts a snapshot into a bot, by default its newest, and restarts it. Returns which it was.
    pub async fn restore(
        &self,
        name: &BotName,
        file: Option<PathBuf>,
        secrets: Secrets,
    ) -> Result<PathBuf> {
        let file = file.map_or_else(|| self.newest_snapshot(name), Ok)?;
        let entries = read(File::open(&file).map_err(Error::at(&file))?)
            .map_err(|problem| Error::BadSnapshot { path: file.clone(), problem })?;
        let archive = archive::pack(&entries).map_err(Error::at(&file))?;
        let bot = self.running(name).await?;
        let _lock = self.state.lock()?;
        let replaced = self.snapshots(name).with_extension("replaced").join(new_name());
        // A bot too damaged to be saved is the one that most needs restoring.
        match self.save(&bot, &replaced, secrets).await {
            Ok(()) => self.step(&format!("kept what {name} had in {}", replaced.display())),
            Err(error) => self.warn(&format!("kept no copy: {error}")),
        }
        let runtime = self.runtime().await?;
        runtime.transfer(&bot, &["python", &runtime.in_kit(PROGRAM), "unpack"], &archive).await?;
        self.restart_one(&runtime, &bot).await?;
        Ok(file)
    }

    async fn save(&self, bot: &Bot, file: &Path, mut secrets: Secrets) -> Result<()> {
        let runtime = self.runtime().await?;
        let program = runtime.in_kit(PROGRAM);
        let command = [&["python", &program, "pack"][..], &KEPT].concat();
        let packed = runtime.transfer(bot, &command, &[]).await?;
        let entries = archive::unpack(&packed).and_then(only_kept);
        let entries = entries.map_err(Error::trying("read the bot's files"))?;
        self.add_own_keys(bot, &mut secrets)?;
        let scrubber = Scrubber::new(secrets);
        let entries = without_credentials(entries, &scrubber, &|change| self.step(change));
        files::write(file, write(entries).map_err(Error::at(file))?, Readers::Owner)
    }

    fn add_own_keys(&self, bot: &Bot, secrets: &mut Secrets) -> Result<()> {
        for file in [&self.setup.inference_key, &bot.endpoint.key_file] {
            if let Some(key) = files::read(file)? {
                secrets.add_provider_key(key.trim().into());
            }
        }
        secrets.values.extend(bot.extras.secrets.iter().map(|secret| secret.value.clone()));
        for name in self.tracked()? {
            secrets.values.extend(self.state.read(&name, Item::ApiKey)?);
            secrets.values.extend(self.state.read(&name, Item::IngestToken)?);
        }
        Ok(())
    }

    /// Not one of the bot's [`Item`]s, since it must outlast the bot.
    fn snapshots(&self, name: &BotName) -> PathBuf {
        self.state.folder.join("snapshots").join(name.as_str())
    }

    fn newest_snapshot(&self, name: &BotName) -> Result<PathBuf> {
        let folder = self.snapshots(name);
        let entries = files::if_present(fs::read_dir(&folder)).map_err(Error::at(&folder))?;
        let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        let newest = paths.filter(|path| path.extension().is_some_and(|it| it == "gz")).max();
        newest.ok_or_else(|| Error::NoSnapshot(name.clone()))
    }
}

fn new_name() -> String {
    chrono::Utc::now().format("%Y-%m-%dT%H%M%S%.3fZ.tar.gz").to_string()
}

fn without_credentials(
    entries: Vec<Entry>,
    scrubber: &Scrubber,
    tell: &dyn Fn(&str),
) -> Vec<Entry> {
    let clean = |entry: Entry| match scrubber.scrubbed(&entry.content) {
        None if !credentials::is_credential_file(&entry.path) => Some(entry),
        // Cutting into anything but text would damage it.
        Some(content)
            if str::from_utf8(&content).is_ok()
                && !credentials::is_credential_file(&entry.path) =>
        {
            tell(&format!("removed a secret from the copy of {:?}", entry.path));
            Some(Entry { content, ..entry })
        }
        _ => {
            tell(&format!("left out {:?}, as a credential", entry.path));
            None
        }
    };
    entries.into_iter().filter_map(clean).collect()
}

fn only_kept(entries: Vec<Entry>) -> io::Result<Vec<Entry>> {
    let is_kept = |Entry { path, .. }: &Entry| {
        let top = path.iter().next().unwrap_or_default().to_string_lossy();
        KEPT.contains(&top.trim_end_matches(ROWS))
    };
    match entries.iter().find(|entry| !is_kept(entry)) {
        Some(stray) => Err(io::Error::other(format!("{:?} does not belong in it", stray.path))),
        None => Ok(entries),
    }
}

fn write(mut entries: Vec<Entry>) -> io::Result<Vec<u8>> {
    entries.insert(0, Entry::new(MARK.0, MARK.1));
    let mut compressed = GzEncoder::new(Vec::new(), Compression::default());
    compressed.write_all(&archive::pack(&entries)?)?;
    compressed.finish()
}

fn read(snapshot: impl Read) -> io::Result<Vec<Entry>> {
    // To its very end, where the checksum is.
    let (mut bytes, limit) = (Vec::new(), 2 * MAX_TRANSFER_BYTES);
    if GzDecoder::new(snapshot).take(limit as u64).read_to_end(&mut bytes)? == limit {
        return Err(io::Error::other("it is too large"));
    }
    let mut entries = archive::unpack(&bytes)?.into_iter();
    if entries.next() != Some(Entry::new(MARK.0, MARK.1)) {
        return Err(io::Error::other("`swarm snapshot` did not make it"));
    }
    only_kept(entries.collect())
}
