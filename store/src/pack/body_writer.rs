//! Writes the JSON of a [`swarm_model::Body`], with holes.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use swarm_model::dialect::holds_tool_schemas;
use swarm_model::time::LATEST;
use swarm_model::wire::{self, Attribute, Catalog, Value};
use swarm_model::{SpanId, TraceId};

use super::Run;
use crate::json;
use crate::pieces::{self, Cuts, Form, HOLE, MIN_PIECE_BYTES, Piece};

const _: () = assert!(
    Catalog::MAX_ATTRIBUTE_BYTES <= MIN_PIECE_BYTES,
    "the JSON of a numbered attribute is used again, so it must have no holes"
);

pub(super) struct BodyWriter<'a> {
    request: &'a Bytes,
    /// These two are the last span's.
    pub json: String,
    pub references: Vec<u32>,
    /// These two are the whole request's.
    pub pieces: Vec<Piece>,
    pub runs: Vec<Run>,
    /// The JSON of the attributes that have a number in the request's [`Catalog`].
    numbered_json: String,
    /// By that number, each one's place there.
    numbered_places: Vec<Option<Range<usize>>>,
    positions: HashMap<(u128, bool), u32>,
    /// False while a resource or a scope is being written, which has no holes.
    is_in_span: bool,
    keys: HashSet<&'a str>,
}

impl<'a> BodyWriter<'a> {
    pub fn new(request: &'a Bytes) -> Self {
        Self {
            request,
            json: String::new(),
            references: Vec::new(),
            pieces: Vec::new(),
            runs: Vec::new(),
            numbered_json: String::new(),
            numbered_places: Vec::new(),
            positions: HashMap::default(),
            is_in_span: false,
            keys: HashSet::default(),
        }
    }

    /// Makes one piece of JSON that many spans will refer to.
    pub fn shared(&mut self, write: impl FnOnce(&mut Self)) -> u32 {
        self.is_in_span = false;
        self.json.clear();
        write(self);
        let json = Bytes::copy_from_slice(self.json.as_bytes());
        self.position(Form::Json, &json, || json.clone())
    }

    fn position(&mut self, form: Form, text: &[u8], bytes: impl FnOnce() -> Bytes) -> u32 {
        let hash = pieces::hash(form, text);
        *self.positions.entry((hash, form == Form::Json)).or_insert_with(|| {
            self.pieces.push(Piece { form, hash, bytes: bytes() });
            self.pieces.len() as u32 - 1
        })
    }

    pub fn scope(&mut self, scope: &wire::Scope<'a>) {
        self.json.push_str("{\"name\":");
        self.string(scope.name, Cuts::None);
        self.optional_string("version", scope.version);
        self.optional_string("schema_url", scope.schema_url);
        self.optional_attributes(&scope.attributes);
        self.json.push('}');
    }

    pub fn span(&mut self, shared: [u32; pieces::SHARED_PIECES], span: &wire::Span<'a>) {
        self.is_in_span = true;
        self.references.clear();
        self.references.extend(shared);
        self.json.clear();
        self.json.push_str("{\"resource\":\u{1},\"scope\":\u{1}");
        if !span.attributes.is_empty() {
            self.member("attributes");
            self.numbered_object(&span.attributes, &span.catalog_numbers);
        }
        self.optional_list("events", &span.events, Self::event);
        self.optional_list("links", &span.links, Self::link);
        self.optional_string("status_message", span.status_message);
        self.optional_string("trace_state", span.trace_state);
        for (name, number) in [
            ("otel_kind", span.kind),
            ("flags", span.flags),
            ("dropped_attributes", span.dropped_attributes),
            ("dropped_events", span.dropped_events),
            ("dropped_links", span.dropped_links),
        ] {
            if number != 0 {
                self.member(name);
                json::integer(number, &mut self.json);
            }
        }
        self.json.push('}');
    }

    fn event(&mut self, event: &wire::Event<'a>) {
        self.json.push_str("{\"time\":");
        json::integer(event.time.min(LATEST.cast_unsigned()), &mut self.json);
        self.optional_string("name", event.name);
        self.optional_attributes(&event.attributes);
        self.json.push('}');
    }

    fn link(&mut self, link: &wire::Link<'a>) {
        let trace = TraceId::from_bytes(link.trace_id).unwrap_or_default();
        let span = SpanId::from_bytes(link.span_id).unwrap_or_default();
        json::display(format_args!(r#"{{"trace_id":"{trace}","span_id":"{span}""#), &mut self.json);
        self.optional_string("trace_state", link.trace_state);
        self.optional_attributes(&link.attributes);
        self.json.push('}');
    }

    /// Starts a member that is not its object's first.
    fn member(&mut self, name: &str) {
        self.json.extend([",\"", name, "\":"]);
    }

    fn optional_string(&mut self, name: &str, text: &'a str) {
        if !text.is_empty() {
            self.member(name);
            self.string(text, Cuts::None);
        }
    }

    fn optional_attributes(&mut self, attributes: &[Attribute<'a>]) {
        if !attributes.is_empty() {
            self.member("attributes");
            self.object(attributes);
        }
    }

    fn optional_list<T>(&mut self, name: &str, items: &[T], write: fn(&mut Self, &T)) {
        if !items.is_empty() {
            self.member(name);
            self.sequence(['[', ']'], items, write);
        }
    }

    fn sequence<T>(
        &mut self,
        [open, close]: [char; 2],
        items: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T),
    ) {
        self.json.push(open);
        for (position, item) in items.into_iter().enumerate() {
            if position > 0 {
                self.json.push(',');
            }
            write(self, item);
        }
        self.json.push(close);
    }

    pub fn object(&mut self, attributes: &[Attribute<'a>]) {
        self.numbered_object(attributes, &[]);
    }

    /// Of attributes with one key, the last is kept: Relay repeats keys, updated, as a span ends.
    fn numbered_object(&mut self, attributes: &[Attribute<'a>], numbers: &[Option<u32>]) {
        let write = |this: &mut Self, at: usize| match numbers.get(at) {
            Some(Some(number)) => this.numbered_attribute(*number as usize, &attributes[at]),
            _ => this.attribute(&attributes[at]),
        };
        if are_few_and_distinct(attributes) {
            return self.sequence(['{', '}'], 0..attributes.len(), write);
        }
        self.keys.clear();
        self.keys.shrink_to(4 * attributes.len().max(64));
        let mut kept = Vec::with_capacity(attributes.len());
        kept.extend((0..attributes.len()).rev().filter(|at| self.keys.insert(attributes[*at].0)));
        self.sequence(['{', '}'], kept.into_iter().rev(), write);
    }

    fn numbered_attribute(&mut self, number: usize, attribute: &Attribute<'a>) {
        if let Some(Some(place)) = self.numbered_places.get(number) {
            return self.json.push_str(&self.numbered_json[place.clone()]);
        }
        let (in_body, start) = (self.json.len(), self.numbered_json.len());
        self.attribute(attribute);
        self.numbered_json.push_str(&self.json[in_body..]);
        self.numbered_places.resize(self.numbered_places.len().max(number + 1), None);
        self.numbered_places[number] = Some(start..self.numbered_json.len());
    }

    fn attribute(&mut self, (key, value): &Attribute<'a>) {
        self.json.push('"');
        // serde_json would take this key for an instruction of its own.
        if key.starts_with("$serde_json::") {
            self.json.push('$');
        }
        json::escape(key, &mut self.json);
        self.json.push_str("\":");
        match value {
            Value::Text(text) if text.len() >= MIN_PIECE_BYTES && holds_tool_schemas(key) => {
                self.string(text, Cuts::NoneInJson);
            }
            _ => self.value(value),
        }
    }

    fn value(&mut self, value: &Value<'a>) {
        match value {
            Value::Empty => self.json.push_str("null"),
            Value::Text(text) => self.string(text, Cuts::Any),
            Value::Bool(truth) => json::display(truth, &mut self.json),
            Value::Int(number) => json::integer(*number, &mut self.json),
            Value::Double(number) if number.is_finite() => {
                json::display(serde_json::Value::from(*number), &mut self.json);
            }
            Value::Double(number) => {
                let name = number.to_string().replace("inf", "Infinity");
                self.json.extend([r#"{"$double":""#, &name, "\"}"]);
            }
            Value::Bytes(bytes) => {
                self.json.extend([r#"{"$bytes":""#, &BASE64_STANDARD.encode(bytes), "\"}"]);
            }
            Value::Array(items) => self.sequence(['[', ']'], items, Self::value),
            Value::Map(attributes) => self.object(attributes),
        }
    }

    fn string(&mut self, text: &'a str, cuts: Cuts) {
        self.json.push('"');
        if self.is_in_span && text.len() >= MIN_PIECE_BYTES {
            pieces::cut(text, cuts, |form, part| self.hole(form, part));
        } else {
            json::escape(text, &mut self.json);
        }
        self.json.push('"');
    }

    /// Leaves a hole for a part of the request.
    fn hole(&mut self, form: Form, part: &'a str) {
        let request = self.request;
        let position = self.position(form, part.as_bytes(), || request.slice_ref(part.as_bytes()));
        self.references.push(position);
        if part.len() >= MIN_PIECE_BYTES {
            let start = part.as_ptr().addr() - request.as_ptr().addr();
            let hash = self.pieces[position as usize].hash;
            self.runs.push(Run { hash, bytes: start..start + part.len() });
        }
        self.json.push(HOLE);
    }
}

/// A few keys are compared faster than they are hashed.
fn are_few_and_distinct(attributes: &[Attribute<'_>]) -> bool {
    const FEW: usize = 16;
    let is_new = |at: usize| attributes[..at].iter().all(|(key, _)| *key != attributes[at].0);
    attributes.len() <= FEW && (1..attributes.len()).all(is_new)
}
