//! Finds text in stored spans, looking at each distinct piece once.

use arrow::array::{Array, AsArray, StringArray};
use arrow::datatypes::UInt32Type;
use itertools::Itertools;
use regex::bytes::{NoExpand, Regex, RegexBuilder};

use crate::pieces::Reference;
use crate::rows::{self, SCHEMA};
use crate::snapshot::{Part, Storage};
use crate::{Result, Seq};

/// The typed columns whose text the body does not hold.
const TEXT_COLUMNS: [&str; 2] = ["as_sent", "name"];

/// Some text to find, in any letter case, however it was escaped for JSON or a URL.
pub struct Needle {
    whole: Regex,
    /// Its longest part that no cut between pieces can fall in.
    fragment: Regex,
}

impl Needle {
    pub fn new(text: &str) -> std::result::Result<Self, regex::Error> {
        let fragments = text.split(['"', '\n']).flat_map(|part| part.split(": "));
        let longest = fragments.map(str::trim_start).max_by_key(|fragment| fragment.len());
        Ok(Self { whole: pattern(text)?, fragment: pattern(longest.unwrap_or_default())? })
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.whole.is_match(text.as_bytes())
    }

    /// Replaces each place where it stands in a text.
    pub fn replace_in(&self, text: &str, replacement: &str) -> String {
        let replaced = self.whole.replace_all(text.as_bytes(), NoExpand(replacement.as_bytes()));
        String::from_utf8_lossy(&replaced).into_owned()
    }

    /// Whether each text holds the fragment. One pass over their shared buffer is the fast way.
    fn marks(&self, texts: &StringArray) -> Vec<bool> {
        let (ends, mut marks) = (texts.value_offsets(), vec![false; texts.len()]);
        let buffer = &texts.value_data()[..ends[texts.len()] as usize];
        let mut next = 0;
        while next < texts.len()
            && let Some(found) = self.fragment.find_at(buffer, ends[next] as usize)
        {
            let row = ends[1..texts.len()].partition_point(|end| *end as usize <= found.start());
            marks[row] = self.fragment.is_match(texts.value(row).as_bytes());
            next = row + 1;
        }
        marks
    }
}

fn pattern(text: &str) -> std::result::Result<Regex, regex::Error> {
    RegexBuilder::new(&String::from_iter(text.chars().map(spellings)))
        .case_insensitive(true)
        .build()
}

/// A pattern for each way in which a character is written. Each further level of JSON adds
/// backslashes to an escape, so any number of them will do.
fn spellings(character: char) -> String {
    // No encoder escapes these, and a run of plain letters is what makes the search fast.
    if character.is_ascii_alphanumeric() {
        return character.into();
    }
    let plain = match character {
        '\\' => r"\\+".into(),
        '"' | '/' | '\'' => format!(r"\\*{character}"),
        '\n' => r"\n|\\+n".into(),
        '\r' => r"\r|\\+r".into(),
        '\t' => r"\t|\\+t".into(),
        '\u{8}' => r"\x08|\\+b".into(),
        '\u{c}' => r"\f|\\+f".into(),
        _ => regex::escape(&String::from(character)),
    };
    let cases = [character].into_iter().chain(character.to_lowercase().exactly_one());
    let cases = cases.chain(character.to_uppercase().exactly_one()).unique().map(String::from);
    let escapes = cases.flat_map(|case| {
        let for_json = case.encode_utf16().map(|unit| format!(r"\\+u{unit:04x}")).collect();
        let for_url = case.bytes().map(|byte| format!("%{byte:02x}")).collect();
        [for_json, for_url]
    });
    format!("(?:{})", [plain].into_iter().chain(escapes).join("|"))
}

impl Part {
    /// The records that may hold the needle. The caller reads them to be sure.
    pub fn search(&self, needle: &Needle) -> Result<Vec<Seq>> {
        let (in_piece, mut found) = std::thread::scope(|scope| {
            let in_piece = scope.spawn(|| self.pieces_holding(needle));
            let found = self.rows_holding(needle);
            in_piece
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                .and_then(|it| Ok((it, found?)))
        })?;
        if in_piece.contains(&true) {
            for batch in self.scan(&[0, SCHEMA.index_of(rows::PIECES)?])? {
                let batch = batch?;
                let is_marked = |stored: &u32| in_piece[Reference(*stored).number() as usize];
                let lists = batch.column(1).as_list::<i32>();
                let marked = lists
                    .values()
                    .as_primitive::<UInt32Type>()
                    .values()
                    .iter()
                    .positions(is_marked);
                let row_of =
                    |at| lists.value_offsets()[1..].partition_point(|end| *end as usize <= at);
                found.extend(marked.map(row_of).dedup().map(|row| rows::seqs(&batch)[row]));
            }
        }
        Ok(found.into_iter().sorted_unstable().dedup().collect())
    }

    fn pieces_holding(&self, needle: &Needle) -> Result<Vec<bool>> {
        Ok(match &self.0 {
            Storage::Memory(memtable) => {
                memtable.chunks.iter().flat_map(|chunk| needle.marks(&chunk.pieces)).collect()
            }
            Storage::Disk(segment) => {
                let batches = segment.piece_batches(None)?;
                batches
                    .map_ok(|it| needle.marks(it.column(0).as_string()))
                    .flatten_ok()
                    .try_collect()?
            }
        })
    }

    /// The records that hold it outside their pieces.
    fn rows_holding(&self, needle: &Needle) -> Result<Vec<Seq>> {
        let names = ["seq"].into_iter().chain(TEXT_COLUMNS).chain([rows::BODY]);
        let columns: Vec<_> = names.map(|name| SCHEMA.index_of(name)).try_collect()?;
        let mut found = Vec::new();
        for batch in self.scan(&columns)? {
            let batch = batch?;
            for texts in &batch.columns()[1..] {
                let marked =
                    needle.marks(texts.as_string()).into_iter().positions(|is_marked| is_marked);
                found.extend(marked.map(|row| rows::seqs(&batch)[row]));
            }
        }
        Ok(found)
    }
}
