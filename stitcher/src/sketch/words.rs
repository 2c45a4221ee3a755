//! Texts as runs of hashed words, and the search for one run inside another.

use std::collections::BTreeSet;
use std::hint::select_unpredictable;

use bitcode::{Decode, Encode};
use foldhash::{HashMap, HashSet};
use swarm_model::{json, text};

/// Of a longer message, only this many words from its start and its end are searched.
const MAX_WORDS: usize = 32_768;
/// Senders that cut texts leave more words than this.
const OPENING_WORDS: usize = 64;
/// A phrase is looked for wherever its first few words stand.
const ANCHOR_WORDS: usize = 3;
/// A run of words is hashed as a polynomial in this odd number, so that the hash of any run in a
/// text follows from those of two of the text's prefixes.
const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

/// Each ASCII letter or digit in lower case, and 0 for every other byte.
static WORD_LETTERS: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], 0_u8);
    while byte.is_ascii() {
        if byte.is_ascii_alphanumeric() {
            table[byte as usize] = byte.to_ascii_lowercase();
        }
        byte += 1;
    }
    table
};

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Words(Vec<u16>);

/// Stands for a run of words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Phrase {
    pub words: u32,
    pub hash: u32,
    anchor: u16,
}

impl Words {
    pub fn of(text: &str) -> Self {
        let (mut words, mut rest) = (Vec::with_capacity(text.len() / 2 + 2), text);
        let mut word = Word::EMPTY;
        loop {
            // Nearly all text is ASCII, which needs none of Unicode's tables.
            let plain = rest.bytes().position(|byte| !byte.is_ascii() || byte == b'\\');
            let (plain, unusual) = rest.split_at(plain.unwrap_or(rest.len()));
            word.read_ascii(plain, &mut words);
            if unusual.is_empty() {
                break;
            }
            let (letter, length) = first_letter(unusual);
            let stands_alone = is_written_without_spaces(letter);
            if stands_alone || !letter.is_alphanumeric() {
                words.extend(word.take());
            }
            if letter.is_alphanumeric() {
                word.push(letter.to_lowercase().next().unwrap_or(letter));
            }
            if stands_alone {
                words.extend(word.take());
            }
            rest = &unusual[length..];
        }
        words.extend(word.take());
        words.shrink_to_fit();
        Self(words)
    }

    /// The words that are surely whole, of a text that its sender may have cut.
    pub fn of_uncut(text: &str) -> Self {
        let Some(kept) = text::before_cut_mark(text) else { return Self::of(text) };
        let mut words = Self::of(kept);
        words.0.pop();
        words
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn within_limit(mut self) -> Self {
        if self.len() > MAX_WORDS {
            self.0.drain(MAX_WORDS / 2..self.0.len() - MAX_WORDS / 2);
        }
        self
    }

    /// Nothing, if there are no words.
    pub fn phrase(&self) -> Option<Phrase> {
        Phrase::of(&self.0)
    }

    /// The first words, if there are more than those.
    pub fn opening(&self) -> Option<Phrase> {
        Phrase::of(self.0.get(..OPENING_WORDS).filter(|_| self.len() > OPENING_WORDS)?)
    }

    /// Whether a copy that was cut to these words could be told by its opening.
    pub fn holds_an_opening(&self) -> bool {
        self.len() > OPENING_WORDS
    }
}

/// The hash of the letters of a word so far.
#[derive(Clone, Copy, PartialEq)]
struct Word(u64);

impl Word {
    const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    fn push(&mut self, letter: char) {
        self.0 = (self.0 ^ u64::from(letter)).wrapping_mul(0x0100_0000_01b3);
    }

    /// Ends the word, if one was begun.
    fn take(&mut self) -> Option<u16> {
        let word = std::mem::replace(self, Self::EMPTY);
        (word != Self::EMPTY).then_some(word.hash())
    }

    fn hash(self) -> u16 {
        (self.0.wrapping_mul(BASE) >> 48) as u16
    }

    /// Goes on through a text, and adds each word that ends in it. The processor cannot foresee where
    /// that is, so this has no branch: each word is written at every letter, and counted at its end.
    fn read_ascii(&mut self, text: &str, words: &mut Vec<u16>) {
        let (mut word, mut count) = (*self, words.len());
        words.resize(count + text.len() / 2 + 2, 0);
        for byte in text.bytes() {
            let letter = WORD_LETTERS[usize::from(byte)];
            words[count] = word.hash();
            count += usize::from((letter == 0) & (word != Self::EMPTY));
            word.push(letter.into());
            word = select_unpredictable(letter == 0, Self::EMPTY, word);
        }
        words.truncate(count);
        *self = word;
    }
}

/// With the number of bytes that it takes. A receiver's template may be JSON, in which the message
/// is escaped.
fn first_letter(text: &str) -> (char, usize) {
    let letter = text.chars().next().unwrap_or_default();
    let escape = match text.as_bytes() {
        [b'\\', b'n' | b't' | b'r', ..] => Some((' ', 2)),
        [b'\\', b'u', ..] => json::escaped_letter(text),
        _ => None,
    };
    escape.unwrap_or((letter, letter.len_utf8()))
}

/// Thai, Lao, Burmese, Khmer, kana and the Chinese characters. Each of these counts as a word.
fn is_written_without_spaces(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3040}'..='\u{9fff}')
}

impl Phrase {
    fn of(words: &[u16]) -> Option<Self> {
        let anchor = words.get(..words.len().clamp(1, ANCHOR_WORDS))?;
        Some(Self {
            words: words.len() as u32,
            hash: mixed(polynomial(words)),
            anchor: anchor_of(anchor),
        })
    }
}

fn polynomial(words: &[u16]) -> u64 {
    words.iter().fold(0, extended)
}

fn extended(sum: u64, word: &u16) -> u64 {
    sum.wrapping_mul(BASE).wrapping_add(u64::from(*word) + 1)
}

fn mixed(polynomial: u64) -> u32 {
    (polynomial.wrapping_mul(BASE) >> 32) as u32
}

fn anchor_of(words: &[u16]) -> u16 {
    (mixed(polynomial(words)) >> 16) as u16
}

/// Finds many phrases in a text, in one pass over it.
pub struct Finder {
    wanted: HashSet<Phrase>,
    /// For the anchors of each size, the lengths of the phrases that have each of them.
    lengths: [HashMap<u16, Vec<Length>>; ANCHOR_WORDS],
}

#[derive(PartialEq)]
struct Length {
    words: u32,
    /// What the hash of a prefix is multiplied by, as so many words are added to it.
    factor: u64,
}

impl Finder {
    pub fn new(phrases: impl Iterator<Item = Phrase>) -> Self {
        let mut finder = Self { wanted: phrases.collect(), lengths: Default::default() };
        for phrase in &finder.wanted {
            let anchor_words = (phrase.words as usize).clamp(1, ANCHOR_WORDS);
            let known = finder.lengths[anchor_words - 1].entry(phrase.anchor).or_default();
            let length = Length { words: phrase.words, factor: BASE.wrapping_pow(phrase.words) };
            if !known.contains(&length) {
                known.push(length);
            }
        }
        finder
    }

    /// The phrases that stand in a text, in order of length and each once.
    pub fn find_in(&self, Words(words): &Words) -> Vec<Phrase> {
        let mut prefixes = vec![0; words.len() + 1];
        for (at, word) in words.iter().enumerate() {
            prefixes[at + 1] = extended(prefixes[at], word);
        }
        let mut found = BTreeSet::new();
        for (size, lengths) in (1..).zip(&self.lengths).filter(|(_, it)| !it.is_empty()) {
            for (start, anchor) in words.windows(size).map(anchor_of).enumerate() {
                for &Length { words: length, factor } in lengths.get(&anchor).into_iter().flatten()
                {
                    let Some(through) = prefixes.get(start + length as usize) else { continue };
                    let hash = mixed(through.wrapping_sub(prefixes[start].wrapping_mul(factor)));
                    let phrase = Phrase { words: length, hash, anchor };
                    if self.wanted.contains(&phrase) {
                        found.insert(phrase);
                    }
                }
            }
        }
        found.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_inside(phrase: &str, text: &str) -> bool {
        let finder = Finder::new(Words::of(phrase).phrase().into_iter());
        !finder.find_in(&Words::of(text)).is_empty()
    }

    #[test]
    fn a_phrase_is_found_inside_any_template() {
        assert!(is_inside("Status?", "Your colleague asks: status"));
        assert!(is_inside("Tromsø\nat noon", r#"{"body": "Troms\u00f8\nat noon"}"#));
        assert!(is_inside("東京の天気", "次の質問です東京の天気を答えて"));
    }

    #[test]
    fn one_other_word_anywhere_makes_it_another_phrase() {
        let long = "all work and no play ".repeat(500);
        assert!(is_inside(&format!("{long} one {long}"), &format!("Do: {long} one {long}.")));
        assert!(!is_inside(&format!("{long} one {long}"), &format!("Do: {long} two {long}.")));
    }
}
