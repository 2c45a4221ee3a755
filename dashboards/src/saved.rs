//! Saved queries: ours, and the `.sql` files in the store's `queries` folder, which win.
//!
//! A file is plain SQL. Its first comment line is its title, and the next ones describe it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use regex::Regex;
use serde::Serialize;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::time::{self, Nanos, SECOND};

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

static PERIOD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"now\(\)\s*-\s*(?<length>INTERVAL\s*'[^']*')"));
/// A period as one whole condition on one column, to which an end can be added.
static CONDITION: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"\b(?:WHERE|AND)\s+([\w.]+)\s*>=?\s*{}", *PERIOD)));
static STEP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"date_bin\(INTERVAL '[^']*', (?<column>\w+)\)"));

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

    pub fn has_period(&self) -> bool {
        PERIOD.is_match(&self.sql)
    }

    /// Gives its period another start, an end, or both. With only an end, it keeps its length.
    pub fn bounded(self, since: Option<Nanos>, until: Option<Nanos>) -> Result<Self, Problem> {
        swarm_query::period(since, until)?;
        let start = match (since, until) {
            (Some(since), _) => timestamp(since),
            (None, Some(until)) => format!("{} - $length", timestamp(until)),
            (None, None) => return Ok(self),
        };
        if !self.has_period() {
            return Err(Problem::input(format!("{} has no period to change", self.name)).hint(
                "leave the period out, or write one in the query as now() - INTERVAL '24 hours'",
            ));
        }
        let ended = until.into_iter().try_fold(self, Self::ending)?;
        Ok(Self { sql: PERIOD.replace_all(&ended.sql, start).into(), ..ended })
    }

    fn ending(self, instant: Nanos) -> Result<Self, Problem> {
        if CONDITION.find_iter(&self.sql).count() != PERIOD.find_iter(&self.sql).count() {
            return Err(Problem::input(format!(
                "the period of {} cannot be given an end",
                self.name
            ))
            .hint("write it as WHERE start_time >= now() - INTERVAL '24 hours'"));
        }
        let bounded = format!("$0 AND $1 < {}", timestamp(instant));
        Ok(Self { sql: CONDITION.replace_all(&self.sql, bounded).into(), ..self })
    }

    /// Groups time into steps of another length, one of which begins at `origin`.
    pub(crate) fn in_steps(self, step: Nanos, origin: Nanos) -> Self {
        let (seconds, origin) = (step / SECOND, timestamp(origin));
        let binning = format!("date_bin(INTERVAL '{seconds} seconds', $column, {origin})");
        Self { sql: STEP.replace_all(&self.sql, binning).into(), ..self }
    }
}

fn timestamp(instant: Nanos) -> String {
    format!("TIMESTAMP '{}'", time::instant(instant))
}

/// Where the user's own queries for a store are.
pub fn folder(store: &Path) -> PathBuf {
    store.join(FOLDER)
}

/// Every query by name. A file that cannot be read spoils only its own entry.
pub fn all(store: &Path) -> Result<BTreeMap<String, Result<Saved, Problem>>, Problem> {
    let ours = BUILT_IN.map(|(name, text)| (name.to_owned(), Ok(Saved::new(name, text))));
    let mut queries = BTreeMap::from(ours);
    let folder = folder(store);
    let entries = match fs::read_dir(&folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(queries),
        entries => entries.map_err(unreadable(&folder))?,
    };
    for entry in entries {
        let entry = entry.map_err(unreadable(&folder))?;
        let file_name = entry.file_name().to_string_lossy().to_lowercase();
        if let Some(name) = file_name.strip_suffix(".sql").filter(|name| !name.starts_with('.')) {
            let path = entry.path();
            let text = fs::read_to_string(&path).map_err(unreadable(&path));
            queries.insert(name.to_owned(), text.map(|text| Saved::new(name, &text)));
        }
    }
    Ok(queries)
}

pub fn find(store: &Path, name: &str) -> Result<Saved, Problem> {
    let found = all(store)?.remove(name.to_lowercase().trim_end_matches(".sql"));
    found.unwrap_or_else(|| Err(unknown(name)))
}

/// Our own query of that name, for a page that relies on its columns.
pub(crate) fn built_in(name: &str) -> Result<Saved, Problem> {
    let found = BUILT_IN.iter().find(|(known, _)| *known == name);
    found.map(|(name, text)| Saved::new(name, text)).ok_or_else(|| unknown(name))
}

fn unknown(name: &str) -> Problem {
    Problem::new(ErrorKind::NotFound, format!("no saved query is called {name:?}"))
        .hint("`swarm sql --list` lists them")
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Problem {
    move |cause| {
        Problem::new(ErrorKind::Storage, format!("cannot read {}: {cause}", path.display()))
    }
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
        let changed = |sql, since, until| {
            Saved::new("mine", sql).bounded(since, until).map(|it| it.sql).map_err(|it| it.cause)
        };
        let epoch = "TIMESTAMP '1970-01-01T00:00:00Z'";
        let recent = "WHERE time >= NOW() - interval '2 days'";
        assert_eq!(changed(recent, Some(0), None), Ok(format!("WHERE time >= {epoch}")));
        let ended = format!("WHERE time >= {epoch} - interval '2 days' AND time < {epoch}");
        assert_eq!(changed(recent, None, Some(0)), Ok(ended));

        assert!(changed(recent, Some(9), Some(0)).unwrap_err().contains("must end after"));
        assert!(changed("SELECT 1", Some(0), None).unwrap_err().contains("no period"));
        let odd = "SELECT 1 WHERE now() - INTERVAL '1 day' < time";
        assert!(changed(odd, None, Some(0)).unwrap_err().contains("cannot be given an end"));
    }

    #[test]
    fn each_of_our_periods_can_be_given_an_end() {
        let ours = BUILT_IN.map(|(name, text)| Saved::new(name, text));
        for saved in ours.into_iter().filter(Saved::has_period) {
            let sql = saved.bounded(None, Some(0)).unwrap().sql;
            assert!(sql.contains("time < TIMESTAMP '1970-01-01T00:00:00Z'"), "{sql}");
        }
    }
}
