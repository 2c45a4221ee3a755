//! Cuts large values into pieces, so that what an agent repeats on every call is stored once.
//!
//! A stored body is JSON with holes. Filling the holes in order gives back what was sent, wherever
//! the cuts fell: they decide only how much is shared.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::Finder;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// A shorter value is cheaper to repeat than to refer to.
pub(crate) const MIN_PIECE_BYTES: usize = 96;

/// A body's first pieces are its resource and its scope.
pub(crate) const SHARED_PIECES: usize = 2;

/// Stands in a body for its next piece. JSON never holds a control character unescaped.
pub(crate) const HOLE: char = '\u{1}';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Stored as it is, and fills its hole as it is.
    Json,
    /// A part of an attribute's string that holds JSON. Stored as it is, unescaped.
    InnerJson,
    /// Stored escaped. A tool's result is then the same bytes as its copy inside the next prompt.
    Text,
}

/// Secret, so that no sender can craft two pieces with one hash.
static SEED: LazyLock<u64> = LazyLock::new(|| {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(0)
});

pub(crate) fn hash(form: Form, bytes: &[u8]) -> u128 {
    xxh3_128_with_seed(bytes, *SEED ^ u64::from(form == Form::Text))
}

#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub form: Form,
    pub hash: u128,
    /// Always UTF-8.
    pub bytes: Bytes,
}

/// A row's reference to a stored piece: twice its number, plus one if it is [`Form::InnerJson`].
#[derive(Clone, Copy)]
pub(crate) struct Reference(pub u32);

impl Reference {
    pub fn new(number: u32, form: Form) -> Self {
        Self(number * 2 + u32::from(form == Form::InnerJson))
    }

    pub fn number(self) -> u32 {
        self.0 / 2
    }

    pub fn form(self) -> Form {
        if self.0 % 2 == 1 { Form::InnerJson } else { Form::Json }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cuts {
    /// For every string that is no attribute's value.
    None,
    /// For JSON that is repeated whole, which hundreds of pieces would only make slower to handle.
    NoneInJson,
    Any,
}

/// Calls `piece` with each part of `text`, in order.
pub(crate) fn cut<'a>(text: &'a str, cuts: Cuts, mut piece: impl FnMut(Form, &'a str)) {
    if cuts == Cuts::None {
        piece(Form::Text, text);
    } else if cuts == Cuts::NoneInJson {
        piece(Form::InnerJson, text);
    } else if text.starts_with(['[', '{']) {
        cut_at_long_strings(text, |part| piece(Form::InnerJson, part));
    } else if text.starts_with("system: ") || text.starts_with("user: ") {
        cut_transcript(text, |part| piece(Form::Text, part));
    } else {
        piece(Form::Text, text);
    }
}

/// Sets each long string of a JSON text, such as a message, apart from what surrounds it.
fn cut_at_long_strings<'a>(json: &'a str, mut piece: impl FnMut(&'a str)) {
    let bytes = json.as_bytes();
    let is_escaped =
        |at: usize| bytes[..at].iter().rev().take_while(|b| **b == b'\\').count() % 2 == 1;
    let mut quotes = memchr::memchr_iter(b'"', bytes).filter(|at| !is_escaped(*at));
    let mut done = 0;
    while let (Some(open), Some(close)) = (quotes.next(), quotes.next()) {
        if close - open > MIN_PIECE_BYTES {
            piece(&json[done..=open]);
            piece(&json[open + 1..close]);
            done = close;
        }
    }
    piece(&json[done..]);
}

/// Relay's `openinference` projection repeats a prompt as `role: text` paragraphs.
fn cut_transcript<'a>(text: &'a str, mut piece: impl FnMut(&'a str)) {
    static BLANK_LINE: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("\n\n"));
    const LABELS: [&str; 4] = ["system: ", "user: ", "assistant: ", "tool: "];
    let blank_lines = BLANK_LINE.find_iter(text.as_bytes()).map(|at| (at, at + 2));
    let mut done = 0;
    for (gap, paragraph) in [(0, 0)].into_iter().chain(blank_lines) {
        if let Some(label) = LABELS.iter().find(|label| text[paragraph..].starts_with(**label)) {
            piece(&text[done..gap]);
            done = paragraph + label.len();
            piece(&text[gap..done]);
        }
    }
    piece(&text[done..]);
}
