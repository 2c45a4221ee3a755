//! One ATOF event, and the attributes that Relay's `full` projection gives it.

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::{self, SpanKind};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use serde_json::Value;

use crate::ids::Id;
use crate::json::Take;
use crate::spans::{Attributes, status};
use crate::{DecodeError, time};

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Start,
    End,
    Mark,
}

pub struct Event {
    pub phase: Phase,
    pub id: Id,
    pub parent: Option<Id>,
    /// From Relay 0.9, the outermost agent of the work, which may be in another process.
    pub propagation_root: Option<Id>,
    pub name: String,
    pub time: u64,
    fields: Value,
}

impl Event {
    pub fn read(mut fields: Value, bot: Option<&str>) -> Result<Self, DecodeError> {
        let bad = DecodeError::BadEvent;
        let phase = match (fields["kind"].as_str(), fields["scope_category"].as_str()) {
            (Some("mark"), _) => Phase::Mark,
            (Some("scope"), Some("start")) => Phase::Start,
            (Some("scope"), Some("end")) => Phase::End,
            (Some("scope"), _) => return Err(bad(r#""scope_category" must be start or end"#)),
            _ => return Err(bad(r#""kind" must be scope or mark"#)),
        };
        let id = |key| {
            let text = fields[key].as_str().filter(|text| !text.is_empty())?;
            Id::of_uuid(text).or_else(|| Some(Id::of_texts(&[bot.unwrap_or_default(), text])))
        };
        let time = match &fields["timestamp"] {
            Value::String(text) => time::from_text(text),
            other => other.as_u64().and_then(time::from_micros),
        };
        Ok(Self {
            phase,
            id: id("uuid").ok_or(bad(r#""uuid" is missing"#))?,
            parent: id("parent_uuid").filter(|&parent| Some(parent) != id("uuid")),
            propagation_root: id("propagation_root_uuid"),
            time: time.ok_or(bad(r#""timestamp" must be RFC 3339 text or microseconds"#))?,
            name: fields.take_text("name").unwrap_or_default(),
            fields,
        })
    }

    fn category(&self) -> &str {
        self.fields["category"].as_str().unwrap_or("unknown")
    }

    /// Whether the parent is a scope of its own, given that it was not seen. A top-level scope
    /// names Relay's hidden root as its parent, which is neither an event nor a span.
    pub fn has_real_parent(&self) -> bool {
        let metadata = &self.fields["metadata"];
        if self.category() == "agent" {
            return metadata["nemo_relay_scope_role"] == "subagent";
        }
        // Hermes does everything inside a session.
        self.name.starts_with("hermes.") || metadata.get("api_request_id").is_some()
    }

    /// The propagation root, if it is surely a scope above this one. A top-level agent is its own
    /// root, and any other top-level scope has Relay's hidden root as both its parent and its root.
    pub fn inherited_root(&self) -> Option<Id> {
        let may_be_hidden = self.category() != "agent" && self.propagation_root == self.parent;
        self.propagation_root.filter(|&root| root != self.id && !may_be_hidden)
    }

    /// Whether Relay is sure to start a trace here, given that the parent was not seen.
    pub fn surely_starts_a_trace(&self) -> bool {
        // Hermes 0.19 opens a session inside whichever scope its thread last had.
        let shares_traces = self.name.starts_with("hermes-session-");
        self.parent.is_none() || (self.category() == "agent" && !shares_traces)
    }

    /// Adds what a scope's start or end says to its span.
    ///
    /// Relay writes the payload twice, as `data` and as `input` or `output`. Once is enough.
    pub fn describe(mut self, span: &mut Span) {
        if span.attributes.iter().all(|attribute| attribute.key != "nemo_relay.uuid") {
            self.identify(span);
        }
        let (stage, payload) = match self.phase {
            Phase::End => ("nemo_relay.end", "output"),
            _ => ("nemo_relay.start", "input"),
        };
        if self.phase == Phase::End {
            self.conclude(span);
        } else {
            let attributes = &mut span.attributes;
            attributes.put("nemo_relay.handle_attributes", self.fields.take_field("attributes"));
        }
        self.name_model(&mut span.attributes);
        for (field, name) in [("metadata", "metadata"), ("data", payload)] {
            span.attributes.put_fields(&format!("{stage}.{name}"), self.fields.take_field(field));
        }
    }

    fn identify(&self, span: &mut Span) {
        let calls_out = ["llm", "tool", "retriever", "embedder", "reranker"];
        let is_client = calls_out.contains(&self.category());
        span.set_kind(if is_client { SpanKind::Client } else { SpanKind::Internal });
        span.name.clone_from(&self.name);
        let (attributes, fields) = (&mut span.attributes, &self.fields);
        attributes.put("nemo_relay.uuid", fields["uuid"].clone());
        attributes.put("nemo_relay.parent_uuid", fields["parent_uuid"].clone());
        attributes.put("nemo_relay.scope_type", self.category());
        attributes
            .put("nemo_relay.tool_call_id", fields["category_profile"]["tool_call_id"].clone());
        attributes.put("nemo_relay.subtype", fields["category_profile"]["subtype"].clone());
        if self.category() == "agent" {
            attributes.put("session.id", fields["metadata"]["session_id"].clone());
        }
    }

    /// The model that answered is more exact than the one that was asked for.
    fn name_model(&self, attributes: &mut Vec<KeyValue>) {
        const KEY: &str = "nemo_relay.model_name";
        let (profile, data) = (&self.fields["category_profile"], &self.fields["data"]);
        let names = [&data["model"], &profile["model_name"], &data["content"]["model"]];
        if self.category() == "llm"
            && let Some(name) = names.into_iter().find_map(Value::as_str)
        {
            attributes.retain(|attribute| attribute.key != KEY);
            attributes.put(KEY, name);
        }
    }

    fn conclude(&self, span: &mut Span) {
        let cost = &self.fields["category_profile"]["annotated_response"]["usage"]["cost"];
        span.attributes.put("nemo_relay.llm.cost.total", cost["total"].as_f64());
        span.attributes.put("nemo_relay.llm.cost.currency", cost["currency"].as_str());

        // A sink can be set to write underscores for the dots in field names.
        let metadata = |key: &str| {
            let fields = &self.fields["metadata"];
            fields[key].as_str().or_else(|| fields[key.replace('.', "_")].as_str())
        };
        match metadata("otel.status_code") {
            Some("OK") => span.status = status(StatusCode::Ok, ""),
            Some("ERROR") => {
                let message = metadata("otel.status_description").unwrap_or_default();
                span.status = status(StatusCode::Error, message);
                span.attributes.put("error.type", metadata("error.type"));
                span.events.extend(metadata("exception.type").map(|exception| {
                    let mut event = span_event("exception".into(), self.time);
                    event.attributes.put("exception.type", exception);
                    event
                }));
            }
            _ => {}
        }
    }

    pub fn into_mark(mut self) -> span::Event {
        let mut event = span_event(self.name, self.time);
        for key in ["uuid", "parent_uuid", "attributes", "data", "metadata", "category"] {
            event
                .attributes
                .put_fields(&format!("nemo_relay.mark.{key}"), self.fields.take_field(key));
        }
        event
    }
}

fn span_event(name: String, time_unix_nano: u64) -> span::Event {
    span::Event { name, time_unix_nano, ..span::Event::default() }
}
