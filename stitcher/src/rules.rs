//! What the user can tell the stitcher about their team.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use swarm_model::{Head, Prices};

pub(crate) const DELEGATE_TOOL: &str = "delegate_task";

#[derive(Debug, Serialize, Deserialize)]
pub struct Rules {
    tools: Vec<HandoffTool>,
    pub prices: Prices,
    pub budget: Budget,
}

/// The most that one tree should use.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Budget {
    pub tokens: Option<i64>,
    pub usd: Option<f64>,
}

/// A tool that passes work to a bot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HandoffTool {
    name: String,
    /// The argument that names the receiver. With none, the bot passes work to itself.
    pub(crate) target: Option<String>,
    /// The argument that holds the message.
    pub(crate) text: String,
    pub(crate) waits: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("write TOOL:TARGET_ARGUMENT:TEXT_ARGUMENT, and add :nowait if the tool does not wait")]
pub struct ParseToolError;

impl FromStr for HandoffTool {
    type Err = ParseToolError;

    fn from_str(setting: &str) -> Result<Self, ParseToolError> {
        match Vec::from_iter(setting.split(':').map(str::trim))[..] {
            ref fields if fields.contains(&"") => Err(ParseToolError),
            [name, target, text] => Ok(Self::new(name, Some(target), text, true)),
            [name, target, text, last] if last.eq_ignore_ascii_case("nowait") => {
                Ok(Self::new(name, Some(target), text, false))
            }
            _ => Err(ParseToolError),
        }
    }
}

impl HandoffTool {
    fn new(name: &str, target: Option<&str>, text: &str, waits: bool) -> Self {
        Self { name: name.into(), target: target.map(Into::into), text: text.into(), waits }
    }
}

impl Rules {
    /// The user's `tools` come before Hermes's own.
    pub fn new(mut tools: Vec<HandoffTool>, prices: Prices, budget: Budget) -> Self {
        tools.extend([
            HandoffTool::new("message_teammate", Some("teammate"), "message", true),
            HandoffTool::new("message_agent", Some("target"), "message", false),
            HandoffTool::new(DELEGATE_TOOL, None, "goal", true),
        ]);
        Self { tools, prices, budget }
    }

    /// Differs whenever the same records would give other turns or links.
    pub fn fingerprint(&self) -> String {
        format!("{} {:?} {}", crate::VERSION, self.tools, self.prices.fingerprint())
    }

    pub(crate) fn handoff_tool(&self, span: &Head<&str>) -> Option<&HandoffTool> {
        let name = span.tool_name?;
        self.tools.iter().find(|tool| tool.name == name)
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self::new(Vec::new(), Prices::default(), Budget::default())
    }
}
