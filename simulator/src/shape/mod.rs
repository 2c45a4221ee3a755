//! Writes a step of a turn as a span.

mod frameworks;
mod gen_ai;
mod openinference;
mod plugin;

use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1::{Span, Status, span::SpanKind, status::StatusCode};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use crate::framework::Framework;
use crate::scene::{Kind, Message, Step, ToolCall, Turn};
use crate::script::{Bot, BotIndex, Cast};
use crate::{Case, Shape, Team};

const MAX_TOKENS: usize = 2048;

/// A step, with everything around it that its span tells of.
pub struct Subject<'a> {
    pub team: &'a Team,
    pub cast: &'a Cast,
    pub turn: &'a Turn,
    pub step: &'a Step,
    pub trace_id: u128,
}

impl Subject<'_> {
    pub fn span(&self) -> Span {
        let shaped = match self.team.shape {
            Shape::GenAi => gen_ai::hermes_span(self),
            Shape::Conventions => gen_ai::conventional_span(self),
            Shape::OpenInference => openinference::span(self),
            Shape::Plugin => plugin::span(self),
            Shape::Frameworks => frameworks::span(self),
        };
        let is_call = matches!(self.step.kind, Kind::Model { .. } | Kind::Tool { .. });
        // Even a failed handoff has status OK.
        let is_ok = is_call || self.team.shape == Shape::Plugin;
        let code = if is_ok { StatusCode::Ok } else { StatusCode::Unset };
        Span {
            end_time_unix_nano: self.bot().clock(self.step.time.end),
            status: Some(Status { code: code.into(), ..Status::default() }),
            ..self.started(shaped)
        }
    }

    /// The copy that swarm's plugin sends before the step has ended.
    pub fn open_span(&self) -> Span {
        self.started(plugin::open_span(self))
    }

    fn started(&self, shaped: Span) -> Span {
        Span {
            trace_id: self.trace_id.to_be_bytes().to_vec(),
            span_id: self.step.id.to_be_bytes().to_vec(),
            parent_span_id: self.parent_id().map(|id| id.to_be_bytes().into()).unwrap_or_default(),
            start_time_unix_nano: self.bot().clock(self.step.time.start),
            ..shaped
        }
    }

    fn parent_id(&self) -> Option<u64> {
        match self.step.parent_id {
            // The session's span, which is never sent.
            0 if self.team.shape.is_from_relay() => Some(self.trace_id as u64),
            0 => None,
            id => Some(id),
        }
    }

    /// The name of a scope that is not a call, which is the same in each of Relay's projections.
    fn scope_name(&self) -> String {
        match self.step.kind {
            Kind::Marker => format!("handoff {}", self.turn.session.id()),
            Kind::LogicalCall => "hermes.logical_llm_call".to_owned(),
            _ => "hermes.turn".to_owned(),
        }
    }

    fn tool_result(&self, index: usize) -> (&ToolCall, &str) {
        match &self.turn.messages[index] {
            Message::Result(call, result) => (call, result),
            _ => unreachable!("a tool step points at its result"),
        }
    }

    fn incoming(&self) -> &Message {
        &self.turn.messages[self.turn.history_len]
    }

    fn reply(&self) -> &Message {
        &self.turn.messages[self.turn.messages.len() - 1]
    }

    fn tool_definitions(&self) -> String {
        format!("[{}]", self.cast.tool_schemas.join(","))
    }

    fn bot(&self) -> &Bot {
        &self.cast.bots[self.turn.bot]
    }

    fn has_text(&self) -> bool {
        !self.team.has(Case::NoText)
    }
}

/// What each of a bot's requests says of its sender.
pub struct Origin {
    pub resource: Attributes,
    pub scope: &'static str,
}

impl Origin {
    pub fn new(shape: Shape, cast: &Cast, bot: BotIndex) -> Self {
        let name = &cast.bots[bot].name;
        let instance = Uuid::from_u128(xxh3_128(name.as_bytes())).to_string();
        let mut resource = Attributes::default();
        let scope = match shape {
            Shape::Plugin => {
                resource
                    .text("agent.name", name)
                    .text("service.name", format!("hermes-{name}"))
                    .text("service.instance.id", instance);
                "swarm.hermes"
            }
            Shape::Frameworks => {
                resource
                    .text("telemetry.sdk.language", "python")
                    .text("telemetry.sdk.name", "opentelemetry")
                    .text("service.instance.id", instance)
                    .text("service.name", name);
                Framework::of(bot).scope()
            }
            Shape::GenAi | Shape::OpenInference | Shape::Conventions => {
                resource
                    .text("service.name", format!("hermes-{name}"))
                    .text("service.namespace", "swarm")
                    .text("deployment.environment", "simulated")
                    .text("agent.name", name);
                "opentelemetry"
            }
        };
        Self { resource, scope }
    }
}

#[derive(Default)]
pub struct Attributes(pub Vec<KeyValue>);

impl Attributes {
    fn text(&mut self, key: impl Into<String>, text: impl Into<String>) -> &mut Self {
        self.add(key.into(), Value::StringValue(text.into()))
    }

    fn number(&mut self, key: &str, number: usize) -> &mut Self {
        self.add(key.to_owned(), Value::IntValue(number as i64))
    }

    fn list_of_one(&mut self, key: &str, text: &str) -> &mut Self {
        let values = vec![AnyValue { value: Some(Value::StringValue(text.to_owned())) }];
        self.add(key.to_owned(), Value::ArrayValue(ArrayValue { values }))
    }

    fn add(&mut self, key: String, value: Value) -> &mut Self {
        let value = Some(AnyValue { value: Some(value) });
        self.0.push(KeyValue { key, value, ..Default::default() });
        self
    }

    fn into_span(self, name: impl Into<String>, kind: SpanKind) -> Span {
        Span { name: name.into(), kind: kind.into(), attributes: self.0, ..Span::default() }
    }
}
