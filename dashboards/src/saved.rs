//! Saved queries: ours, and the `.sql` files in the store's `queries` folder, which win.
//!
//! A file is plain SQL. Its first comment line is its title, and the next ones describe it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use regex::Regex;
use serde::Serialize;
use swarm_model::time::{self, LATEST, Nanos, SECOND};

const FOLDER: &str = "queries";

macro_rules! built_in {
    ($($name:literal),+ $(,)?) => {
        [$(($name, include_str!(concat!("../queries/", $name, ".sql")))),+]
    };
}

const BUILT_IN: [(&str, &str); 13] = built_in![
    "blocked",
    "cost-by-bot",
    "cost-by-request",
    "cost-by-routine",
    "loops",
    "lost-or-doubled",
    "model-change",
    "requests-over-time",
    "secrets-seen",
    "silent-bots",
    "slowest-requests",
    "unanswered-handoffs",
    "who-hands-to-whom",
];

static PERIOD: LazyLock<Regex> = LazyLock::new(|| pattern(r"now\(\)\s*-\s*INTERVAL\s*'[^']*'"));
/// A period as one whole condition on one column, to which an end can be added.
static CONDITION: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"\b(?:WHERE|AND)\s+([\w.]+)\s*>=?\s*{}", *PERIOD)));
static STEP: LazyLock<Regex> = LazyLock::new(|| pattern(r"date_bin\(INTERVAL '[^']*'"));

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no saved query is called {0:?}\nhint: `swarm sql --list` lists them")]
    Unknown(String),
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error(
        "{0} has no period to change\nhint: leave the period out, or write one in the query as now() - INTERVAL '24 hours'"
    )]
    NoPeriod(String),
    #[error(
        "the period of {0} cannot be given an end\nhint: write it as WHERE start_time >= now() - INTERVAL '24 hours'"
    )]
    NoEnd(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Saved {
    pub name: String,
    pub title: String,
    pub description: String,
    pub sql: String,
}

impl Saved {
    fn new(name: &str, text: &str) -> Self {
        let lines = text.trim_start_matches('\u{feff}').lines();
        let sql = Vec::from_iter(lines).join("\n").trim().to_owned();
        let filled = sql.lines().map(str::trim).filter(|line| !line.is_empty());
        let mut comments = filled.map_while(|line| line.strip_prefix("--")).map(str::trim);
        let title = comments.next().unwrap_or(name).to_owned();
        Self { name: name.into(), title, description: Vec::from_iter(comments).join(" "), sql }
    }

    /// Looks back to an instant, in place of each `now() - INTERVAL '…'`.
    fn since(self, instant: Nanos) -> Result<Self, Error> {
        if !self.has_period() {
            return Err(Error::NoPeriod(self.name));
        }
        let start = format!("TIMESTAMP '{}'", time::instant(instant));
        Ok(Self { sql: PERIOD.replace_all(&self.sql, start).into(), ..self })
    }

    pub fn has_period(&self) -> bool {
        PERIOD.is_match(&self.sql)
    }

    /// Gives its period another start, an end, or both.
    pub fn bounded(self, since: Option<Nanos>, until: Option<Nanos>) -> Result<Self, Error> {
        since.into_iter().try_fold(until.into_iter().try_fold(self, Self::until)?, Self::since)
    }

    fn until(self, instant: Nanos) -> Result<Self, Error> {
        let conditions = CONDITION.find_iter(&self.sql).count();
        if conditions == 0 || conditions != PERIOD.find_iter(&self.sql).count() {
            return Err(Error::NoEnd(self.name));
        }
        let bounded = format!("$0 AND $1 < TIMESTAMP '{}'", time::instant(instant));
        Ok(Self { sql: CONDITION.replace_all(&self.sql, bounded).into(), ..self })
    }

    pub(crate) fn between(self, period: Range<Nanos>) -> Result<Self, Error> {
        self.bounded(Some(period.start), Some(period.end).filter(|end| *end <= LATEST))
    }

    /// Groups time into steps of another length.
    pub(crate) fn in_steps(self, step: Nanos) -> Self {
        let binning = format!("date_bin(INTERVAL '{} seconds'", step / SECOND);
        Self { sql: STEP.replace_all(&self.sql, binning).into(), ..self }
    }
}

/// Where the user's own queries for a store are.
pub fn folder(store: &Path) -> PathBuf {
    store.join(FOLDER)
}

/// Every query by name. A file that cannot be read spoils only its own entry.
pub fn all(store: &Path) -> Result<BTreeMap<String, Result<Saved, Error>>, Error> {
    let ours = BUILT_IN.map(|(name, text)| (name.to_owned(), Ok(Saved::new(name, text))));
    let mut queries = BTreeMap::from(ours);
    let folder = folder(store);
    let unreadable = |cause| Error::Read { path: folder.clone(), cause };
    let entries = match fs::read_dir(&folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(queries),
        entries => entries.map_err(unreadable)?,
    };
    for entry in entries {
        let entry = entry.map_err(unreadable)?;
        let file_name = entry.file_name().to_string_lossy().to_lowercase();
        if let Some(name) = file_name.strip_suffix(".sql").filter(|name| !name.starts_with('.')) {
            let path = entry.path();
            let text = fs::read_to_string(&path).map_err(|cause| Error::Read { path, cause });
            queries.insert(name.to_owned(), text.map(|text| Saved::new(name, &text)));
        }
    }
    Ok(queries)
}

pub fn find(store: &Path, name: &str) -> Result<Saved, Error> {
    let found = all(store)?.remove(name.to_lowercase().trim_end_matches(".sql"));
    found.unwrap_or_else(|| Err(Error::Unknown(name.into())))
}

/// Our own query of that name, for a page that relies on its columns.
pub(crate) fn built_in(name: &str) -> Result<Saved, Error> {
    let found = BUILT_IN.iter().find(|(known, _)| *known == name);
    found.map(|(name, text)| Saved::new(name, text)).ok_or_else(|| Error::Unknown(name.into()))
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i){text}")).expect("a valid pattern")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let clean = Saved::new("mine", "-- Title\n-- More.\nSELECT 1\n");
        assert_eq!(Saved::new("mine", "\u{feff}\r\n-- Title\r\n-- More.\r\nSELECT 1\r\n"), clean);
        assert_eq!((clean.title.as_str(), clean.description.as_str()), ("Title", "More."));
    }

    #[test]
    fn every_file_that_we_ship_is_built_in() {
        let shipped = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(FOLDER)).unwrap();
        assert_eq!(shipped.count(), BUILT_IN.len());
    }

    #[test]
    fn a_period_is_changed_or_the_change_is_refused() {
        let recent = Saved::new("recent", "SELECT NOW() - interval '2 days'").since(0).unwrap();
        assert_eq!(recent.sql, "SELECT TIMESTAMP '1970-01-01T00:00:00Z'");
        assert!(matches!(Saved::new("one", "SELECT 1").since(0), Err(Error::NoPeriod(_))));
    }

    #[test]
    fn each_of_our_periods_can_be_given_an_end() {
        let ours = BUILT_IN.map(|(name, text)| Saved::new(name, text));
        for saved in ours.into_iter().filter(Saved::has_period) {
            assert!(
                saved.until(0).unwrap().sql.contains("time < TIMESTAMP '1970-01-01T00:00:00Z'")
            );
        }
        let odd = Saved::new("odd", "SELECT 1 WHERE now() - INTERVAL '1 day' < time");
        assert!(matches!(odd.until(0), Err(Error::NoEnd(_))));
    }
}
