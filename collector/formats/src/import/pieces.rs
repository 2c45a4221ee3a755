//! Cutting a stream of JSON into its objects, in bounded memory.
//!
//! The objects may be one to a line, printed over many, run together, or the items of a list.
//! After damage, reading resumes at the next line that begins an object at the same indentation.

use std::io::{self, BufRead, Cursor};

/// The most that one object, or one protobuf record, may hold.
pub const MAX_PIECE_BYTES: usize = 256 << 20;
/// How much is kept of text that is no object, to tell whether it was meant as a trace.
const MAX_SAMPLE_BYTES: usize = 4096;

pub struct Piece {
    pub line: u64,
    /// How many bytes come before it.
    pub offset: u64,
    pub text: Vec<u8>,
    pub damage: Option<Damage>,
}

impl Piece {
    /// The object that ends its first line, if that starts in the middle of the line. It is found
    /// from the end, since what comes before it may stop anywhere, even within a string.
    pub fn last_object(&self) -> Option<Self> {
        let line = self.text.split(|byte| *byte == b'\n').next()?.trim_ascii_end();
        let (mut depth, mut is_in_string) = (0usize, false);
        for (at, byte) in line.iter().enumerate().skip(1).rev() {
            match byte {
                b'"' if !is_escaped(&line[..at]) => is_in_string = !is_in_string,
                b'}' if !is_in_string => depth += 1,
                b'{' if !is_in_string => depth = depth.checked_sub(1)?,
                _ => {}
            }
            if depth == 0 {
                let (offset, text) = (self.offset + at as u64, line[at..].to_vec());
                return Some(Self { line: self.line, offset, text, damage: None });
            }
        }
        None
    }
}

/// Whether the character that follows this text is escaped.
fn is_escaped(before: &[u8]) -> bool {
    before.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Damage {
    #[error("not a JSON object")]
    NoObject,
    #[error("the JSON that starts here is cut short")]
    CutShort,
    #[error("a JSON object is over the limit of {} MiB", MAX_PIECE_BYTES >> 20)]
    TooLarge,
}

pub struct Pieces<R> {
    input: R,
    pub line: u64,
    pub offset: u64,
    /// How much space the line began with, while nothing else has come on it.
    indent: Option<usize>,
    /// The line on which a list opened that has not yet closed.
    open_list: Option<u64>,
    /// Whether an object had a line to itself, which makes the input JSON Lines.
    has_lines: bool,
    /// Whole lines that were read as part of a cut one, before the input was known to have lines.
    swallowed: Option<Box<Pieces<Cursor<Vec<u8>>>>>,
}

impl<R: BufRead> Pieces<R> {
    /// `input` starts on this line of a file, after this many bytes.
    pub fn new(input: R, line: u64, offset: u64) -> Self {
        Self {
            input,
            line,
            offset,
            indent: Some(0),
            open_list: None,
            has_lines: false,
            swallowed: None,
        }
    }

    /// Whether nothing follows the last piece, not even a line that it was thought to hold.
    pub fn is_at_end(&mut self) -> bool {
        self.swallowed.as_mut().is_none_or(|lines| lines.is_at_end())
            && matches!(self.peek(), Ok(None))
    }

    pub fn next(&mut self) -> io::Result<Option<Piece>> {
        if let Some(swallowed) = &mut self.swallowed
            && let Some(piece) = swallowed.next()?
        {
            return Ok(Some(piece));
        }
        let Some(first) = self.skip_separators()? else {
            let cut = |line| Piece {
                line,
                offset: self.offset,
                text: Vec::new(),
                damage: Some(Damage::CutShort),
            };
            return Ok(self.open_list.take().map(cut));
        };
        let mut piece =
            Piece { line: self.line, offset: self.offset, text: Vec::new(), damage: None };
        let indent = self.indent.unwrap_or(0);
        piece.damage = match first {
            b'{' => self.read_object(&mut piece.text)?,
            _ => Some(Damage::NoObject),
        };
        if piece.damage == Some(Damage::CutShort) && !self.has_lines {
            self.give_back_lines(&mut piece);
        }
        match piece.damage {
            Some(_) => self.skip_to_object(indent, &mut piece.text)?,
            None => self.has_lines |= piece.line == self.line,
        }
        Ok(Some(piece))
    }

    /// Adds the rest of its line to the last piece, which only seemed to end before that.
    pub fn finish_line(&mut self, piece: &mut Piece) -> io::Result<()> {
        while self.line == piece.line
            && piece.text.len() <= MAX_PIECE_BYTES
            && let Some(byte) = self.peek()?
        {
            self.pass(byte);
            piece.text.push(byte);
        }
        Ok(())
    }

    fn give_back_lines(&mut self, piece: &mut Piece) {
        let Some(end) = memchr::memmem::find(&piece.text, b"\n{") else { return };
        let lines = Cursor::new(piece.text.split_off(end));
        let line = piece.line + memchr::memchr_iter(b'\n', &piece.text).count() as u64;
        let lines = Pieces::new(lines, line, piece.offset + end as u64);
        self.swallowed = Some(Box::new(Pieces { has_lines: true, ..lines }));
    }

    fn skip_separators(&mut self) -> io::Result<Option<u8>> {
        while let Some(byte) = self.peek()? {
            match byte {
                b'[' => self.open_list = Some(self.line),
                b']' => self.open_list = None,
                b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
                // Each of several files that were joined may start with a byte order mark.
                0xef | 0xbb | 0xbf => {
                    self.consume(1);
                    continue;
                }
                _ => return Ok(Some(byte)),
            }
            self.pass(byte);
        }
        Ok(None)
    }

    fn read_object(&mut self, text: &mut Vec<u8>) -> io::Result<Option<Damage>> {
        let (mut depth, mut expects_value) = (0usize, true);
        while let Some(byte) = self.peek()? {
            let starts_line = depth > 0 && self.indent == Some(0);
            if byte == b'{' && starts_line && (self.has_lines || !expects_value) {
                break;
            }
            self.pass(byte);
            text.push(byte);
            match byte {
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                b'"' if !self.read_string(text)? => break,
                _ => {}
            }
            if depth == 0 {
                return Ok(None);
            }
            if text.len() > MAX_PIECE_BYTES {
                break;
            }
            if !byte.is_ascii_whitespace() {
                expects_value = matches!(byte, b'[' | b',' | b':');
            }
        }
        Ok(Some(if text.len() > MAX_PIECE_BYTES { Damage::TooLarge } else { Damage::CutShort }))
    }

    /// Reads through the closing quote. False if the line, the input or the limit ends first.
    fn read_string(&mut self, text: &mut Vec<u8>) -> io::Result<bool> {
        while text.len() <= MAX_PIECE_BYTES {
            let buffer = self.input.fill_buf()?;
            let stop = memchr::memchr2(b'"', b'\n', buffer);
            let plain = stop.unwrap_or(buffer.len());
            let is_over = buffer.is_empty() || stop.is_some_and(|at| buffer[at] == b'\n');
            text.extend_from_slice(&buffer[..plain]);
            self.consume(plain);
            if is_over {
                break;
            }
            if stop.is_some() {
                let is_closing = !is_escaped(text);
                text.push(b'"');
                self.consume(1);
                if is_closing {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn skip_to_object(&mut self, indent: usize, sample: &mut Vec<u8>) -> io::Result<()> {
        self.open_list = None;
        while let Some(byte) = self.peek()? {
            if byte == b'{' && self.indent.is_some_and(|spaces| spaces <= indent) {
                break;
            }
            self.pass(byte);
            sample.extend((sample.len() < MAX_SAMPLE_BYTES).then_some(byte));
        }
        Ok(())
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.input.fill_buf()?.first().copied())
    }

    fn consume(&mut self, bytes: usize) {
        self.input.consume(bytes);
        self.offset += bytes as u64;
    }

    fn pass(&mut self, byte: u8) {
        self.consume(1);
        self.line += u64::from(byte == b'\n');
        self.indent = match byte {
            b'\n' => Some(0),
            b' ' | b'\t' => self.indent.map(|spaces| spaces + 1),
            _ => None,
        };
    }
}
