use std::fmt;
use std::str::FromStr;

/// OpenShell's limit on a sandbox's name.
const MAX_LENGTH: usize = 19;

/// A name that is safe as it stands in a path, a URL, a container's name and an SQL string.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct BotName(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} cannot name a bot or its sandbox: use at most 19 lower-case letters, digits and single \
     hyphens, SANDBOX_PREFIX included, starting with a letter"
)]
pub struct BadName(String);

impl BotName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name without the prefix that the bash tool's bots carry.
    pub(crate) fn short(&self) -> &str {
        self.0.strip_prefix("nemoclaw-").unwrap_or(&self.0)
    }

    /// This bot's own form of a setting: `INFERENCE_MODEL_CODE_REVIEW` for `code-review`.
    pub fn setting(&self, name: &str) -> String {
        format!("{name}_{}", self.0.to_uppercase().replace('-', "_"))
    }
}

impl FromStr for BotName {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let is_word = |word: &str| {
            !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'))
        };
        let is_valid = text.len() <= MAX_LENGTH
            && text.starts_with(|first: char| first.is_ascii_lowercase())
            && text.split('-').all(is_word);
        is_valid.then(|| Self(text.into())).ok_or_else(|| BadName(text.into()))
    }
}

impl fmt::Display for BotName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_openshell_takes_are_names() {
        for good in ["a", "qa2", "code-review", "nemoclaw-researcher"] {
            assert!(good.parse::<BotName>().is_ok(), "{good}");
        }
        for bad in ["", "2qa", "QA", "a--b", "a-", "-a", "a.b", "../a", "a'", &"a".repeat(20)] {
            assert!(bad.parse::<BotName>().is_err(), "{bad}");
        }
    }
}
