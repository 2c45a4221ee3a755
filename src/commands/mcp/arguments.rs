//! The tools' arguments. One that is not known is refused, since a filter that was silently ignored
//! would mislead the agent. Serde cannot do that for flattened fields, so the common ones repeat.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListTrees {
    /// Only this bot's.
    pub bot: Option<String>,
    /// Only since then: 2h, 2027-01-31 or 2027-01-31T09:00:00Z.
    pub since: Option<String>,
    /// Only the trees in which something failed.
    #[serde(default)]
    pub failed: bool,
    /// How many trees: 20 unless given, and at most 100.
    pub limit: Option<usize>,
    /// Where to go on from, as the end of an answer that was cut says.
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// The text to find, in any letter case.
    pub text: String,
    /// As for `list_trees`.
    pub bot: Option<String>,
    /// As for `list_trees`.
    pub since: Option<String>,
    #[serde(default)]
    pub failed: bool,
    pub limit: Option<usize>,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadTree {
    /// The id, in hex.
    pub id: String,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadSpan {
    /// The id, in hex.
    pub id: String,
    /// Give a model call's whole prompt and every attribute, which can be very long.
    #[serde(default)]
    pub whole: bool,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Findings {
    /// Also what the operator has acknowledged, muted or resolved.
    #[serde(default)]
    pub all: bool,
    /// Only this bot's.
    pub bot: Option<String>,
    /// Only since then: 2h, 2027-01-31 or 2027-01-31T09:00:00Z.
    pub since: Option<String>,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Schema {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    /// One SELECT statement. Give this or `saved`.
    pub query: Option<String>,
    /// The name of a saved query.
    pub saved: Option<String>,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Compare {
    /// Only this bot's part of each request. With no time, its latest change divides the periods.
    pub bot: Option<String>,
    /// Compare before and after this: 2h, 2027-01-31 or 2027-01-31T09:00:00Z.
    pub at: Option<String>,
    /// How far to look on each side: 7d unless given.
    pub window: Option<String>,
    /// The two periods themselves, such as ["14d..7d", "7d.."].
    pub periods: Option<[String; 2]>,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CompareTrees {
    /// The id of a tree, in hex.
    pub left: String,
    /// That of another.
    pub right: String,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListSessions {
    /// Only this bot's.
    pub bot: Option<String>,
    /// Only since then: 2h, 2027-01-31 or 2027-01-31T09:00:00Z.
    pub since: Option<String>,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadSession {
    /// A `session_id`.
    pub id: String,
    /// Needed only where several bots use that id.
    pub bot: Option<String>,
    /// How many turns to leave out at the start.
    #[serde(default)]
    pub skip: usize,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadBot {
    pub name: String,
    /// Only its work since then: 2h, 2027-01-31 or 2027-01-31T09:00:00Z.
    pub since: Option<String>,
    #[serde(default)]
    pub offset: usize,
}
