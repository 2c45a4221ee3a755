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
use swarm_model::terms;
use unicode_normalization::UnicodeNormalization;

use crate::grams::Grams;
use crate::pieces::Reference;
use crate::rows::{self, SCHEMA};
use crate::snapshot::{Batches, Part, Storage};
use crate::{Result, Seq};

/// The key of the object that stands for a value of bytes in a stored body. It holds their base64.
const BYTES_KEY: &str = "$bytes";

static JSON_STRING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*""#).expect("a valid pattern"));

/// Some text to find, in any letter case, however it was escaped for JSON or a URL.
pub struct Needle {
    whole: Regex,
    /// Its longest part that no cut between pieces can fall in.
    fragment: Regex,
    /// Those of the fragment.
    grams: Grams,
    /// Whether a part of a format's own word is no match, as `Ken` in `input_tokens` is not.
    spares_terms: bool,
}

impl Needle {
    pub fn new(text: &str) -> std::result::Result<Self, regex::Error> {
        let fragments = text.split(['"', '\n']).flat_map(|part| part.split(": "));
        let longest = fragments.map(str::trim_start).max_by_key(|fragment| fragment.len());
        let fragment = longest.unwrap_or_default();
        let (whole, grams) = (pattern(text)?, Grams::of(&String::from_iter(fragment.nfc())));
        Ok(Self { whole, fragment: pattern(fragment)?, grams, spares_terms: false })
    }

    /// Makes it spare the formats' own words. [`Part::search`] then also returns every record that
    /// has a value of bytes, since only decoding those can show what they hold.
    pub fn for_purge(self) -> std::result::Result<Self, regex::Error> {
        let either = format!("(?i){}|{}", self.fragment.as_str(), regex::escape(BYTES_KEY));
        // The filters know only the base64 of bytes, so no page may be skipped.
        Ok(Self {
            fragment: Regex::new(&either)?,
            grams: Grams::default(),
            spares_terms: true,
            ..self
        })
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
            let is_spared = self.spares_terms && is_inside_term(text, &found);
            if !is_spared && !is_inside_escape(text, found.start) {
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

/// Whether a match is only a part of a name that a format or a producer made up, and that is a whole
/// text, or a whole string within one. A model's name may follow an operation, and have a version.
fn is_inside_term(text: &[u8], found: &Range<usize>) -> bool {
    const LONGEST_TERM: usize = 256;
    let is_of_term = |byte: &&u8| byte.is_ascii_alphanumeric() || b"._-:/".contains(byte);
    let (before, after) = (text[..found.start].iter().rev(), text[found.end..].iter());
    let start = found.start - before.take(LONGEST_TERM).take_while(is_of_term).count();
    let end = found.end + after.take(LONGEST_TERM).take_while(is_of_term).count();
    let is_edge = |byte: Option<&u8>| byte.is_none_or(|byte| br#""'\"#.contains(byte));
    let follows_operation = || {
        let Some(before) = text[..start].strip_suffix(b" ") else { return false };
        before.len() < LONGEST_TERM && str::from_utf8(before).is_ok_and(terms::is_kind)
    };
    let has_version = matches!(text[end..], [b'@' | b'[', b'0'..=b'9', ..]);
    let is_made_up = |name: &[u8]| {
        str::from_utf8(name).is_ok_and(terms::is_term)
            || terms::is_inside_own_prefix(name, found.start - start..found.end - start)
    };
    // A number is somebody's id, as in `user_4821`.
    (start..end) != *found
        && !text[found.clone()].iter().any(u8::is_ascii_digit)
        && (is_edge(text[..start].last()) || follows_operation())
        && (is_edge(text.get(end)) || has_version)
        && is_made_up(&text[start..end])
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
    let forms = [text.nfc().collect(), text.to_owned()].into_iter().dedup();
    let mut patterns = forms.map(|form| String::from_iter(form.chars().map(spellings)));
    RegexBuilder::new(&patterns.join("|")).case_insensitive(true).build()
}

/// A pattern for each way in which a character is written. Each further level of JSON adds
/// backslashes to an escape, and each of URL adds a `25`, so any number of them will do.
fn spellings(character: char) -> String {
    // No encoder escapes these, and a run of plain letters is what makes the search fast.
    // As in a gram, a letter's other case is ASCII too: `k` is never the sign for kelvin.
    if character.is_ascii_alphanumeric() {
        return format!("(?-u:{character})");
    }
    // JSON may be put in a URL in its turn.
    const BACKSLASH: &str = r"(?:\\|%(?:25)*5c)";
    let plain = match character {
        '\\' => format!("{BACKSLASH}+"),
        '"' | '/' | '\'' => format!("{BACKSLASH}*(?:{character}|%(?:25)*{:02x})", character as u8),
        // A form writes a space as a plus, and may then be put in a URL.
        ' ' => r" |\+|%(?:25)*2b|\\+u002b".into(),
        '\n' => format!(r"\n|{BACKSLASH}+n"),
        '\r' => format!(r"\r|{BACKSLASH}+r"),
        '\t' => format!(r"\t|{BACKSLASH}+t"),
        '\u{8}' => format!(r"\x08|{BACKSLASH}+b"),
        '\u{c}' => format!(r"\f|{BACKSLASH}+f"),
        _ => regex::escape(&String::from(character)),
    };
    let upper = character.to_uppercase().exactly_one().unwrap_or(character);
    let lower = upper.to_lowercase().exactly_one().unwrap_or(character);
    let final_sigma = (lower == 'σ').then_some('ς');
    let cases = [character, upper, lower].into_iter().chain(final_sigma).unique().map(String::from);
    let escapes = cases.flat_map(|case| {
        let for_json = case.encode_utf16().map(|unit| format!("{BACKSLASH}+u{unit:04x}")).collect();
        let for_url = case.bytes().map(|byte| format!("%(?:25)*{byte:02x}")).collect();
        [for_json, for_url]
    });
    // A Mac's file names have a letter and its accent apart, and the capital of `ß` is `SS`.
    let in_parts = [character.nfd().collect(), String::from_iter(character.to_uppercase())];
    let in_parts = in_parts.into_iter().filter(|parts| parts.chars().count() > 1);
    let in_parts = in_parts.map(|parts| parts.chars().map(spellings).collect());
    let undotted = (character == 'ı').then(|| "I".to_owned());
    format!("(?:{})", [plain].into_iter().chain(escapes).chain(in_parts).chain(undotted).join("|"))
}

impl Part {
    /// The records that may hold the needle. The caller reads them to be sure.
    pub fn search(&self, needle: &Needle) -> Result<Vec<Seq>> {
        let filtered = self.segment().map(|segment| segment.candidates(&needle.grams));
        let candidates = filtered.transpose()?.flatten();
        let (pieces, rows) = candidates.as_ref().map(|it| (&*it.pieces, &*it.rows)).unzip();
        let mut found = self.rows_holding(needle, rows)?;
        found.extend(self.rows_with_any(&self.pieces_holding(needle, pieces)?)?);
        Ok(found.into_iter().sorted_unstable().dedup().collect())
    }

    /// The numbers of the pieces that hold it, in order, of all pieces or of those listed.
    fn pieces_holding(&self, needle: &Needle, among: Option<&[usize]>) -> Result<Vec<usize>> {
        let marks: Vec<bool> = match &self.0 {
            _ if among.is_some_and(<[_]>::is_empty) => Vec::new(),
            Storage::Memory(memtable) => {
                memtable.chunks.iter().flat_map(|chunk| needle.marks(&chunk.pieces)).collect()
            }
            Storage::Disk(segment) => {
                let batches = segment.piece_batches(among)?;
                let marks = batches.map_ok(|batch| needle.marks(batch.column(0).as_string()));
                marks.flatten_ok().try_collect()?
            }
        };
        let marked = marks.into_iter().positions(|is_marked| is_marked);
        Ok(marked.map(|at| among.map_or(at, |numbers| numbers[at])).collect())
    }

    /// The records that refer to any of some pieces, whose numbers are in order.
    fn rows_with_any(&self, pieces: &[usize]) -> Result<Vec<Seq>> {
        let Some(last) = pieces.last() else { return Ok(Vec::new()) };
        let mut is_listed = vec![false; last + 1];
        pieces.iter().for_each(|number| is_listed[*number] = true);
        let is_wanted =
            |stored: &u32| is_listed.get(Reference(*stored).number() as usize) == Some(&true);
        let mut found = Vec::new();
        for batch in self.scan(&[0, SCHEMA.index_of(rows::PIECES)?])? {
            let batch = batch?;
            let lists = batch.column(1).as_list::<i32>();
            let references = lists.values().as_primitive::<UInt32Type>().values();
            let row_of = |at| lists.value_offsets()[1..].partition_point(|end| *end as usize <= at);
            let rows = references.iter().positions(is_wanted).map(row_of).dedup();
            found.extend(rows.map(|row| rows::seqs(&batch)[row]));
        }
        Ok(found)
    }

    /// The records that hold it outside their pieces, of all rows or of those listed.
    fn rows_holding(&self, needle: &Needle, among: Option<&[usize]>) -> Result<Vec<Seq>> {
        let names = ["seq"].into_iter().chain(rows::TEXT_COLUMNS);
        let columns: Vec<_> = names.map(|name| SCHEMA.index_of(name)).try_collect()?;
        let batches: Batches = match self.segment() {
            _ if among.is_some_and(<[_]>::is_empty) => return Ok(Vec::new()),
            Some(segment) => Box::new(segment.rows(&columns, among)?),
            None => self.scan(&columns)?,
        };
        let mut found = Vec::new();
        for batch in batches {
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
