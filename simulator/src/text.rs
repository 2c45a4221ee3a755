//! Where the bots' words come from.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rand::prelude::*;
use walkdir::WalkDir;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Few openings and few words, so that different messages look alike, as a team's do.
const OPENINGS: [&str; 4] = ["Please review", "Can you check", "Summarise", "Take a look at"];
const WORDS: [&str; 32] = [
    "the",
    "draft",
    "report",
    "for",
    "release",
    "and",
    "budget",
    "figures",
    "in",
    "section",
    "latest",
    "incident",
    "with",
    "customer",
    "notes",
    "before",
    "Friday",
    "migration",
    "plan",
    "against",
    "our",
    "policy",
    "résumé",
    "risks",
    "of",
    "test",
    "results",
    "from",
    "staging",
    "\"final\"",
    "sources",
    "—",
];

/// A supply of text.
pub struct Text(Source);

enum Source {
    MadeUp,
    Blank,
    Files(Library),
}

impl Text {
    pub fn made_up() -> Self {
        Self(Source::MadeUp)
    }

    /// Only lengths, for teams that record no text.
    pub fn blank() -> Self {
        Self(Source::Blank)
    }

    /// The prose and code under `folders`, in an order set by `seed`. No paragraph comes twice.
    pub fn from_files(folders: &[PathBuf], seed: u64) -> Self {
        let mut unread: Vec<_> = folders.iter().flat_map(|folder| text_files(folder)).collect();
        unread.sort_by_cached_key(|path| {
            xxh3_64_with_seed(path.as_os_str().as_encoded_bytes(), seed)
        });
        Self(Source::Files(Library { unread, ..Library::default() }))
    }

    /// About `len` bytes with no outer white space.
    pub(crate) fn take(&mut self, len: usize, rng: &mut StdRng) -> String {
        match &mut self.0 {
            Source::MadeUp => sentence(len, rng),
            Source::Blank => "x".repeat(len),
            Source::Files(library) => library.take(len),
        }
    }

    pub(crate) fn has_run_out(&self) -> bool {
        matches!(&self.0, Source::Files(library) if library.has_run_out)
    }
}

fn sentence(len: usize, rng: &mut StdRng) -> String {
    let mut text = pick(&OPENINGS, rng).to_owned();
    while text.len() < len {
        text.push(' ');
        text.push_str(pick(&WORDS, rng));
    }
    format!("{text} (item {}).", rng.random_range(1..100_000))
}

pub(crate) fn pick<T: Copy>(choices: &[T], rng: &mut StdRng) -> T {
    choices[rng.random_range(0..choices.len())]
}

/// Larger files are mostly generated tables, which would compress better than real text.
fn text_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    WalkDir::new(folder)
        .into_iter()
        .flatten()
        .filter(|entry| entry.path().extension().is_some_and(|it| it == "md" || it == "rs"))
        .filter(|entry| entry.metadata().is_ok_and(|file| file.len() < 100_000))
        .map(walkdir::DirEntry::into_path)
}

#[derive(Default)]
struct Library {
    unread: Vec<PathBuf>,
    seen_paragraphs: HashSet<u64>,
    unused: String,
    has_run_out: bool,
}

impl Library {
    fn take(&mut self, len: usize) -> String {
        while self.unused.len() < len && !self.has_run_out {
            self.read_next_file();
        }
        let end = self.unused.floor_char_boundary(len);
        self.unused.drain(..end).as_str().trim().to_owned()
    }

    fn read_next_file(&mut self) {
        let Some(path) = self.unread.pop() else {
            self.has_run_out = true;
            return;
        };
        // A file that cannot be read as text has no words to give.
        for paragraph in std::fs::read_to_string(path).unwrap_or_default().split_inclusive("\n\n") {
            if self.seen_paragraphs.insert(xxh3_64(paragraph.as_bytes())) {
                self.unused.push_str(paragraph);
            }
        }
    }
}
