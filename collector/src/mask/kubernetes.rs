//! Finds the values of a Kubernetes Secret, in YAML or JSON. Its keys can have any names.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::bytes::Regex;

use super::assignments::Assignment;
use super::cursor::{Cursor, is_word_byte};

/// How far from an object's `kind` its data is looked for, on either side.
const MAX_OBJECT_BYTES: usize = 32 << 10;
const MAX_KEY_BYTES: usize = 253;

static OBJECT_START: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"apiVersion|(?:\n|\\n)---(?:[\r\n]|\\)").expect("a valid pattern")
});
static DATA: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u:^|[\s"+|\x80-\xff]|\\[nt]|\\u2192)(?:data|stringData)(?:\\*")?: ?"#)
        .expect("a valid pattern")
});

/// Adds the values of the Secret whose `kind` ends at `kind_end`. Returns where that object ends.
pub(super) fn find(text: &[u8], kind_end: usize, found: &mut Vec<Range<usize>>) -> usize {
    let earliest = kind_end.saturating_sub(MAX_OBJECT_BYTES);
    let start = OBJECT_START.find_iter(&text[earliest..kind_end]).last();
    let start = earliest + start.map_or(0, |start| start.end());
    // Some tools put the kind first, and the object's own version next.
    let mut rest = Cursor { text, at: kind_end };
    rest.eat_while(MAX_KEY_BYTES, |byte| byte.is_ascii_whitespace() || b"\",".contains(&byte));
    let rest = if rest.eat("apiVersion") { rest.at } else { kind_end };
    let latest = text.len().min(rest + MAX_OBJECT_BYTES);
    let end = OBJECT_START.find(&text[rest..latest]).map_or(latest, |it| rest + it.start());

    let mut reached = start;
    while let Some(data) = DATA.find(&text[reached.min(end)..end]) {
        let after_key = Cursor { text, at: reached + data.end() };
        reached = entries(after_key, is_numbered(after_key), found);
    }
    end
}

/// Whether a tool has put a number on the line of the key that ends here. If not, a number at the
/// start of a later line is an entry's key.
fn is_numbered(Cursor { text, at }: Cursor) -> bool {
    let starts_line = |at: &usize| matches!(text[..*at], [.., b'\n'] | [.., b'\\', b'n']);
    // A text's first line may begin anywhere, as it does inside a string of JSON.
    let before_key = (at.saturating_sub(MAX_KEY_BYTES)..at).rev();
    before_key
        .take_while_inclusive(|at| !starts_line(at))
        .any(|at| Cursor { text, at }.eat_line_number())
}

/// Adds the value of each entry of the mapping that starts here. Returns how far it read.
fn entries(mut cursor: Cursor, is_numbered: bool, found: &mut Vec<Range<usize>>) -> usize {
    let is_json = cursor.eat("{");
    let mut first_indent = None;
    loop {
        let end = cursor.at;
        cursor.eat_while(MAX_KEY_BYTES, |byte| b",\r\n".contains(&byte));
        let has_number = is_numbered && cursor.eat_line_number();
        // In a diff, a line's mark stands where the other lines have a space.
        let is_marked = !has_number && cursor.eat_any(&["+  ", "-  "]);
        let indent =
            3 * usize::from(is_marked) + cursor.eat_while(MAX_KEY_BYTES, |byte| byte == b' ');
        if !is_json && (indent == 0 || indent < *first_indent.get_or_insert(indent)) {
            return end;
        }
        cursor.eat("\"");
        cursor.eat_while(MAX_KEY_BYTES, |byte| is_word_byte(byte) || byte == b'.');
        cursor.eat("\"");
        if cursor.eat(":") {
            Assignment::find_password_at(cursor, found);
        } else if is_json {
            return end;
        }
        let ends_entry: &[u8] = if is_json { b",}" } else { b"\n" };
        cursor.eat_while(MAX_OBJECT_BYTES, |byte| !ends_entry.contains(&byte));
    }
}
