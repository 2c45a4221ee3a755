//! The tools' arguments. One that is not known is refused, since a filter that was silently ignored
//! would mislead the agent. Serde cannot do that for flattened fields, so the common ones repeat.

use schemars::JsonSchema;
use serde::Deserialize;
use swarm_model::time::{self, Nanos};
use swarm_query::problems::ProblemOrder;
use swarm_query::sessions::SessionOrder;
use swarm_query::{FindingOrder, Order};

/// 2h, 09:14, 2027-01-31 or 2027-01-31T09:00:00Z. A time with no zone is local.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Time(String);

pub fn instant(time: Option<Time>) -> Result<Option<Nanos>, time::ParseError> {
    time.map(|Time(text)| time::parse_instant(&text)).transpose()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListTrees {
    /// Only this bot's.
    pub bot: Option<String>,
    /// Only since then.
    pub since: Option<Time>,
    /// Only before then.
    pub until: Option<Time>,
    /// Only the trees in which something failed.
    #[serde(default)]
    pub failed: bool,
    /// Which come first: newest, oldest, duration, handoffs, tokens, cost or errors.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub sort: Order,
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
    /// Search system prompts too.
    #[serde(default)]
    pub system_prompts: bool,
    /// As for `list_trees`.
    pub bot: Option<String>,
    /// As for `list_trees`.
    pub since: Option<Time>,
    /// Only before then.
    pub until: Option<Time>,
    #[serde(default)]
    pub failed: bool,
    pub limit: Option<usize>,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadTree {
    /// The id, in hex. Its first digits are enough.
    pub id: String,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadSpan {
    /// The id, in hex. Its first digits are enough.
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
    /// Which come first: newest, oldest or waste.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub sort: FindingOrder,
    /// Only those of this rule, such as loop or request_failed.
    #[schemars(with = "Option<String>")]
    pub rule: Option<swarm_stitcher::findings::Rule>,
    /// Also what the operator has acknowledged, muted or resolved.
    #[serde(default)]
    pub all: bool,
    /// Only this bot's.
    pub bot: Option<String>,
    /// Only since then.
    pub since: Option<Time>,
    /// Only before then.
    pub until: Option<Time>,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Problems {
    /// Also those that the operator has muted or resolved.
    #[serde(default)]
    pub all: bool,
    /// Only this bot's, and those of handoffs to it.
    pub bot: Option<String>,
    /// Count only since then.
    pub since: Option<Time>,
    /// Count only until then.
    pub until: Option<Time>,
    /// Which come first: reach, count, waste, first-seen or last-seen.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub sort: ProblemOrder,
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
    /// Have the saved query look back to then.
    pub since: Option<Time>,
    /// Have it look back from then, and not from now.
    pub until: Option<Time>,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Compare {
    /// Only this bot's part of each request. With no time, its latest change divides the periods.
    pub bot: Option<String>,
    /// Compare before and after this.
    pub at: Option<Time>,
    /// How far to look on each side: 7d unless given.
    pub window: Option<String>,
    /// The two periods themselves, such as ["14d..7d", "7d.."], in place of `at` and `window`.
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
    /// Which come first: newest, turns, tokens or cost.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub sort: SessionOrder,
    /// Only this bot's.
    pub bot: Option<String>,
    /// Only since then.
    pub since: Option<Time>,
    /// Only before then.
    pub until: Option<Time>,
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadSession {
    /// A `session_id`, or the start of one.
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
    /// Only its work since then.
    pub since: Option<Time>,
    /// Only before then.
    pub until: Option<Time>,
    #[serde(default)]
    pub offset: usize,
}
