//! A request that a bot's policy refused.

use bitcode::{Decode, Encode};
use serde::{Deserialize, Serialize};
use swarm_model::time::Nanos;
use swarm_model::{Head, Kind, Span, SpanId};

use crate::TurnId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Denial {
    pub span_id: SpanId,
    pub bot: String,
    pub time: Nanos,
    pub host: Option<String>,
    pub port: Option<i64>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub rule: Option<String>,
    pub reason: Option<String>,
    /// These three say what the bot was doing then. Only a limit's refusal names its turn, and the
    /// rest is inferred from time.
    pub tree_id: Option<TurnId>,
    pub turn_id: Option<TurnId>,
    pub tool_span_id: Option<SpanId>,
}

impl Denial {
    /// Reads a `swarm.denial` span.
    pub fn new(span: &Span) -> Self {
        let field = |name| span.body.attributes.get(&format!("swarm.denial.{name}"));
        let text = |name| Some(field(name)?.as_str()?.to_owned());
        Self {
            span_id: span.head.span_id,
            bot: span.head.bot.clone(),
            time: span.head.start(),
            host: text("host"),
            port: field("port").and_then(serde_json::Value::as_i64),
            method: text("method"),
            path: text("path"),
            rule: text("rule"),
            reason: text("reason"),
            tree_id: None,
            turn_id: text("turn").and_then(|id: String| id.parse().ok()),
            tool_span_id: None,
        }
    }

    /// Whether this is a tool call that was running when the request was made.
    pub fn is_during(&self, span: &Head) -> bool {
        span.kind == Kind::Tool
            && span.start() <= self.time
            && (span.is_open() || self.time <= span.end())
    }
}
