//! How producers pass work on: their tools, and the ids that tie a turn to a call.

use std::borrow::Cow;
use std::str::FromStr;

use bitcode::{Decode, Encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use crate::producers::message_digest_of_session;
use crate::{Head, Role, SpanId, json, producers, text};

/// A tool that is known to pass work to a bot.
///
/// Its arguments and its result are found by path: names with dots between them, which lead
/// through lists too. `|` separates alternatives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HandoffTool {
    /// A `*` at the end stands for the receiver's name.
    name: Cow<'static, str>,
    pub style: Style,
    target: Cow<'static, str>,
    message: Cow<'static, str>,
    reply: Cow<'static, str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Style {
    /// It returns the receiver's reply.
    Waits,
    /// It returns before the work is done.
    Sends,
    /// It runs the receiver itself, in the same trace. That may go on after the call returns.
    Subagent,
    /// The receiver takes over the request, as the next agent in the same trace.
    Transfer,
}

#[derive(Debug, thiserror::Error)]
#[error("write TOOL:TARGET_ARGUMENT:TEXT_ARGUMENT, and add :nowait if the tool does not wait")]
pub struct ParseToolError;

impl FromStr for HandoffTool {
    type Err = ParseToolError;

    fn from_str(setting: &str) -> Result<Self, ParseToolError> {
        let fields = Vec::from_iter(setting.split(':').map(str::trim));
        let style = match fields[..] {
            _ if fields.contains(&"") => return Err(ParseToolError),
            [_, _, _] => Style::Waits,
            [_, _, _, last] if last.eq_ignore_ascii_case("nowait") => Style::Sends,
            _ => return Err(ParseToolError),
        };
        let [name, target, message] = [0, 1, 2].map(|at| fields[at].to_owned().into());
        Ok(Self { name, style, target, message, reply: "reply".into() })
    }
}

/// Builds a [`HandoffTool`] in a constant, where a `Cow` cannot be replaced.
#[derive(Clone, Copy)]
pub(crate) struct KnownTool {
    name: &'static str,
    style: Style,
    target: &'static str,
    message: &'static str,
    reply: &'static str,
}

impl KnownTool {
    /// The name under which a span with [`Role::Transfer`] is looked up, whatever its tool is.
    pub const ANY_TRANSFER: &str = "(transfer)";

    pub const fn new(name: &'static str, style: Style) -> Self {
        Self { name, style, target: "", message: "", reply: "" }
    }

    pub const fn to(self, target: &'static str) -> Self {
        Self { target, ..self }
    }

    pub const fn saying(self, message: &'static str) -> Self {
        Self { message, ..self }
    }

    pub const fn answering(self, reply: &'static str) -> Self {
        Self { reply, ..self }
    }
}

impl HandoffTool {
    /// Every producer's tools. Those with a whole name come before those with a `*`.
    pub fn built_in() -> Vec<Self> {
        let known = producers::every(|producer| producer.handoff_tools);
        let mut tools = Vec::from_iter(known.map(|tool| Self {
            name: tool.name.into(),
            style: tool.style,
            target: tool.target.into(),
            message: tool.message.into(),
            reply: tool.reply.into(),
        }));
        tools.sort_by_key(|tool| tool.name.ends_with('*'));
        tools
    }

    /// The first of some tools that a span is a call of.
    pub fn called_by<'t>(tools: &'t [Self], span: &Head<&str>) -> Option<&'t Self> {
        let name = match span.role {
            Some(Role::Transfer) => span.tool_name.and(Some(KnownTool::ANY_TRANSFER)),
            _ => span.tool_name,
        }?;
        // Every tool span is tried several times, and its first letter rules most tools out.
        let may_match = |tool: &&Self| {
            tool.name.bytes().next().is_some_and(|it| it == b'*' || name.bytes().next() == Some(it))
        };
        let mut possible = tools.iter().filter(may_match);
        possible.find(|tool| name == tool.name || tool.target_in_name(name).is_some())
    }

    /// The receiver that a call names: in the tool's name, or in the first of `places` that has it.
    pub fn target(&self, tool_name: &str, places: &[&Value]) -> Option<String> {
        let in_places = || places.iter().find_map(|place| texts_at(place, &self.target).pop());
        self.target_in_name(tool_name).map(str::to_owned).or_else(in_places)
    }

    /// One call may pass on several messages.
    pub fn messages(&self, arguments: &Value) -> Vec<String> {
        texts_at(arguments, &self.message)
    }

    /// One for each message, where the result holds them apart.
    pub fn replies(&self, result: &Value) -> Vec<String> {
        texts_at(result, &self.reply)
    }

    fn target_in_name<'n>(&self, tool_name: &'n str) -> Option<&'n str> {
        tool_name.strip_prefix(self.name.strip_suffix('*')?)
    }
}

fn texts_at(root: &Value, paths: &str) -> Vec<String> {
    let mut found = paths.split('|').map(|path| json::select(root, path));
    let values = found.find(|values| !values.is_empty()).unwrap_or_default();
    values.into_iter().map(json::plain).collect()
}

/// What the message of a turn says, where a producer wrote it and no person or bot did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opening {
    /// The result of the bot's own background call, which had this ticket or tool call id.
    Result(String),
    /// An order to take up the work that a call filed under this ticket.
    Assignment(String),
    /// The news from a room in which several bots talk.
    Room(String),
}

impl Opening {
    pub fn of(message: &str) -> Option<Self> {
        producers::ALL.iter().find_map(|producer| (producer.opening)(message))
    }
}

/// The id under which a tool left work to be done later. An [`Opening`] then names it.
pub fn ticket(tool_name: &str, result: &str) -> Option<String> {
    producers::ALL.iter().find_map(|producer| (producer.ticket)(tool_name, result))
}

/// The call that caused a turn, as swarm's plugin writes it into the turn's session id:
/// `ho.<bot>.<turn span id, or 0>.<tool call id in hex>.<nonce>`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct HandoffToken {
    pub from_bot: String,
    pub from_turn: Option<SpanId>,
    pub tool_call_id: String,
}

impl HandoffToken {
    pub fn parse(session_id: &str) -> Option<Self> {
        let mut fields = session_id.strip_prefix("ho.")?.rsplitn(4, '.').skip(1);
        let tool_call_id = String::from_utf8(hex::decode(fields.next()?).ok()?).ok()?;
        let from_turn = fields.next()?.parse().ok();
        Some(Self { from_bot: fields.next()?.to_owned(), from_turn, tool_call_id })
    }

    /// The session id up to its nonce.
    pub fn prefix(&self) -> String {
        let turn = self.from_turn.map_or("0".into(), |turn| text::hex(&turn.to_bytes()));
        ["ho.", &self.from_bot, ".", &turn, ".", &text::hex(self.tool_call_id.as_bytes()), "."]
            .concat()
    }
}
