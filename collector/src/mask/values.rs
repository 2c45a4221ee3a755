//! Whether a value that stands where a secret would is one, or is code, prose or a placeholder.

use memchr::memmem;
use swarm_model::text::MASK_PREFIX;

use super::names::Meaning;
use super::words::{Vocabulary, inner_numbers, is_pronounceable, is_random, segments};

/// How surely the text around a value says that it is the secret itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    /// It is data: it is in quotes, a `.env` line, a URL or a command.
    Literal,
    /// It is alone after its name. That is how YAML has it, but also how code names a variable.
    Bare,
    /// It is only near its name, as in a sentence or a list of arguments.
    Near,
}

/// What people write in place of a secret, alone or run together.
static PLACEHOLDERS: Vocabulary = Vocabulary::new(
    "a abc abcd abcdef access account actual admin an any anything api app auth aws azure bar baz \
     bearer bot change changeit client code credential credentials database db def default demo \
     dummy empty enter example fake false foo github goes here hidden id insert invalid jwt key \
     lm local masked me mock my name needed new nil no none not null old ollama openai optional \
     or own pass passphrase passwd password phrase placeholder private pw pwd real redacted \
     refresh removed replace required sample secret secure service session set sk some string \
     studio test testing the this tiger todo token true undefined unset unused used user username \
     valid value with wrong x xx xxx xyz yes your",
);
/// A value with one of these in it names a secret, or talks about one.
static SECRET_WORDS: Vocabulary = Vocabulary::new(
    "apikey auth authentication authorization bearer cookie cred credential credentials creds key \
     keys pass passphrase passwd password passwords pw pwd secret secrets token tokens",
);
/// Types, keywords and states, which are what code and messages put after a secret's name.
static CODE_WORDS: Vocabulary = Vocabulary::new(
    "always answer array await basic boolean buffer bytearray bytes callable config context \
     correct default disabled enabled encrypted error expired failed field float hashed include \
     incorrect input integer lambda missing never number object omit option options other \
     output params plain plaintext prompt provided request response result return secretstr \
     self settings source str text typing unicode unknown user value",
);
/// A phrase with one of these is a sentence, and no passphrase.
static SENTENCE_WORDS: Vocabulary = Vocabulary::new(
    "a an and are as at be by can de do does for from has have if in is it must no not of on or \
     please should that the this to used was when which will with you your",
);
static FILE_TYPES: Vocabulary = Vocabulary::new(
    "cer cfg conf crt csv der env gz html ini jks jpg js json key log md p pdf pem pfx png pub py \
     rs sh toml ts txt xml yaml yml zip",
);

/// `value` has no escapes.
pub(super) fn is_secret(value: &[u8], meaning: Meaning, standing: Standing) -> bool {
    let shortest = match (meaning, standing) {
        (Meaning::Password, Standing::Literal) if !value.iter().all(u8::is_ascii_lowercase) => 4,
        (Meaning::Password, _) => 6,
        (Meaning::Token | Meaning::Cookies, Standing::Literal | Standing::Bare) => 8,
        (Meaning::Key, _) => 20,
        _ => 12,
    };
    if value.len() < shortest || refers_elsewhere(value) {
        return false;
    }
    if value.iter().any(u8::is_ascii_whitespace) {
        return meaning == Meaning::Password && standing != Standing::Near && is_passphrase(value);
    }
    let fits = match (meaning, standing) {
        (Meaning::Key, _) => is_token(value) && has_every_class(value),
        (Meaning::MaybeToken, _) | (Meaning::Token | Meaning::Cookies, Standing::Near) => {
            is_token(value)
        }
        (Meaning::Token | Meaning::Cookies, _) => {
            is_token(value) || is_chosen(value) && standing == Standing::Literal && has_digit(value)
        }
        (Meaning::Password, Standing::Literal) => !is_name(value) || is_token(value),
        (Meaning::Password, Standing::Bare) => is_chosen(value) || is_plain_password(value),
        (Meaning::Password, Standing::Near) => {
            is_chosen(value) && !is_expression(value)
                || is_longer_than_a_word(value) && is_plain_password(value)
        }
    };
    // `admin123` is a poor password, and a common one.
    fits && (!is_placeholder(value) || meaning == Meaning::Password && has_digit(value))
}

/// Whether it is what an example has in place of a secret: `your-api-key`, `xxxxxxxx`, `false`.
pub(super) fn is_placeholder(value: &[u8]) -> bool {
    let is_filler = |segment: &[u8]| segment.iter().all(|byte| *byte == segment[0]);
    let is_counting = |segment: &[u8]| b"1234567890".starts_with(segment);
    let is_generic =
        |segment| is_filler(segment) || is_counting(segment) || PLACEHOLDERS.spells(segment);
    let is_blanked = value.windows(6).any(|run| is_filler(run) && b"xX*".contains(&run[0]));
    let has_symbol = value.iter().any(|byte| b"!@#$%^&".contains(byte));
    let is_wordless = segments(value).next().is_none();
    let is_mixed = segments(value).filter(|segment| segment.len() == 1).count() > 2;
    is_blanked || is_wordless || !has_symbol && !is_mixed && segments(value).all(is_generic)
}

/// Whether it is a template, a variable, a number in code, a path, an address or a mask.
fn refers_elsewhere(value: &[u8]) -> bool {
    let has = |part: &str| memmem::find(value, part.as_bytes()).is_some();
    let is_field = |inside: &[u8]| {
        let name = inside.strip_suffix(b"!r").unwrap_or(inside);
        is_worded(name) && (name.len() + 2 == value.len() || segments(name).any(is_pronounceable))
    };
    let is_template = |open, close| {
        let mut insides = value.split(move |byte| *byte == open).skip(1);
        insides.any(|rest| {
            let inside = rest.iter().position(|byte| *byte == close).map(|end| &rest[..end]);
            inside.is_some_and(|inside| inside.is_empty() || is_field(inside))
        })
    };
    let by_its_start = match value {
        [b'$' | b'%', b'(' | b'{', ..] | [b'{', b'{' | b'%' | b'"', ..] | [b'<', b'%', ..] => true,
        [b'[', .., b']'] | [b'<', .., b'>'] | [b'%', .., b'%'] | [b'%', b's', ..] => true,
        [b'$', rest @ ..] if rest.split(|byte| b"$-_/:".contains(byte)).all(is_in_one_case) => true,
        [b'$' | b'%' | b'@' | b'*' | b'&' | b':', rest @ ..] => {
            is_identifier(rest) && inner_numbers(rest) == 0 && !is_random(rest)
        }
        [b'{', rest @ ..] if rest.starts_with(MASK_PREFIX.as_bytes()) => true,
        [b'0', b'x', digits @ ..] => digits.len() <= 18,
        [b'/' | b'~' | b'.', ..] | [_, b':', b'\\' | b'/', ..] => is_worded(value),
        _ => value.starts_with(b"arn:") || value.starts_with(MASK_PREFIX.as_bytes()),
    };
    let extension = value.rsplit(|byte| *byte == b'.').next().filter(|it| it.len() < value.len());
    by_its_start
        || ["${", "://", "/dev/null", "\\x", "...", "…"].into_iter().any(has)
        || is_template(b'{', b'}')
        || is_template(b'<', b'>')
        || extension.is_some_and(|extension| FILE_TYPES.has(extension))
}

/// Whether it starts as a call, an index, a type or a reference does: `f(x)`, `a[0]`, `&b`.
pub(super) fn is_expression(value: &[u8]) -> bool {
    let operators = value.iter().take_while(|byte| b"&*!(-[{<".contains(byte)).count();
    let rest = &value[operators..];
    let name = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(byte));
    let (name, after) = rest.split_at(name.count());
    let is_applied = match after {
        [b'(' | b'[' | b'<' | b'{' | b'=' | b'|', ..] => !after.iter().all(|byte| *byte == b'='),
        [b':', b':', ..] | [b'-', b'>', ..] | [b'?' | b'!', b'.' | b'(' | b'[', ..] => true,
        [b',' | b')' | b']', ..] => true,
        _ => operators > 0 && after.is_empty(),
    };
    // A random password can hold any of those by chance, but then it has other symbols too.
    let is_noise = after.iter().any(|byte| b"@#$%^~".contains(byte)) && is_random(value);
    is_applied && !is_noise && (name.is_empty() || is_worded(name))
}

/// Whether it is random, and has only the characters that machines put in keys.
fn is_token(value: &[u8]) -> bool {
    let is_usual = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.+/=~:|%!@#$*^".contains(byte);
    let is_lower_case_name = value.iter().any(|byte| b"_.".contains(byte))
        && value.iter().all(|byte| byte.is_ascii_lowercase() || b"_.".contains(byte));
    let parts = value.split(|byte| b"_.:/".contains(byte));
    let longest = parts.max_by_key(|part| part.len()).unwrap_or_default();
    value.iter().all(is_usual)
        && (longest.len() >= 8 && is_random(value) || longest.len() >= 16 && is_random(longest))
        && !is_constant(value)
        && !is_lower_case_name
        && !["Key", "Token", "Secret"].iter().any(|end| value.ends_with(end.as_bytes()))
}

/// Whether it looks like a password that a person chose, even with little else to say so.
fn is_chosen(value: &[u8]) -> bool {
    let count = |is_counted: fn(&u8) -> bool| value.iter().filter(|byte| is_counted(byte)).count();
    let inside = &value[..value.len() - 1];
    let has_symbol = inside.iter().any(|byte| b"!@#$%^&".contains(byte))
        || value.ends_with(b"!") && count(u8::is_ascii_uppercase) > 0;
    let is_word = |word: &[u8]| word.iter().all(u8::is_ascii_alphabetic) && is_pronounceable(word);
    let dashed = || value.split(|byte| *byte == b'-');
    let is_dashed_phrase =
        dashed().count() >= 3 && dashed().all(is_word) && !mentions_secret(value);
    // `SHA256` and `UTF-8` are not passwords.
    let has_number = has_digit(value) && count(u8::is_ascii_lowercase) >= 2;
    is_token(value) || !is_name(value) && (has_number || has_symbol || is_dashed_phrase)
}

/// Whether it is plain words, and not what a variable or a type would be called.
fn is_plain_password(value: &[u8]) -> bool {
    let is_code_word = |word| CODE_WORDS.has(word);
    let is_separator = |byte: &u8| *byte == b'-' || *byte == b'_' && segments(value).count() >= 3;
    value.iter().all(|byte| byte.is_ascii_alphanumeric() || is_separator(byte))
        && !mentions_secret(value)
        && !segments(value).any(is_code_word)
}

fn is_longer_than_a_word(value: &[u8]) -> bool {
    let endings = ["s", "ed", "ing", "ion", "ly", "ble", "ive", "ic", "al", "ent", "ity"];
    value.len() >= 14
        && value.iter().all(u8::is_ascii_alphabetic)
        && segments(value).count() != 2
        && !endings.iter().any(|ending| value.ends_with(ending.as_bytes()))
}

fn is_passphrase(value: &[u8]) -> bool {
    let words = || value.split(u8::is_ascii_whitespace);
    let is_prose = |word: &[u8]| {
        word.len() < 3 && !has_digit(word) || SENTENCE_WORDS.has(word) || !word.is_ascii()
    };
    let is_code = value.iter().any(|byte| b"(){}[]<>=,:|\n".contains(byte));
    !is_code
        && !mentions_secret(value)
        && !words().any(is_prose)
        && !words().all(|it| CODE_WORDS.has(it))
}

/// Whether it names a constant, a member or a setting: `DB_PASSWORD`, `self.pw`, `new_password`.
fn is_name(value: &[u8]) -> bool {
    let is_path = value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:".contains(byte));
    let ends_in_secret_word = segments(value).last().is_some_and(|word| SECRET_WORDS.has(word));
    let is_member = is_identifier(value) && value.contains(&b'.') && mentions_secret(value);
    let boasts = |word: &[u8]| [&b"super"[..], b"strong"].contains(&&*word.to_ascii_lowercase());
    let is_disguised = inner_numbers(value) > 0 || is_random(value) || segments(value).any(boasts);
    is_constant(value) || is_member || is_path && ends_in_secret_word && !is_disguised
}

fn is_constant(value: &[u8]) -> bool {
    let mut words = value.split(|byte| *byte == b'_');
    is_identifier(value)
        && value.contains(&b'_')
        && !value.iter().any(u8::is_ascii_lowercase)
        && words.all(|word| word.len() < 12 || !is_random(word))
}

/// Whether code could have it as a name, or as a path of names.
pub(super) fn is_identifier(value: &[u8]) -> bool {
    value.first().is_some_and(|first| first.is_ascii_alphabetic() || *first == b'_')
        && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(byte))
}

/// Whether it is made of words, with only the punctuation of names and paths between them.
pub(super) fn is_worded(value: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b" _-./\\:~[]()'".contains(byte);
    let is_long_and_random = |part: &[u8]| is_random(part);
    value.iter().all(is_plain)
        && !value.split(|byte| b"_./\\:".contains(byte)).any(is_long_and_random)
}

fn mentions_secret(value: &[u8]) -> bool {
    segments(value).any(|word| SECRET_WORDS.has(word))
}

fn is_in_one_case(word: &[u8]) -> bool {
    word.iter().all(u8::is_ascii_lowercase) || word.iter().all(u8::is_ascii_uppercase)
}

fn has_digit(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_digit)
}

fn has_every_class(value: &[u8]) -> bool {
    [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase]
        .iter()
        .all(|is_of_class| value.iter().any(is_of_class))
}
