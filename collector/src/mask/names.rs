//! Which names are those of secrets, in any spelling: `api_key`, `X-API-Key`, `apiKey`, `API key`.

use std::ops::Range;

use super::cursor::{ends_in_escape, is_word_byte};
use super::words::{Vocabulary, segments};

/// What a name says about its value, from the least sure to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meaning {
    /// A bare `key`, which far more often finds an entry than opens anything.
    Key,
    /// `MAPS_KEY` or `token`: a secret if the value is random.
    MaybeToken,
    /// `api_key` or `access_token`: something that a machine made.
    Token,
    /// A list of cookies, each of which may be a token.
    Cookies,
    /// Something that a person may have chosen, and so may be a plain word.
    Password,
}

/// The part of a name that draws attention to it.
pub(super) struct Stem {
    /// In lower case. It is also looked for with a capital, and all in capitals.
    pub text: &'static str,
    /// The letters that may follow it in the same word.
    endings: &'static [&'static str],
}

pub(super) const STEMS: &[Stem] = &[
    Stem { text: "key", endings: &["", "s"] },
    // `tokens` in lower case is a count, and is in nearly every span.
    Stem { text: "token", endings: &["", "S"] },
    Stem { text: "secret", endings: &["", "s"] },
    Stem {
        text: "pass",
        endings: &["", "word", "words", "wd", "wort", "ord", "e", "phrase", "code"],
    },
    Stem { text: "pwd", endings: &[""] },
    Stem { text: "_pw", endings: &[""] },
    Stem { text: "_pat", endings: &[""] },
    Stem { text: "psk", endings: &[""] },
    Stem { text: "auth", endings: &["", "orization", "entication"] },
    Stem { text: "cred", endings: &["s", "ential", "entials"] },
    Stem { text: "cookie", endings: &["", "s"] },
    Stem { text: "bearer", endings: &[""] },
    Stem { text: "salt", endings: &[""] },
    Stem { text: "mnemonic", endings: &[""] },
    Stem { text: "phrase", endings: &[""] },
];

/// No more of a name is read on either side of its stem.
const MAX_SIDE_BYTES: usize = 64;

/// Before `key` or `token`, these make it a credential.
static CREDENTIAL_KINDS: Vocabulary = Vocabulary::new(
    "access account admin api app application auth bearer bot client consumer deploy encryption \
     hmac jwt license licence master oauth pass personal preshared priv private refresh secret \
     security service shared signing subscription vault webhook",
);
/// Before `key` or `token`, these make it something else.
static OTHER_KINDS: Vocabulary = Vocabulary::new(
    "artifact blob bos bucket cache cancel cancellation change cls column commit config \
     continuation correlation cursor dedup dedupe delta doc document edit entity entry eos \
     event field file foreign group handoff hash host id idempotence idempotency image issue \
     item key lock lookup map marker mask message meta metadata next object order pad page \
     pagination parent partition path prefix prev previous pub public publishable query range \
     record recv request resource resume row run s schema sep shard site sort span start state \
     stop sync table tag task thread ticket trace translation turn unique unk version websocket",
);
/// Before `key`, these make it an id in a program's data, and a credential in its environment.
static AMBIGUOUS_KINDS: Vocabulary = Vocabulary::new(
    "agent content crew index job node primary project routing source storage upload",
);
/// Before `pass`, these make it a round of work or a result.
static OTHER_PASSES: Vocabulary = Vocabulary::new(
    "all backward band by compute current final first forward high last low multi must next one \
     render second should single third to two will",
);
/// Joined to `pass`, these make it a password, as `by` and `com` do not.
static PASSWORD_KINDS: Vocabulary =
    Vocabulary::new("admin db ftp key master mysql pg require root smtp ssh store user wifi");
/// Before the stem, these make it the name of a function, a switch or a message.
static VERBS: Vocabulary = Vocabulary::new(
    "change enter forgot get has hide invalid is missing no reset show to use wrong",
);
/// After the stem, these leave the name's meaning as it is.
static NEUTRAL_SUFFIXES: Vocabulary = Vocabulary::new(
    "b backup base confirm confirmation current data dev development hex live local new old plain \
     plaintext primary prod production raw secondary staging str string test text v val value",
);
/// After the stem, these make the value a fact about a secret, and not the secret.
static DESCRIBING_SUFFIXES: Vocabulary = Vocabulary::new(
    "algorithm alias arn at callback checksum count digest dir endpoint env error etag expiry \
     field file fingerprint format hash id identifier ids index label length md method name \
     names nonce oid path pattern policy prefix ref regex sha sid size thumbprint type uri url \
     uuid var version",
);

/// Anywhere in a variable's name, these explain a random value that is no secret.
static PUBLIC_THINGS: Vocabulary = Vocabulary::new(
    "addr address b base ca cert certificate challenge cid client data image integrity model \
     price sig signature sum",
);

/// Whether a variable's name says that its value is something other than a secret.
pub(super) fn is_about_something_else(name: &[u8]) -> bool {
    let explains =
        |word| [&PUBLIC_THINGS, &OTHER_KINDS, &DESCRIBING_SUFFIXES].iter().any(|it| it.has(word));
    segments(name).any(explains)
}

/// The name of a secret, in a text.
pub(super) struct Name {
    pub bytes: Range<usize>,
    pub meaning: Meaning,
}

impl Stem {
    /// Where the word ends that has this stem at `start`, unless it is a word such as `keyboard`.
    fn word_end(&self, text: &[u8], start: usize) -> Option<usize> {
        let stem_end = start + self.text.len();
        let in_capitals = text[stem_end - 1].is_ascii_uppercase();
        let continues =
            |byte: &&u8| byte.is_ascii_lowercase() || in_capitals && byte.is_ascii_uppercase();
        let length = text[stem_end..].iter().take(12).take_while(continues).count();
        let ending = &text[stem_end..stem_end + length];
        let fits = |known: &&str| match in_capitals {
            true => known.as_bytes().eq_ignore_ascii_case(ending),
            false => known.as_bytes() == ending,
        };
        self.endings.iter().any(fits).then_some(stem_end + length)
    }

    /// Whether there may be such a word in protobuf, where the tag of the field after a string can
    /// look like one more of its letters.
    pub fn may_be_whole(&self, text: &[u8], start: usize) -> bool {
        // These are the tags of the fields 8 to 15 of a span.
        const LETTERS_THAT_ARE_TAGS: &[u8] = b"AJPZjpz";
        let may_end_string = |end: usize| {
            text.get(end).is_some_and(|next| LETTERS_THAT_ARE_TAGS.contains(next))
                && self.word_end(&text[..end], start).is_some()
        };
        let mut ends = self.endings.iter().map(|ending| start + self.text.len() + ending.len());
        self.word_end(text, start).is_some() || ends.any(may_end_string)
    }

    /// The name that has this stem at `start`, if it may be that of a secret.
    pub fn name_at(&self, text: &[u8], start: usize) -> Option<Name> {
        let word_end = self.word_end(text, start)?;
        let after = text[word_end..].iter().take(MAX_SIDE_BYTES);
        let end = word_end + after.take_while(|byte| is_word_byte(**byte)).count();
        let name_start = run_start(text, start, |byte| is_word_byte(byte) || byte == b'.');
        let meaning = self.meaning(text, name_start, start..word_end)?;
        let is_neutral = |word: &[u8]| word[0].is_ascii_digit() || NEUTRAL_SUFFIXES.has(word);
        let suffixes = || segments(&text[word_end..end]);
        let meaning = if suffixes().all(is_neutral) {
            meaning
        } else if meaning > Meaning::Key
            && suffixes().count() <= 2
            && !suffixes().any(|word| DESCRIBING_SUFFIXES.has(word))
        {
            Meaning::MaybeToken
        } else {
            return None;
        };
        Some(Name { bytes: name_start..end, meaning })
    }

    fn meaning(&self, text: &[u8], name_start: usize, word: Range<usize>) -> Option<Meaning> {
        let is_bare = name_start == word.start;
        // In prose, the word before is part of the name: "API key".
        let before = match text[..word.start] {
            [.., b' '] => run_start(text, word.start - 1, is_word_byte),
            _ => name_start,
        };
        let is_word = |segment: &&[u8]| segment[0].is_ascii_alphabetic();
        let kind = segments(&text[before..word.start]).filter(is_word).last().unwrap_or_default();
        let is_joined = !is_bare
            && text[word.start - 1].is_ascii_alphabetic()
            && text[word.start - 1].is_ascii_lowercase() == text[word.start].is_ascii_lowercase();
        let has_ending = word.len() > self.text.len();
        let in_capitals = text[word.start + 1].is_ascii_uppercase();
        Some(match self.text {
            "key" if AMBIGUOUS_KINDS.has(kind) && !in_capitals => Meaning::Key,
            "token" if kind.eq_ignore_ascii_case(b"id") => Meaning::Token,
            "key" | "token" if OTHER_KINDS.has(kind) => return None,
            "key" if kind.eq_ignore_ascii_case(b"secret") && !has_ending => Meaning::Password,
            "key" | "token" if CREDENTIAL_KINDS.has(kind) => Meaning::Token,
            "key" if is_joined && !CREDENTIAL_KINDS.ends(kind) => return None,
            "key" if has_ending => return None,
            "key" if is_bare && !in_capitals => Meaning::Key,
            "token" if in_capitals && !has_ending => Meaning::Token,
            _ if !is_bare && VERBS.has(kind) => Meaning::MaybeToken,
            // French has "mot de passe".
            "pass" if word.len() == "passe".len() && !kind.eq_ignore_ascii_case(b"de") => {
                return None;
            }
            "pass" if has_ending => Meaning::Password,
            "pass" if is_joined && !PASSWORD_KINDS.has(kind) => return None,
            "pass" if OTHER_PASSES.has(kind) => return None,
            "secret" if has_ending => Meaning::MaybeToken,
            "pass" | "pwd" | "_pw" | "psk" | "secret" | "mnemonic" => Meaning::Password,
            "phrase" if [&b"seed"[..], b"recovery"].contains(&&*kind.to_ascii_lowercase()) => {
                Meaning::Password
            }
            "phrase" => return None,
            "cookie" => Meaning::Cookies,
            "auth" | "bearer" | "cred" => Meaning::Token,
            _ => Meaning::MaybeToken,
        })
    }
}

/// Where the run of wanted bytes starts that ends at `end`. An escape such as `\n` ends the run.
pub(super) fn run_start(text: &[u8], end: usize, is_wanted: impl Fn(u8) -> bool) -> usize {
    let is_inside = |at: &usize| is_wanted(text[*at]) && !ends_in_escape(&text[..=*at]);
    (end.saturating_sub(MAX_SIDE_BYTES)..end).rev().take_while(is_inside).last().unwrap_or(end)
}
