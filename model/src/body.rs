//! Everything that was sent with a span, beyond its ids, name and times.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::time::Nanos;
use crate::{SpanId, TraceId, producers};

/// Attribute values keep their types. JSON lacks two, which read as `{"$bytes": "<base64>"}` and
/// `{"$double": "NaN"}`.
pub type Attributes = serde_json::Map<String, Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Body {
    pub resource: Attributes,
    /// The instrumentation scope: `name`, `version`, `attributes` and `schema_url`.
    pub scope: Attributes,
    pub attributes: Attributes,
    pub events: Vec<Event>,
    pub links: Vec<Link>,
    pub status_message: String,
    pub otel_kind: u64,
    pub trace_state: String,
    pub flags: u64,
    pub dropped_attributes: u64,
    pub dropped_events: u64,
    pub dropped_links: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    pub name: String,
    pub time: Nanos,
    pub attributes: Attributes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub trace_state: String,
    pub attributes: Attributes,
}

impl Body {
    /// The status's message, or else the exception's.
    pub fn error(&self) -> Option<&str> {
        let exception = self.events.iter().find(|event| event.name == "exception");
        let thrown = exception.and_then(|event| event.attributes.get("exception.message"));
        let stated = Some(self.status_message.as_str()).filter(|message| !message.is_empty());
        stated.or(thrown.and_then(Value::as_str))
    }

    /// Drops the reply and the error, which a later revision may have taken back.
    pub(crate) fn forget_outcome(&mut self) {
        self.status_message.clear();
        for key in producers::every(|producer| producer.output.messages) {
            self.attributes.shift_remove(*key);
        }
    }

    /// Adds what a less trusted copy has and this one lacks.
    pub(crate) fn fill_from(&mut self, copy: Self) {
        fill(&mut self.resource, copy.resource);
        fill(&mut self.attributes, copy.attributes);
        let seen: foldhash::HashSet<_> =
            self.events.iter().map(|event| (event.time, event.name.clone())).collect();
        let is_new = |event: &Event| !seen.contains(&(event.time, event.name.clone()));
        self.events.extend(copy.events.into_iter().filter(is_new));
        if self.links.is_empty() {
            self.links = copy.links;
        }
        if self.status_message.is_empty() {
            self.status_message = copy.status_message;
        }
    }
}

fn fill(attributes: &mut Attributes, from: Attributes) {
    for (key, value) in from {
        attributes.entry(key).or_insert(value);
    }
}
