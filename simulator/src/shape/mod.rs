//! Writes a step of a turn as a span.

mod gen_ai;
mod openinference;

use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1::{Span, Status, span::SpanKind, status::StatusCode};

use crate::scene::{Kind, Message, Step, ToolCall, Turn};
use crate::script::{Bot, Cast};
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
        };
        let is_call = matches!(self.step.kind, Kind::Model { .. } | Kind::Tool { .. });
        // Even a failed handoff has status OK.
        let code = if is_call { StatusCode::Ok } else { StatusCode::Unset };
        Span {
            trace_id: self.trace_id.to_be_bytes().to_vec(),
            span_id: self.step.id.to_be_bytes().to_vec(),
            parent_span_id: self.parent_id().map(|id| id.to_be_bytes().into()).unwrap_or_default(),
            start_time_unix_nano: self.bot().clock(self.step.time.start),
            end_time_unix_nano: self.bot().clock(self.step.time.end),
            status: Some(Status { code: code.into(), ..Status::default() }),
            ..shaped
        }
    }

    fn parent_id(&self) -> Option<u64> {
        match (&self.step.kind, self.team.shape) {
            (Kind::Turn, Shape::Conventions) => None,
            // The session's span, which is never sent.
            (Kind::Turn, _) => Some(self.trace_id as u64),
            _ => Some(self.step.parent_id),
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

    fn bot(&self) -> &Bot {
        &self.cast.bots[self.turn.bot]
    }

    fn has_text(&self) -> bool {
        !self.team.has(Case::NoText)
    }
}

#[derive(Default)]
pub struct Attributes(pub Vec<KeyValue>);

impl Attributes {
    pub fn text(&mut self, key: impl Into<String>, text: impl Into<String>) -> &mut Self {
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
