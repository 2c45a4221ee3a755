//! What the user can tell the stitcher about their team.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use swarm_model::handoff::HandoffTool;
use swarm_model::{Head, Prices, Role, TABLE_VERSION, bot};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rules {
    tools: Vec<HandoffTool>,
    routes: Vec<RouteRule>,
    /// These two apply when conclusions are read, so a change to them rebuilds nothing.
    pub prices: Prices,
    pub budget: Budget,
}

/// The most that one tree should use.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Budget {
    pub tokens: Option<i64>,
    pub usd: Option<f64>,
}

impl Budget {
    pub fn is_set(self) -> bool {
        self.tokens.is_some() || self.usd.is_some()
    }
}

/// Pins or forbids a way of passing work. A field that is absent matches anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteRule {
    stance: Stance,
    sender: Option<String>,
    tool: Option<String>,
    receiver: Option<String>,
}

/// What the user said of a route. Where they said both, the later of these wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Stance {
    Pinned,
    Forbidden,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "write SENDER:TOOL:RECEIVER to pin a route, or !SENDER:TOOL:RECEIVER to forbid it; * is any"
)]
pub struct ParseRouteError;

impl FromStr for RouteRule {
    type Err = ParseRouteError;

    fn from_str(setting: &str) -> Result<Self, ParseRouteError> {
        let forbidden = setting.trim().strip_prefix('!');
        let (sender, rest) = forbidden.unwrap_or(setting).split_once(':').ok_or(ParseRouteError)?;
        let (tool, receiver) = rest.rsplit_once(':').ok_or(ParseRouteError)?;
        let fields = [sender, tool, receiver].map(str::trim);
        if fields.contains(&"") {
            return Err(ParseRouteError);
        }
        let [sender, tool, receiver] = fields.map(|name| (name != "*").then(|| name.to_owned()));
        let stance = if forbidden.is_some() { Stance::Forbidden } else { Stance::Pinned };
        Ok(Self { stance, sender, tool, receiver })
    }
}

impl RouteRule {
    fn starts_with(&self, sender: &str, tool: &str) -> bool {
        self.sender.as_ref().is_none_or(|name| bot::is_same(name, sender))
            && self.tool.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(tool))
    }
}

impl Rules {
    /// The user's `tools` come before those that are built in.
    pub fn new(mut tools: Vec<HandoffTool>, prices: Prices, budget: Budget) -> Self {
        tools.extend(HandoffTool::built_in());
        Self { tools, routes: Vec::new(), prices, budget }
    }

    pub fn with_routes(self, routes: Vec<RouteRule>) -> Self {
        Self { routes, ..self }
    }

    /// Differs whenever the same records would give other conclusions.
    pub fn fingerprint(&self) -> String {
        format!("{} {TABLE_VERSION} {:?} {:?}", crate::VERSION, self.tools, self.routes)
    }

    /// Whether the stitcher would learn anything from a span's body.
    pub fn needs_body(&self, span: &Head<&str>) -> bool {
        // A handoff's target may be among the attributes of a call that has no text.
        span.has_content || span.role == Some(Role::Denial) || self.handoff_tool(span).is_some()
    }

    pub(crate) fn handoff_tool(&self, span: &Head<&str>) -> Option<&HandoffTool> {
        HandoffTool::called_by(&self.tools, span)
    }

    pub(crate) fn stance_on(&self, sender: &str, tool: &str, receiver: &str) -> Option<Stance> {
        let matching = self.routes.iter().filter(|rule| {
            rule.starts_with(sender, tool)
                && rule.receiver.as_ref().is_none_or(|name| bot::is_same(name, receiver))
        });
        matching.map(|rule| rule.stance).max()
    }

    /// Whether the user pinned a route from this tool to some bot, and did not forbid them all.
    pub(crate) fn pins_tool(&self, sender: &str, tool: &str) -> bool {
        let own = || self.routes.iter().filter(|rule| rule.starts_with(sender, tool));
        own().any(|rule| rule.stance == Stance::Pinned)
            && !own().any(|rule| rule.stance == Stance::Forbidden && rule.receiver.is_none())
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self::new(Vec::new(), Prices::default(), Budget::default())
    }
}
