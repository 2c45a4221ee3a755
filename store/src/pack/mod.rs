//! Turns an OTLP request into rows and pieces, before any lock is taken.

use std::ops::Range;

use arrow::array::RecordBatch;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use swarm_model::dialect::{Origin, holds_tool_schemas};
use swarm_model::time::{LATEST, Nanos};
use swarm_model::wire::{self, Attribute, Value, WireError};
use swarm_model::{Source, SpanId, TraceId};

use crate::json;
use crate::pieces::{self, Cuts, Form, HOLE, MIN_PIECE_BYTES, Piece};
use crate::record::AsSent;
use crate::rows::{Remainder, RowsBuilder};

/// The most spans that one request may hold.
pub const MAX_SPANS: usize = 250_000;

/// The most values, and bytes of resources and scopes, that the spans of one request may hold.
/// A few bytes on the wire can stand for far more of either.
const MAX_VALUES: usize = 4_000_000;
const MAX_SHARED_BYTES: usize = 1 << 30;
/// A resource or a scope takes as much memory as this many values.
const GROUP_VALUES: usize = 4;

/// What the collector knows about a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub sender: Option<String>,
    pub source: Source,
    pub received: Nanos,
}

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("a request may hold at most {MAX_SPANS} spans")]
    TooManySpans,
    #[error("a request may hold at most {MAX_VALUES} values")]
    TooManyValues,
    #[error("a request's resources and scopes, counted for each span, may be at most 1 GiB")]
    TooMuchShared,
}

/// The spans of a request that cannot be stored.
#[derive(Clone, Debug, Default)]
pub struct Rejected {
    pub count: usize,
    pub first_cause: Option<String>,
}

/// A long piece's place in a request. Runs with one `hash` are the same bytes.
pub struct Run {
    pub hash: u128,
    pub bytes: Range<usize>,
}

/// Rows whose references are positions in `pieces`.
pub(crate) struct Packed {
    pub rows: RecordBatch,
    pub pieces: Vec<Piece>,
    pub runs: Vec<Run>,
    pub rejected: Rejected,
    pub request_bytes: usize,
    pub log_records: usize,
}

/// What a request may hold.
struct Limits {
    spans: usize,
    values: usize,
    shared_bytes: usize,
}

/// Packs a request that has just arrived.
pub(crate) fn pack(request: &Bytes, envelope: &Envelope) -> Result<Packed, PackError> {
    let limits = Limits { spans: MAX_SPANS, values: MAX_VALUES, shared_bytes: MAX_SHARED_BYTES };
    pack_within(&limits, request, envelope)
}

/// Packs a request that was once acknowledged. Today's limits may be stricter, and do not apply.
pub(crate) fn pack_stored(request: &Bytes, envelope: &Envelope) -> Result<Packed, PackError> {
    let limits = Limits { spans: usize::MAX, values: usize::MAX, shared_bytes: usize::MAX };
    pack_within(&limits, request, envelope)
}

fn pack_within(limits: &Limits, request: &Bytes, envelope: &Envelope) -> Result<Packed, PackError> {
    let mut rows = RowsBuilder::for_request_of(request.len());
    let mut body = BodyWriter::new(request);
    let mut rejected = Rejected::default();
    let (mut values, mut shared_bytes, mut log_records) = (0, 0, 0);
    let mut count = |more| {
        values += more;
        if values > limits.values { Err(PackError::TooManyValues) } else { Ok(()) }
    };
    for resource in wire::resources(request) {
        let resource = resource?;
        count(GROUP_VALUES + resource.values)?;
        let origin = Origin::new(envelope.sender.as_deref(), envelope.source, &resource.attributes);
        let resource_piece = body.shared(|body| body.object(&resource.attributes));
        for scope in resource.scopes() {
            let scope = scope?;
            count(GROUP_VALUES + scope.values)?;
            let scope_piece = body.shared(|body| body.scope(&scope));
            for span in scope.spans() {
                let span = span?;
                if rows.len() + rejected.count == limits.spans {
                    return Err(PackError::TooManySpans);
                }
                count(span.values)?;
                shared_bytes += [resource_piece, scope_piece]
                    .map(|at| body.pieces[at as usize].bytes.len())
                    .iter()
                    .sum::<usize>();
                if shared_bytes > limits.shared_bytes {
                    return Err(PackError::TooMuchShared);
                }
                match origin.head(&span) {
                    Ok(head) => {
                        body.span([resource_piece, scope_piece], &span);
                        let as_sent = AsSent::where_different(&span, &head);
                        let remainder = Remainder {
                            received: envelope.received,
                            as_sent: as_sent.as_deref(),
                            body: &body.json,
                            pieces: &body.references,
                        };
                        rows.push(&head, &remainder);
                        log_records += usize::from(head.source == Source::Log);
                    }
                    Err(cause) => {
                        rejected.count += 1;
                        rejected.first_cause.get_or_insert_with(|| cause.to_string());
                    }
                }
            }
        }
    }
    body.runs.sort_unstable_by_key(|run| run.bytes.start);
    let BodyWriter { pieces, runs, .. } = body;
    Ok(Packed {
        rows: rows.finish(),
        pieces,
        runs,
        rejected,
        request_bytes: request.len(),
        log_records,
    })
}

/// Writes the JSON of a [`swarm_model::Body`], with holes.
struct BodyWriter<'a> {
    request: &'a Bytes,
    json: String,
    references: Vec<u32>,
    pieces: Vec<Piece>,
    runs: Vec<Run>,
    positions: HashMap<(u128, bool), u32>,
    /// False while a resource or a scope is being written, which has no holes.
    is_in_span: bool,
    keys: HashSet<&'a str>,
}

impl<'a> BodyWriter<'a> {
    fn new(request: &'a Bytes) -> Self {
        Self {
            request,
            json: String::new(),
            references: Vec::new(),
            pieces: Vec::new(),
            runs: Vec::new(),
            positions: HashMap::default(),
            is_in_span: false,
            keys: HashSet::default(),
        }
    }

    /// Makes one piece of JSON that many spans will refer to.
    fn shared(&mut self, write: impl FnOnce(&mut Self)) -> u32 {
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

    fn scope(&mut self, scope: &wire::Scope<'a>) {
        self.json.push_str("{\"name\":");
        self.string(scope.name, Cuts::None);
        self.optional_string("version", scope.version);
        self.optional_string("schema_url", scope.schema_url);
        self.optional_attributes(&scope.attributes);
        self.json.push('}');
    }

    fn span(&mut self, shared: [u32; pieces::SHARED_PIECES], span: &wire::Span<'a>) {
        self.is_in_span = true;
        self.references.clear();
        self.references.extend(shared);
        self.json.clear();
        self.json.push_str("{\"resource\":\u{1},\"scope\":\u{1}");
        self.optional_attributes(&span.attributes);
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
                json::display(number, &mut self.json);
            }
        }
        self.json.push('}');
    }

    fn event(&mut self, event: &wire::Event<'a>) {
        self.json.push_str("{\"time\":");
        json::display(event.time.min(LATEST.cast_unsigned()), &mut self.json);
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
        items: &[T],
        write: impl Fn(&mut Self, &T),
    ) {
        self.json.push(open);
        for (position, item) in items.iter().enumerate() {
            if position > 0 {
                self.json.push(',');
            }
            write(self, item);
        }
        self.json.push(close);
    }

    /// Of attributes with one key, the last is kept: Relay repeats keys, updated, as a span ends.
    fn object(&mut self, attributes: &[Attribute<'a>]) {
        /// So few are compared faster than they are hashed.
        const FEW: usize = 16;
        let is_new = |at: usize| attributes[..at].iter().all(|(key, _)| *key != attributes[at].0);
        if attributes.len() <= FEW && (1..attributes.len()).all(is_new) {
            return self.sequence(['{', '}'], attributes, Self::attribute);
        }
        self.keys.clear();
        self.keys.shrink_to(4 * attributes.len().max(64));
        let mut kept = Vec::with_capacity(attributes.len());
        kept.extend(attributes.iter().rev().filter(|(key, _)| self.keys.insert(key)));
        kept.reverse();
        self.sequence(['{', '}'], &kept, |this, attribute| this.attribute(attribute));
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
            Value::Int(number) => json::display(number, &mut self.json),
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
