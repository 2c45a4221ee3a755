//! Reads values as Python prints them, which some producers send in place of JSON.

use serde_json::{Map, Value};

/// As deep as JSON is read.
const MAX_DEPTH: usize = 128;

/// The value that a text starts with.
///
/// A tuple reads as a list. `Class(field=value)` reads as an object of the fields that are neither
/// `None` nor empty.
pub(crate) fn value(printed: &str) -> Option<Value> {
    Reader { rest: printed }.value(MAX_DEPTH)
}

struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn value(&mut self, depth: usize) -> Option<Value> {
        let depth = depth.checked_sub(1)?;
        if self.skips('[') {
            self.sequence(']', |reader| reader.value(depth)).map(Value::Array)
        } else if self.skips('(') {
            self.sequence(')', |reader| reader.value(depth)).map(Value::Array)
        } else if self.skips('{') {
            let members = self.sequence('}', |reader| {
                let name = crate::json::plain(&reader.value(depth)?);
                reader.skips(':').then_some(())?;
                Some((name, reader.value(depth)?))
            })?;
            Some(Map::from_iter(members).into())
        } else if self.skips('<') {
            // An object that has no printed form.
            self.rest = self.rest.split_once('>')?.1;
            Some(Value::Null)
        } else if let Some(quote) = ['\'', '"'].into_iter().find(|quote| self.skips(*quote)) {
            self.string(quote).map(Value::String)
        } else {
            match self.word() {
                "None" => Some(Value::Null),
                "True" => Some(true.into()),
                "False" => Some(false.into()),
                _ if self.skips('(') => self.fields(depth),
                number => number.parse().ok().map(Value::Number),
            }
        }
    }

    fn fields(&mut self, depth: usize) -> Option<Value> {
        let mut fields = self.sequence(')', |reader| {
            let name = reader.word().to_owned();
            reader.skips('=').then_some(())?;
            Some((name, reader.value(depth)?))
        })?;
        fields
            .retain(|(_, value)| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty));
        Some(Map::from_iter(fields).into())
    }

    fn sequence<T>(&mut self, end: char, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.skips(end) {
            items.push(item(self)?);
            self.skips(',');
        }
        Some(items)
    }

    fn string(&mut self, quote: char) -> Option<String> {
        let mut text = String::new();
        loop {
            text.push(match self.letter()? {
                '\\' => self.escaped_letter()?,
                end if end == quote => return Some(text),
                letter => letter,
            });
        }
    }

    fn escaped_letter(&mut self) -> Option<char> {
        let digit_count = match self.letter()? {
            'n' => return Some('\n'),
            'r' => return Some('\r'),
            't' => return Some('\t'),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            itself => return Some(itself),
        };
        let digits;
        (digits, self.rest) = self.rest.split_at_checked(digit_count)?;
        let code = u32::from_str_radix(digits, 16).ok()?;
        Some(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    fn letter(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    /// A name or a number.
    fn word(&mut self) -> &'a str {
        let start = self.rest.trim_start();
        self.rest =
            start.trim_start_matches(|it: char| it.is_alphanumeric() || "_.+-".contains(it));
        &start[..start.len() - self.rest.len()]
    }

    /// Passes over `sign`, if that is next after any white space.
    fn skips(&mut self, sign: char) -> bool {
        let after = self.rest.trim_start().strip_prefix(sign);
        after.map(|after| self.rest = after).is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn printed_values_read_as_json() {
        let printed = r#"Reply(parts=({'a': "it's", 1: ' \'да\'\n\xa0'},), size=-1.5, raw=<dict>, id=None, tags=(), ok=True)"#;
        let parts = json!([{"a": "it's", "1": " 'да'\n\u{a0}"}]);
        assert_eq!(value(printed), Some(json!({"parts": parts, "size": -1.5, "ok": true})));
    }

    #[test]
    fn other_text_and_endless_nesting_are_no_values() {
        let texts = ["", "hello", "{'a': 1", "['\\x", "[,]", &"[".repeat(100_000)];
        assert_eq!(texts.map(value), [const { None }; 6]);
    }
}
