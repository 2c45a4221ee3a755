//! What the findings and errors of one problem have in common.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use swarm_model::text::{self, one_line};
use swarm_stitcher::Denial;
use swarm_stitcher::findings::{Finding, Rule, SpanError};

/// Only the start of an error is stored, and its end moves with the length of the ids in it.
const TELLING_WORDS: usize = 14;
const PATTERN_WIDTH: usize = 120;
/// Stands for an id, a number or a path.
const BLANK: char = '#';

/// A URL, whose `origin` tells one cause from another, or else a path with the quotes around it.
static LOCATION: LazyLock<Regex> = LazyLock::new(|| {
    let (name, rest) = ("[[:word:].~@%+-]", r#"[^\s'"`,)]*"#);
    // Without a folder, only its extension tells a file from a host.
    let extensions =
        "md|txt|log|jsonl?|ya?ml|toml|xml|csv|html|pdf|png|jpg|py|rs|go|jsx?|tsx?|sh|sql";
    let url = format!(r#"(?<origin>[a-z][a-z+]*://[^\s'"`,)/?#]+){rest}"#);
    let path = format!(r"{name}*/|[A-Z]:\\|{name}+\.(?:{extensions})\b");
    Regex::new(&format!(r#"{url}|['"`(]*(?:{path}){rest}['"`)]*:?"#)).expect("a valid pattern")
});

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Signature {
    /// A finding's rule, or the kind of span that had an error.
    pub rule: String,
    pub bot: String,
    /// The receiver of a handoff, or the host that was refused.
    pub target: Option<String>,
    pub tool_name: Option<String>,
    /// The start of the error, without its ids, numbers and paths.
    pub error: Option<String>,
}

impl Signature {
    /// The problem's id. It is the same in every store, and reveals none of the text.
    pub fn id(&self) -> String {
        let optional = [&self.target, &self.tool_name, &self.error].map(Option::as_deref);
        let mut fields =
            [&*self.rule, &self.bot].into_iter().chain(optional.map(Option::unwrap_or_default));
        format!("{:012x}", text::digest(&fields.join("\0")) >> 16)
    }

    /// Everything but the rule and the bot, in words.
    pub fn particulars(&self) -> String {
        let target = self.target.as_ref().map(|target| format!("→ {target}"));
        let place = self.tool_name.iter().chain(&target).join(" ");
        [&place].into_iter().chain(&self.error).filter(|it| !it.is_empty()).join(": ")
    }

    /// Whether it tells of the present alone, as an outage does.
    pub(crate) fn is_of_the_present(&self) -> bool {
        Rule::from_name(&self.rule).is_some_and(Rule::is_of_the_present)
    }

    pub(super) fn concerns(&self, bot: &str) -> bool {
        [&self.bot].into_iter().chain(&self.target).any(|it| swarm_model::bot::is_same(bot, it))
    }
}

impl std::fmt::Display for Signature {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let heading = format!("{} at {}", self.rule, self.bot);
        match self.particulars().as_str() {
            "" => formatter.write_str(&heading),
            particulars => write!(formatter, "{heading}: {particulars}"),
        }
    }
}

impl From<&Finding> for Signature {
    fn from(finding: &Finding) -> Self {
        Self {
            rule: finding.rule.name().into(),
            bot: finding.bot.clone(),
            target: finding.target.clone(),
            tool_name: finding.tool_name.clone(),
            error: finding.error.as_deref().and_then(pattern),
        }
    }
}

impl From<&Denial> for Signature {
    fn from(denial: &Denial) -> Self {
        Self {
            rule: Rule::PolicyDenial.name().into(),
            bot: denial.bot.clone(),
            target: denial.host.clone(),
            tool_name: None,
            error: denial.reason.as_deref().and_then(pattern),
        }
    }
}

impl From<&SpanError> for Signature {
    fn from(SpanError { bot, fault }: &SpanError) -> Self {
        Self {
            rule: fault.site.name().into(),
            bot: bot.clone(),
            target: None,
            tool_name: fault.tool_name.clone(),
            error: pattern(&fault.excerpt).or_else(|| Some(fault.verdict.name().into())),
        }
    }
}

fn pattern(error: &str) -> Option<String> {
    let words = error.split_whitespace().take(TELLING_WORDS).map(without_specifics).join(" ");
    (!words.is_empty()).then(|| one_line(&words, PATTERN_WIDTH))
}

/// Blanks a path, cuts a URL after its host, and blanks each part of a word that has a digit in it.
fn without_specifics(word: &str) -> String {
    let origin_or_blank = |found: &Captures<'_>| {
        found.name("origin").map_or(BLANK.to_string(), |origin| origin.as_str().to_owned())
    };
    // Most words are plain, and a period can have many errors.
    let may_locate = word.contains(['/', '.', '\\']);
    let word = if may_locate { LOCATION.replace_all(word, origin_or_blank) } else { word.into() };
    let is_of_name = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    let mut blanked = String::with_capacity(word.len());
    for piece in word.split_inclusive(|letter| !is_of_name(letter)) {
        let name = piece.trim_end_matches(|letter| !is_of_name(letter));
        if !name.contains(|letter: char| letter.is_ascii_digit()) {
            blanked += piece;
            continue;
        }
        // 7, 7.5 and 1,007 are each one number.
        match blanked.strip_suffix(['.', ',', ':']).is_some_and(|it| it.ends_with(BLANK)) {
            true => _ = blanked.pop(),
            false => blanked.push(BLANK),
        }
        blanked += &piece[name.len()..];
    }
    blanked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(errors: [&str; 2], expected: &str) {
        assert_eq!(errors.map(pattern), [Some(expected.into()), Some(expected.into())]);
    }

    #[test]
    fn errors_that_differ_in_ids_numbers_and_paths_are_alike() {
        check(["timed out after 300 s", "timed  out after 1,200.5 s"], "timed out after # s");
        check(["no job 0af7-beef-12 (try=1)", "no job req_9Zk (try=12)"], "no job # (try=#)");
        check(["cat: /tmp/a.md: missing", "cat: '../b': missing"], "cat: # missing");
        check(["no file src/main.rs", "no file 'docs/guide/intro'"], "no file #");
        check(["no file notes.md", r"no file C:\Users\ann"], "no file #");
        check(
            ["404 for https://a.example/pets?id=cat", "404 for https://a.example"],
            "# for https://a.example",
        );
        check(["订单123不存在", "订单98765不存在"], "订单#不存在");
    }

    #[test]
    fn errors_in_other_words_stay_apart() {
        assert_ne!(pattern("cannot reach a.example:443"), pattern("cannot reach b.example:443"));
        assert_ne!(pattern("GET https://a.example/x"), pattern("GET https://b.example/x"));
        assert_ne!(pattern(r#"{"gone":"a/b"}"#), pattern(r#"{"locked":"a/b"}"#));
        assert_eq!(pattern(" \n"), None);
    }
}
