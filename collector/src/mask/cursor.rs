//! Reads text as it was before it was put in JSON, however many times that was done.

/// Stands for an escaped character that is not ASCII.
const NOT_ASCII: u8 = 0x80;
/// Starts a code for a terminal.
const ESCAPE: u8 = 0x1b;
const MAX_COLOURS: usize = 8;
const MAX_COLOUR_BYTES: usize = 40;
const MAX_LINE_NUMBER_BYTES: usize = 8;

/// A place in a text. It yields one byte for each escape, so `\\\"` is a quote and `\\n` a line end.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'t> {
    pub text: &'t [u8],
    pub at: usize,
}

impl Cursor<'_> {
    #[inline]
    pub fn next(&mut self) -> Option<u8> {
        let (byte, length) = match *self.text.get(self.at)? {
            b'\\' => self.escape(),
            byte => (byte, 1),
        };
        self.at += length;
        Some(byte)
    }

    pub fn peek(mut self) -> Option<u8> {
        self.next()
    }

    /// Passes the next byte if it is wanted.
    pub fn eat_if(&mut self, is_wanted: impl Fn(u8) -> bool) -> Option<u8> {
        let mut ahead = *self;
        let byte = ahead.next().filter(|byte| is_wanted(*byte))?;
        *self = ahead;
        Some(byte)
    }

    /// Passes `expected` if it comes next, in any letter case.
    pub fn eat(&mut self, expected: &str) -> bool {
        let mut ahead = *self;
        let is_next = expected
            .bytes()
            .all(|byte| ahead.next().is_some_and(|it| it.eq_ignore_ascii_case(&byte)));
        if is_next {
            *self = ahead;
        }
        is_next
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|choice| self.eat(choice))
    }

    /// Passes up to `limit` wanted bytes, and says how many there were.
    pub fn eat_while(&mut self, limit: usize, is_wanted: impl Fn(u8) -> bool) -> usize {
        (0..limit).take_while(|_| self.eat_if(&is_wanted).is_some()).count()
    }

    /// Passes a terminal's codes for colours, and for clearing the line, as `grep` adds to those.
    pub fn eat_colours(&mut self) {
        for _ in 0..MAX_COLOURS {
            let mut ahead = *self;
            if ahead.next() != Some(ESCAPE) || !ahead.eat("[") {
                return;
            }
            ahead.eat_while(MAX_COLOUR_BYTES, |byte| byte.is_ascii_digit() || byte == b';');
            if !matches!(ahead.next(), Some(b'm' | b'K')) {
                return;
            }
            *self = ahead;
        }
    }

    /// Passes the number that a tool puts before each line of a file that it shows, as `cat -n` does.
    pub fn eat_line_number(&mut self) -> bool {
        let mut ahead = *self;
        ahead.eat_while(MAX_LINE_NUMBER_BYTES, |byte| byte == b' ');
        let has_number = ahead.eat_while(MAX_LINE_NUMBER_BYTES, |byte| byte.is_ascii_digit()) > 0;
        let is_there =
            has_number && (ahead.eat_any(&["\t", "|", ": ", "→"]) || ahead.eat_escaped_arrow());
        if is_there {
            *self = ahead;
        }
        is_there
    }

    fn eat_escaped_arrow(&mut self) -> bool {
        self.next() == Some(NOT_ASCII) && self.text[..self.at].ends_with(b"u2192")
    }

    pub fn eat_line_end(&mut self) -> bool {
        self.eat_while(2, |byte| b"\r\n".contains(&byte)) > 0
    }

    /// Passes a line end, if one comes next, with the next line's number or its mark in a diff.
    pub fn go_to_next_line(&mut self) -> bool {
        let is_there = self.eat_line_end();
        if is_there && !self.eat_line_number() {
            self.eat_any(&["+", "-"]);
        }
        is_there
    }

    /// How many strings the quote that comes next is inside: 0 for `"`, 1 for `\"`, 2 for `\\\"`.
    pub fn quote_depth(self) -> u32 {
        self.backslashes().trailing_ones()
    }

    fn backslashes(self) -> usize {
        self.text[self.at..].iter().take_while(|byte| **byte == b'\\').count()
    }

    /// What the escape that comes next stands for, and its length.
    fn escape(self) -> (u8, usize) {
        let backslashes = self.backslashes();
        let code = |digits| u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        match &self.text[self.at + backslashes..] {
            [byte @ (b'"' | b'\'' | b'/'), ..] => (*byte, backslashes + 1),
            [b'n' | b'r', ..] => (b'\n', backslashes + 1),
            [b't', ..] => (b'\t', backslashes + 1),
            [b'x', b'1', b'b', b'[', ..] | [b'0', b'3', b'3', b'[', ..] => {
                (ESCAPE, backslashes + 3)
            }
            [b'u', rest @ ..] if let Some(code) = rest.get(..4).and_then(code) => {
                (u8::try_from(code).map_or(NOT_ASCII, |byte| byte.min(NOT_ASCII)), backslashes + 5)
            }
            _ => (b'\\', backslashes),
        }
    }
}

/// `text` without its escapes. Characters that are not ASCII stay escaped, by one backslash.
pub(super) fn unescaped(text: &[u8]) -> Vec<u8> {
    let (mut plain, mut cursor) = (Vec::with_capacity(text.len()), Cursor { text, at: 0 });
    while let Some(byte) = cursor.next() {
        match byte {
            NOT_ASCII if text[cursor.at - 1] != NOT_ASCII => {
                plain.extend(&text[cursor.at - r"\u0000".len()..cursor.at]);
            }
            byte => plain.push(byte),
        }
    }
    plain
}

/// Whether a byte can be part of a name or a key.
pub(super) fn is_word_byte(byte: u8) -> bool {
    static TABLE: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
            byte += 1;
        }
        table
    };
    TABLE[usize::from(byte)]
}

/// Whether `before` ends in an escape that looks like part of a word: `\n`, `\u0020`, `%20`, or the
/// end of a terminal's colour.
pub(super) fn ends_in_escape(before: &[u8]) -> bool {
    match before {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'\\', b'u', _, _, _, _] => true,
        [.., b'%', b'0'..=b'7', low] => low.is_ascii_hexdigit(),
        [.., b'[' | b';', b'0'..=b'9', b'm'] | [.., b'[' | b';', _, b'0'..=b'9', b'm'] => true,
        [.., b';', _, _, b'0'..=b'9', b'm'] | [.., ESCAPE | b'b' | b'3', b'[', b'm' | b'K'] => true,
        _ => false,
    }
}
