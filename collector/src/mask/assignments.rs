//! Finds the value that goes with a secret's name: in settings, code, markup, commands and prose.

use std::ops::Range;

use super::cursor::{Cursor, is_word_byte, unescaped};
use super::extent::{
    MAX_GAP, MAX_VALUE_BYTES, after_type, eat_gap, ends_value, ends_word, is_blank, is_quote,
    opening_quote, paired_value, phrase_end, string, value_before, word_end,
};
use super::names::{Meaning, Name};
use super::values::{Standing, is_expression, is_identifier, is_secret, is_worded};
use super::words::Vocabulary;

/// How many words of a sentence may lie between a name and its value.
const MAX_WORDS_BETWEEN: usize = 7;
const MAX_REREAD_BYTES: usize = 256;

/// What comes before the credential in an `Authorization` header, where the scheme is not a word.
const MAX_SCHEME_BYTES: usize = 20;
const COOKIE_SETTINGS: &[&str] = &["domain=", "expires=", "max-age=", "path=", "samesite="];

/// The words after which a sentence gives a value, in the languages whose "password" is known.
static INTRODUCERS: Vocabulary =
    Vocabulary::new("is was to now be ist lautet war est es era é è är er je jest это — –");

/// The search for one name's value.
pub(super) struct Assignment<'a> {
    name: &'a [u8],
    /// What comes before the name.
    before: &'a [u8],
    meaning: Meaning,
    found: &'a mut Vec<Range<usize>>,
    /// How far the text has been read as a value.
    reached: usize,
}

impl<'a> Assignment<'a> {
    /// Adds the secrets that `name` is given. Returns how far it read.
    pub fn find(text: &'a [u8], name: Name, found: &'a mut Vec<Range<usize>>) -> usize {
        let Name { bytes, meaning } = name;
        let (before, name) = (&text[..bytes.start], &text[bytes.clone()]);
        let mut assignment = Self { name, before, meaning, found, reached: 0 };
        assignment.after_name(Cursor { text, at: bytes.end });
        assignment.reached
    }

    /// Adds the secrets in a value whose name stands elsewhere, as an attribute's or a cell's does.
    pub fn find_in(
        text: &[u8],
        value: Range<usize>,
        meaning: Meaning,
        standing: Standing,
        found: &'a mut Vec<Range<usize>>,
    ) {
        let mut assignment = Self { name: b"", before: b"", meaning, found, reached: 0 };
        assignment.quoted_value(Cursor { text, at: value.start }, value.end, standing);
    }

    /// Adds the value that comes next, which is known to be a password whatever its name.
    pub fn find_password_at(cursor: Cursor, found: &'a mut Vec<Range<usize>>) {
        let meaning = Meaning::Password;
        let mut assignment = Self { name: b"", before: b"", meaning, found, reached: 0 };
        assignment.value(cursor, Some(Standing::Literal));
    }

    fn after_name(&mut self, mut cursor: Cursor) {
        cursor.eat_colours();
        let is_quoted = cursor.eat_if(is_quote).is_some();
        cursor.eat_while(3, |byte| b"*`[])".contains(&byte));
        let is_spaced = eat_gap(&mut cursor);
        let start = cursor;
        let separator = cursor.next();
        let is_spaced_after = cursor.peek().is_some_and(is_blank);
        match separator {
            // The name of a type, as a key: `"AWS::IAM::AccessKey": …`.
            Some(b':') if is_quoted && self.before.ends_with(b"::") => {}
            // A path in Rust, or a part of an Amazon resource name.
            Some(b':') if cursor.eat(":") || self.before.ends_with(b":") && !is_spaced_after => {}
            Some(b':') if !is_quoted && !is_spaced && cursor.eat("-") => {
                self.value(cursor, Some(Standing::Literal));
            }
            Some(b':' | b'?') if cursor.eat("=") => self.after_equals(cursor, true, is_quoted),
            Some(b':') => self.after_colon(cursor, is_quoted),
            Some(b'=') if cursor.eat("=") => {
                cursor.eat("=");
                self.quoted(cursor, Standing::Near);
            }
            Some(b'=') => {
                let is_spaced = cursor.eat(">") || is_spaced;
                self.after_equals(cursor, is_spaced, is_quoted);
            }
            Some(b'%') if cursor.eat("3D") => self.value(cursor, Some(Standing::Near)),
            Some(b'>') if is_quoted && self.before.last().is_some_and(|it| is_quote(*it)) => {
                self.element(cursor)
            }
            _ if self.is_tag() => self.tag(start),
            Some(b'}' | b',' | b'\n')
                if is_quoted && let Some(value) = value_before(self.before) =>
            {
                self.quoted_value(
                    Cursor { at: value.start, ..cursor },
                    value.end,
                    Standing::Literal,
                )
            }
            _ if let Some(value) = paired_value(start) => {
                self.value(value, Some(Standing::Literal))
            }
            Some(b',') if is_quoted => {
                let is_setting = self.is_flag() || self.is_in_capitals();
                self.quoted(cursor, if is_setting { Standing::Bare } else { Standing::Near });
            }
            // A test types into a field that it found by its label.
            Some(b'.')
                if is_quoted && cursor.eat_any(&["fill(", "type(", "send_keys(", "sendKeys("]) =>
            {
                self.quoted(cursor, Standing::Bare);
            }
            Some(b'(') if !is_spaced => self.quoted(cursor, Standing::Near),
            Some(b'|' | b'?') if cursor.eat_any(&["|", "?"]) => self.quoted(cursor, Standing::Bare),
            Some(b'|') if self.is_in_table() => self.value(cursor, Some(Standing::Near)),
            Some(b',') if !is_spaced_after => self.value(cursor, Some(Standing::Near)),
            _ if is_spaced => self.after_space(start),
            _ => {}
        }
    }

    fn after_equals(&mut self, mut cursor: Cursor, is_spaced: bool, is_name_quoted: bool) {
        let has_space_after = eat_gap(&mut cursor);
        let is_in_data = self.is_flag()
            || self.is_in_capitals()
            || matches!(self.before, [.., b'?' | b'&' | b';' | b'='] | [.., b'0', b'2', b'6']);
        let unquoted = match (is_spaced, has_space_after) {
            _ if is_name_quoted || opening_quote(cursor).is_some() => None,
            // `PASSWORD= next-word` gives the name nothing.
            (false, true) => Some(Standing::Near),
            (false, false) if is_in_data => Some(Standing::Literal),
            // A line of an INI file is not indented, and most code is.
            (true, _) if self.before.last().is_some_and(|it| is_blank(*it)) => Some(Standing::Near),
            _ => Some(Standing::Bare),
        };
        self.value(cursor, unquoted);
    }

    fn after_colon(&mut self, mut cursor: Cursor, is_name_quoted: bool) {
        // Markdown: `**Password:** …`.
        cursor.eat("**");
        let is_spaced = eat_gap(&mut cursor);
        if let Some(value) = after_type(cursor) {
            return self.quoted(value, Standing::Literal);
        }
        let mut below = cursor;
        let is_block = below.eat_while(2, |byte| b"|>-".contains(&byte)) > 0;
        if below.go_to_next_line() {
            if is_name_quoted {
                return self.quoted(below, Standing::Literal);
            }
            below.eat_while(MAX_GAP, |byte| byte.is_ascii_whitespace() || b"`-".contains(&byte));
            return self.value(below, Some(if is_block { Standing::Bare } else { Standing::Near }));
        }
        let unquoted = match is_spaced {
            // In JSON, what has no quotes is a number or a structure.
            _ if is_name_quoted || opening_quote(cursor).is_some() => None,
            true if self.is_in_capitals() && self.name.contains(&b'_') => Some(Standing::Literal),
            true => Some(Standing::Bare),
            false => Some(Standing::Near),
        };
        self.value(cursor, unquoted);
    }

    /// A flag, a line of a configuration file, or a sentence.
    fn after_space(&mut self, mut cursor: Cursor) {
        if let Some(value) = after_type(cursor) {
            return self.quoted(value, Standing::Literal);
        }
        // The verb.
        if self.name.eq_ignore_ascii_case(b"pass") && !cursor.clone().eat("is ") {
            return;
        }
        let is_directive = self.is_flag() || self.is_in_capitals() || self.name == b"requirepass";
        if is_directive && cursor.peek().is_some_and(is_quote) {
            return self.quoted(cursor, Standing::Literal);
        }
        let is_setting = self.is_flag() || is_directive && self.name.len() > "PASSWORD".len();
        let known = self.found.len();
        self.value_from(cursor, Standing::Near, is_setting);
        // "The password for the staging database is …"
        for _ in 0..MAX_WORDS_BETWEEN {
            let word_start = cursor.at;
            cursor.eat_while(MAX_GAP, |byte| {
                is_word_byte(byte) || !byte.is_ascii() || b"@.'()/".contains(&byte)
            });
            if cursor.eat("://") {
                continue;
            }
            let word = &cursor.text[word_start..cursor.at];
            let has_colon = cursor.eat(":");
            let introduces = has_colon || is_introducer(word);
            let is_gap = |byte: u8| is_blank(byte) || has_colon && byte == b'\n';
            if self.found.len() > known || word.ends_with(b".") || cursor.eat_while(4, is_gap) == 0
            {
                return;
            }
            if introduces {
                self.value_from(cursor, Standing::Near, word == b"is" && self.is_owned());
            }
        }
    }

    fn tag(&mut self, mut cursor: Cursor) {
        cursor.eat_while(MAX_REREAD_BYTES, |byte| !b"<>\n".contains(&byte));
        if cursor.eat(">") {
            self.element(cursor);
        }
    }

    /// The text of `<password>…</password>`.
    fn element(&mut self, mut cursor: Cursor) {
        cursor.eat("<![CDATA[");
        let mut end = cursor;
        end.eat_while(MAX_VALUE_BYTES, |byte| !b"<]\"\n".contains(&byte));
        if end.clone().eat_any(&["</", "]]>"]) {
            self.quoted_value(cursor, end.at, Standing::Literal);
        }
    }

    /// A value that is given outright. Without quotes it has the standing `unquoted`, if any.
    fn value(&mut self, mut cursor: Cursor, unquoted: Option<Standing>) {
        eat_gap(&mut cursor);
        match (opening_quote(cursor), unquoted) {
            (Some(_), Some(Standing::Near)) => self.quoted(cursor, Standing::Near),
            (Some(_), _) => self.quoted(cursor, Standing::Literal),
            (None, Some(standing)) => self.unquoted(cursor, standing),
            (None, None) => {}
        }
    }

    /// A value after a space, which is `Bare` if `is_expected`.
    fn value_from(&mut self, cursor: Cursor, standing: Standing, is_expected: bool) {
        let standing = if is_expected { Standing::Bare } else { standing };
        match opening_quote(cursor) {
            Some(_) => self.quoted(cursor, standing),
            None => self.unquoted(cursor, standing),
        }
    }

    /// A string, or each string of a list.
    fn quoted(&mut self, mut cursor: Cursor, standing: Standing) {
        eat_gap(&mut cursor);
        let is_list = cursor.peek() == Some(b'[');
        let standing = if is_list { Standing::Near } else { standing };
        while let Some((inside, end)) = opening_quote(cursor).and_then(string) {
            self.quoted_value(inside, end.at, standing);
            cursor = end;
            if !(is_list && cursor.next().is_some() && cursor.eat(",")) {
                return;
            }
            cursor.eat_while(MAX_GAP, |byte| byte.is_ascii_whitespace());
        }
    }

    fn quoted_value(&mut self, cursor: Cursor, end: usize, standing: Standing) {
        let mut inside = Cursor { text: &cursor.text[..end], at: cursor.at };
        inside.eat_colours();
        // What is coloured inside its quotes ends with its colour.
        let end = if inside.at > cursor.at { word_end(inside).at } else { end };
        if self.meaning == Meaning::Cookies {
            return self.cookies(inside);
        }
        let start = self.after_scheme(inside).unwrap_or(inside).at;
        self.judge(cursor.text, start..end, standing);
    }

    fn unquoted(&mut self, mut cursor: Cursor, standing: Standing) {
        if self.meaning == Meaning::Cookies && standing != Standing::Near {
            return self.cookies(cursor);
        }
        if let Some(credential) = self.after_scheme(cursor) {
            self.judge(cursor.text, credential.at..word_end(credential).at, standing);
        }
        if standing == Standing::Near {
            cursor.eat("**");
        }
        let end = word_end(cursor);
        let value = &cursor.text[cursor.at..end.at];
        // A value that is no secret may hold the name of one, as in `auth=a,token=…`. Reading a long
        // one again for each name in it would take quadratic time.
        if value.len() > MAX_REREAD_BYTES {
            self.reached = end.at - MAX_REREAD_BYTES;
        }
        if value.is_empty() || is_expression(value) || is_variable(value, end, standing) {
            return;
        }
        match phrase_end(cursor) {
            Some(end) if self.meaning == Meaning::Password && standing != Standing::Near => {
                self.judge(cursor.text, cursor.at..end, standing);
            }
            // A word that more words follow is the start of a description.
            _ if standing == Standing::Bare && !self.is_whole(value, end) => {
                self.judge(cursor.text, cursor.at..end.at, Standing::Near);
            }
            _ => self.judge(cursor.text, cursor.at..end.at, standing),
        }
    }

    /// Whether a word is all of a value.
    fn is_whole(&self, word: &[u8], end: Cursor) -> bool {
        // "--password expects a value"
        let is_verb = word.ends_with(b"s") || word.ends_with(b"ed") || word.ends_with(b"ing");
        let precedes_flag = end.clone().eat(" --");
        ends_value(end)
            || (self.is_flag() || precedes_flag) && !is_verb
            || self.is_owned() && matches!(end.peek(), Some(b'.' | b','))
    }

    /// Each value in `a=1; b=2`, or the whole if it is no such list.
    fn cookies(&mut self, mut cursor: Cursor) {
        loop {
            let is_setting = cursor.clone().eat_any(COOKIE_SETTINGS);
            let mut value = cursor;
            value.eat_while(MAX_GAP * 2, |byte| is_word_byte(byte) || byte == b'.');
            let is_pair = value.eat("=") && value.peek().is_some_and(|byte| byte != b'=');
            if is_pair {
                cursor = value;
            }
            let start = cursor.at;
            cursor.eat_while(MAX_VALUE_BYTES, |byte| !ends_word(byte) && !b";,".contains(&byte));
            if !is_setting {
                let standing = if is_pair { Standing::Literal } else { Standing::Near };
                self.judge(cursor.text, start..cursor.at, standing);
            }
            if !cursor.eat(";") {
                self.reached = cursor.at;
                return;
            }
            cursor.eat_while(1, is_blank);
        }
    }

    /// What follows the `Basic` of `Basic dXNlcjpwYXNz`.
    fn after_scheme<'t>(&self, mut cursor: Cursor<'t>) -> Option<Cursor<'t>> {
        let letters =
            cursor.eat_while(MAX_SCHEME_BYTES, |byte| byte.is_ascii_alphabetic() || byte == b'-');
        (self.meaning == Meaning::Token && letters > 0 && cursor.eat(" ")).then_some(cursor)
    }

    fn judge(&mut self, text: &[u8], bytes: Range<usize>, standing: Standing) {
        // In a URL or a command, even a bare `key` is a credential.
        let is_sent = self.is_flag() || matches!(self.before, [.., b'?' | b'&']);
        let value = &text[bytes.clone()];
        let is_pgp_fingerprint = value.len() == 40 && !value.iter().any(u8::is_ascii_lowercase);
        let is_meant = self.is_owned() || self.before.ends_with(b"the ") && !is_pgp_fingerprint;
        let meaning = match self.meaning {
            Meaning::Key if is_sent || is_meant => Meaning::MaybeToken,
            meaning => meaning,
        };
        let is_found = match value.contains(&b'\\') {
            true => is_secret(&unescaped(value), meaning, standing),
            false => is_secret(value, meaning, standing),
        };
        if is_found {
            self.reached = self.reached.max(bytes.end);
            self.found.push(bytes);
        }
    }

    fn is_flag(&self) -> bool {
        self.name.starts_with(b"-")
    }

    fn is_in_capitals(&self) -> bool {
        !self.name.iter().any(u8::is_ascii_lowercase)
    }

    /// Whether the name is in a cell of a Markdown table, and not before a shell's pipe.
    fn is_in_table(&self) -> bool {
        let is_label = |byte: &&u8| byte.is_ascii_alphabetic() || b" *`".contains(byte);
        self.before.iter().rev().take(MAX_GAP).find(|byte| !is_label(byte)) == Some(&b'|')
    }

    /// Whether the name is that of an element, with or without a namespace.
    fn is_tag(&self) -> bool {
        let namespace = self.before.strip_suffix(b":").map_or(0, |before| {
            1 + before.iter().rev().take(MAX_GAP).take_while(|byte| is_word_byte(**byte)).count()
        });
        let before = &self.before[..self.before.len() - namespace];
        before.ends_with(b"<") || before.ends_with(b"u003c")
    }

    /// Whether a sentence says whose it is, and so is likely to go on to give it.
    fn is_owned(&self) -> bool {
        let words = self.before.rsplit(|byte| !byte.is_ascii_alphabetic()).skip(1);
        self.before.ends_with(b" ")
            && words.take(2).any(|word| matches!(word, b"my" | b"My" | b"our" | b"Our" | b"wifi"))
    }
}

fn is_introducer(word: &[u8]) -> bool {
    if !word.contains(&b'\\') {
        return INTRODUCERS.has(word);
    }
    let as_json = [b"\"", &*unescaped(word), b"\""].concat();
    serde_json::from_slice::<String>(&as_json).is_ok_and(|word| INTRODUCERS.has(word.as_bytes()))
}

/// Whether a word with no quotes is a name in code, as in `login(password=given_2)`.
fn is_variable(word: &[u8], end: Cursor, standing: Standing) -> bool {
    let is_argument = matches!(end.peek(), Some(b',' | b')'));
    let is_in_code = match standing {
        _ if word.contains(&b'.') => true,
        Standing::Literal => is_argument,
        _ => word.contains(&b'_') && (is_argument || word.iter().any(u8::is_ascii_digit)),
    };
    // People end a password in a year or the like, and a name in the size of a hash.
    let digits = word.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let (_, number) = word.split_at(word.len() - digits);
    let is_numbered = digits >= 2 && !matches!(number, b"32" | b"64" | b"256" | b"512");
    is_in_code && !is_numbered && is_identifier(word) && is_worded(word)
}
