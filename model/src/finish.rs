//! What a provider's finish reason says about a reply.

use crate::dialect::Field;
use crate::producers::json_member;
use crate::{Attributes, producers};

/// A way of ending that leaves the reply short of whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Finish {
    TokenLimit,
    /// The provider's content filter withheld the reply.
    Filtered,
    /// The provider answered 200 and then broke off, as a router does when its upstream fails.
    Broken,
}

#[rustfmt::skip]
const REASONS: [(Finish, &[&str]); 3] = [
    (Finish::TokenLimit, &["length", "max_tokens", "max_output_tokens"]),
    (Finish::Filtered, &[
        "content_filter", "content-filter", "content_filtered", "refusal", "safety", "blocklist",
        "prohibited_content", "recitation", "spii",
    ]),
    (Finish::Broken, &["error", "malformed_function_call"]),
];

impl Finish {
    pub fn of(reason: &str) -> Option<Self> {
        let reason = bare(reason);
        let is_it = |known: &&str| known.eq_ignore_ascii_case(reason);
        REASONS.iter().find(|(_, reasons)| reasons.iter().any(is_it)).map(|(finish, _)| *finish)
    }
}

/// A span's finish reason: an attribute of its own, or else a member of a reply that is sent as JSON.
pub(crate) fn reason_in(attributes: &Attributes) -> Option<&str> {
    let tables = producers::every(|producer| producer.keys);
    let mut keys = tables.filter(|(field, _)| *field == Field::FinishReason).flat_map(|it| it.1);
    let mut replies =
        producers::ALL.iter().flat_map(|it| [it.output.messages, it.output.values]).flatten();
    let in_reply = |key: &&str| json_member(attributes.get(*key)?.as_str()?, r#""finish_reason""#);
    match keys.find_map(|key| attributes.get(*key)) {
        Some(sent) => sent.get(0).unwrap_or(sent).as_str().map(bare),
        None => replies.find_map(in_reply),
    }
}

/// Words for a span whose only sign of failure is its finish reason.
pub(crate) fn explain(reason: &str) -> Option<String> {
    match Finish::of(reason)? {
        Finish::TokenLimit => None,
        Finish::Filtered => Some(format!("the provider blocked the reply ({reason})")),
        Finish::Broken => Some(format!("the reply broke off ({reason})")),
    }
}

/// Some producers write a list as JSON, and some a Python enum's member with its class.
fn bare(reason: &str) -> &str {
    reason.trim_matches(['[', ']', '"']).trim_start_matches("FinishReason.")
}
