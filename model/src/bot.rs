//! When two names are one bot's. Every comparison of bots' names goes through here.

use crate::producers;

/// Whether a name that a person typed, or that a span gives, is this bot's.
pub fn is_same(name: &str, bot: &str) -> bool {
    letters(name).eq(letters(bot))
}

/// Whether a call that names `target` as its receiver can mean `bot`.
///
/// A verified bot answers only to the name on its token, or it could take another bot's handoffs.
pub fn answers_to(bot: &str, is_verified: bool, target: &str) -> bool {
    names_in(target).any(|name| name.eq_ignore_ascii_case(bot))
        || !is_verified && keys_of_target(target).any(|wanted| wanted == key(bot))
}

/// What the names that can mean one bot have in common, for looking it up.
pub fn key(name: &str) -> String {
    let name = name.trim().to_lowercase();
    let mut prefixes = producers::every(|producer| producer.service_prefixes);
    letters(prefixes.find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name)).collect()
}

/// The [`key`] of each bot that a call's target may mean.
pub fn keys_of_target(target: &str) -> impl Iterator<Item = String> {
    names_in(target).map(key)
}

/// A target is a name, or an address such as `@name`, `host/name` or `name@host`.
fn names_in(target: &str) -> impl Iterator<Item = &str> {
    let parts = target.split(['/', '@']).filter(move |part| part.len() < target.len());
    [target].into_iter().chain(parts).map(str::trim).filter(|name| !name.is_empty())
}

/// Frameworks change the case and the punctuation of a name to make a tool's name from it.
fn letters(name: &str) -> impl Iterator<Item = char> {
    let lower_case = name.trim().chars().flat_map(char::to_lowercase);
    lower_case.map(|c| if c.is_alphanumeric() { c } else { '_' })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_may_be_spelled_or_addressed_in_several_ways() {
        for target in ["@Fact Check", "fact_check/default", "fact-check@desk"] {
            assert!(answers_to("hermes-fact-check", false, target), "{target}");
        }
        assert!(!answers_to("fact", false, "fact_check"));
    }

    #[test]
    fn a_verified_bot_answers_only_to_its_own_name() {
        assert!(answers_to("bob", true, "@Bob"));
        assert!(!answers_to("hermes-bob", true, "bob"));
    }
}
