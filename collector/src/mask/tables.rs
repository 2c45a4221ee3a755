//! Finds the secrets in a column of a table: CSV, Markdown, or what a database's shell prints.

use std::ops::Range;

use super::assignments::Assignment;
use super::cursor::{Cursor, is_word_byte};
use super::extent::string;
use super::names::{Meaning, Name};
use super::values::Standing;
use super::words::{Vocabulary, segments};

const DELIMITERS: &[u8] = b"|,;\t";
/// No more of a header is read on either side of the secret's name.
const MAX_HEADER_BYTES: usize = 240;
const MAX_CELL_BYTES: usize = 1024;

/// A column with one of these names makes the table a list of accounts.
static ACCOUNT_COLUMNS: Vocabulary = Vocabulary::new("account email login user username");

struct Header<'t> {
    delimiter: u8,
    labels: Vec<&'t [u8]>,
    /// The position of the label that is the secret's name.
    column: usize,
    end: Cursor<'t>,
    /// Whether a tool has put a number before each line.
    is_numbered: bool,
}

/// If `name` heads a column, adds the secrets below it and returns where the table's rows are.
pub(super) fn find(
    text: &[u8],
    name: &Name,
    found: &mut Vec<Range<usize>>,
) -> Option<Range<usize>> {
    let header = Header::around(text, name).filter(|_| name.meaning > Meaning::Key)?;
    let names_account =
        |label: &&[u8]| segments(label).next().is_some_and(|word| ACCOUNT_COLUMNS.has(word));
    let lists_accounts = header.labels.iter().any(names_account);
    let mut cursor = header.end;
    // With neither sign of a header, this is a row of a table whose first column holds names.
    if !header.eat_rule(&mut cursor) && !lists_accounts && header.delimiter == b'|' {
        return None;
    }
    let standing = if lists_accounts { Standing::Bare } else { Standing::Near };
    while header.go_to_next_row(&mut cursor) {
        let cells = row(&mut cursor, header.delimiter);
        if cells.len() != header.labels.len() {
            break;
        }
        Assignment::find_in(text, cells[header.column].clone(), name.meaning, standing, found);
        header.eat_rule(&mut cursor);
    }
    Some(header.end.at..cursor.at)
}

pub(super) fn heads_column(text: &[u8], name: &Name) -> bool {
    Header::around(text, name).is_some()
}

impl<'t> Header<'t> {
    /// The line that `name` is in, if it is nothing but labels and the name ends one of them.
    fn around(text: &'t [u8], name: &Name) -> Option<Self> {
        let mut after_name = Cursor { text, at: name.bytes.end };
        after_name.eat_while(MAX_HEADER_BYTES, is_padding);
        after_name.peek().filter(|byte| DELIMITERS.contains(byte) || b"\r\n".contains(byte))?;

        let is_in_header = |byte| is_in_label(byte) || DELIMITERS.contains(&byte);
        let is_in_line = |at: &usize| {
            (is_in_header(text[*at]) || text[*at] == b'\\') && !text[..=*at].ends_with(br"\n")
        };
        let earliest = name.bytes.start.saturating_sub(MAX_HEADER_BYTES);
        let start = (earliest..name.bytes.start).rev().take_while(is_in_line).last();
        let start = Cursor { text, at: start.unwrap_or(name.bytes.start) };
        let mut end = after_name;
        end.eat_while(MAX_HEADER_BYTES, is_in_header);
        let mut next_line = end;
        if !next_line.eat_line_end() {
            return None;
        }
        let mut after_number = start;
        // The table may be the start of a string.
        after_number.eat("\"");
        let is_numbered = after_number.eat_line_number() && next_line.eat_line_number();
        let start = if is_numbered { after_number } else { start };

        let mut cursor = start;
        cursor.eat_while(MAX_HEADER_BYTES * 2, is_in_label);
        let delimiter = cursor.peek().filter(|byte| DELIMITERS.contains(byte))?;
        let (mut cursor, mut labels, mut column) = (start, Vec::new(), None);
        loop {
            let label_start = cursor.at;
            cursor.eat_while(MAX_HEADER_BYTES * 2, is_in_label);
            if cursor.at == after_name.at {
                column = Some(labels.len());
            }
            labels.push(&text[label_start..cursor.at]);
            if cursor.eat_if(|byte| byte == delimiter).is_none() {
                break;
            }
        }
        // A list in code goes on after a comma at the end of its line.
        let is_whole = delimiter == b'|' || labels.iter().all(|it| segments(it).next().is_some());
        (is_whole && cursor.at == end.at).then_some(Self {
            delimiter,
            labels,
            column: column?,
            end,
            is_numbered,
        })
    }

    /// Passes the next line if it is a rule, such as `|---|---|`.
    fn eat_rule(&self, cursor: &mut Cursor) -> bool {
        let mut ahead = *cursor;
        let is_rule = self.go_to_next_row(&mut ahead)
            && ahead.eat_while(MAX_CELL_BYTES, |byte| b"-+=|: ".contains(&byte)) > 2
            && self.go_to_next_row(&mut ahead.clone());
        if is_rule {
            *cursor = ahead;
        }
        is_rule
    }

    fn go_to_next_row(&self, cursor: &mut Cursor) -> bool {
        // In any other table, a number at the start of a row is its first cell.
        cursor.eat_line_end() && (!self.is_numbered || cursor.eat_line_number())
    }
}

/// Passes one row, and returns what is in each of its cells.
fn row(cursor: &mut Cursor, delimiter: u8) -> Vec<Range<usize>> {
    let mut cells = vec![cell(cursor, delimiter)];
    while cursor.eat_if(|byte| byte == delimiter).is_some() {
        cells.push(cell(cursor, delimiter));
    }
    cells
}

fn cell(cursor: &mut Cursor, delimiter: u8) -> Range<usize> {
    let is_space = |byte| byte == b' ';
    cursor.eat_while(MAX_CELL_BYTES, is_space);
    if matches!(cursor.peek(), Some(b'"' | b'`'))
        && let Some((start, end)) = string(*cursor)
    {
        *cursor = end;
        cursor.next();
        cursor.eat_while(MAX_CELL_BYTES, is_space);
        return start.at..end.at;
    }
    // Any other quote may end the string of JSON that the table is in.
    let is_inside = |byte| byte != delimiter && !b"\"\r\n".contains(&byte);
    let mut content = cursor.at..cursor.at;
    while let Some(byte) = cursor.eat_if(is_inside) {
        if !is_space(byte) {
            content.end = cursor.at;
        }
    }
    content
}

fn is_padding(byte: u8) -> bool {
    b" \"`*".contains(&byte)
}

fn is_in_label(byte: u8) -> bool {
    is_word_byte(byte) || is_padding(byte) || !byte.is_ascii() || b"./#".contains(&byte)
}
