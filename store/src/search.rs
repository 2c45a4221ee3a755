//! Finds text in stored spans, looking at each distinct piece once.

use std::ops::Range;
use std::sync::LazyLock;

use arrow::array::{Array, AsArray, StringArray};
use arrow::datatypes::UInt32Type;
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use regex::bytes::{Regex, RegexBuilder};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::pieces::Reference;
use crate::rows::{self, SCHEMA};
use crate::snapshot::{Part, Storage};
use crate::{Result, Seq};

/// The typed columns whose text the body does not hold.
const TEXT_COLUMNS: [&str; 2] = ["as_sent", "name"];

/// The key of the object that stands for a value of bytes in a stored body. It holds their base64.
const BYTES_KEY: &str = "$bytes";

static JSON_STRING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*""#).expect("a valid pattern"));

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

    /// Makes [`Part::search`] also return every record that has a value of bytes, since only
    /// decoding those can show what they hold.
    pub fn also_in_bytes(self) -> std::result::Result<Self, regex::Error> {
        let either = format!("(?i){}|{}", self.fragment.as_str(), regex::escape(BYTES_KEY));
        Ok(Self { fragment: Regex::new(&either)?, ..self })
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.is_in_bytes(text.as_bytes())
    }

    fn is_in_bytes(&self, text: &[u8]) -> bool {
        self.find(text, 0).is_some()
    }

    /// Whether it is in a value of a stored body, or in any key or value within that.
    pub fn is_in_value(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.is_in(text),
            Value::Number(number) => self.is_in(&number.to_string()),
            Value::Array(items) => items.iter().any(|item| self.is_in_value(item)),
            Value::Object(members) => members.iter().any(|(key, value)| {
                let base64 = value.as_str().filter(|_| key == BYTES_KEY);
                match base64.and_then(|base64| BASE64_STANDARD.decode(base64).ok()) {
                    Some(bytes) => self.is_in_bytes(&bytes),
                    None => self.is_in(key) || self.is_in_value(value),
                }
            }),
            Value::Null | Value::Bool(_) => false,
        }
    }

    /// Replaces each place where it stands in a text.
    pub fn replace_in(&self, text: &str, replacement: &str) -> String {
        String::from_utf8_lossy(&self.replace_in_bytes(text.as_bytes(), replacement)).into_owned()
    }

    pub fn replace_in_bytes(&self, text: &[u8], replacement: &str) -> Vec<u8> {
        let (mut replaced, mut done) = (Vec::with_capacity(text.len()), 0);
        while let Some(found) = self.find(text, done).filter(|found| !found.is_empty()) {
            replaced.extend([&text[done..found.start], replacement.as_bytes()].concat());
            done = found.end;
        }
        replaced.extend(&text[done..]);
        replaced
    }

    fn find(&self, text: &[u8], mut from: usize) -> Option<Range<usize>> {
        loop {
            let found = self.whole.find_at(text, from)?.range();
            if !is_inside_escape(text, found.start) {
                return Some(found);
            }
            from = found.start + 1;
        }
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

/// Whether `at` is inside an escape of a JSON text, or of JSON in one of its strings. The `n` of
/// `"line\nancy"` is no letter, though that of the plain text `C:\nancy` is.
fn is_inside_escape(text: &[u8], at: usize) -> bool {
    let last_backslash = text[..at].iter().rev().take(5).position(|byte| *byte == b'\\');
    let may_be = last_backslash.is_some_and(|back| back == 0 || text[at - back] == b'u');
    if !may_be || serde_json::from_slice::<IgnoredAny>(text).is_err() {
        return false;
    }
    let decoded = |json: &[u8]| serde_json::from_slice::<String>(json).ok();
    let Some(string) = JSON_STRING.find_iter(text).find(|it| it.range().contains(&at)) else {
        return false;
    };
    decoded(string.as_bytes()).is_some_and(|inner| {
        // A string that is cut inside an escape cannot be decoded.
        let before = decoded(&[&text[string.start()..at], b"\""].concat());
        before.is_none_or(|before| is_inside_escape(inner.as_bytes(), before.len()))
    })
}

fn pattern(text: &str) -> std::result::Result<Regex, regex::Error> {
    RegexBuilder::new(&String::from_iter(text.chars().map(spellings)))
        .case_insensitive(true)
        .build()
}

/// A pattern for each way in which a character is written. Each further level of JSON adds
/// backslashes to an escape, and each of URL adds a `25`, so any number of them will do.
fn spellings(character: char) -> String {
    // No encoder escapes these, and a run of plain letters is what makes the search fast.
    if character.is_ascii_alphanumeric() {
        return character.into();
    }
    let plain = match character {
        '\\' => r"\\+".into(),
        '"' | '/' | '\'' => format!(r"\\*{character}"),
        // A form writes a space as a plus, and may then be put in a URL.
        ' ' => r" |\+|%(?:25)*2b|\\+u002b".into(),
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
        let for_url = case.bytes().map(|byte| format!("%(?:25)*{byte:02x}")).collect();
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
