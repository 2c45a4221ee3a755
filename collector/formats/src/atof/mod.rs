//! ATOF: Relay's raw events, turned into the spans that Relay would have made of them.
//!
//! A scope whose start and end arrive together is one span. Otherwise each becomes a copy of the
//! span, with a time of 0 for what it does not know, and the store merges the copies. A mark is a
//! copy too, so that nothing which was acknowledged waits in memory.

mod event;

use std::collections::{BTreeMap, HashMap};
use std::mem;

use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::Value;
use swarm_model::dialect::TRACE_ID_GUESSED;
use swarm_model::text::clip;

use self::event::{Event, Phase};
use crate::ids::Id;
use crate::notes::Notes;
use crate::spans::{Attributes, SpansByBot};
use crate::{DecodeError, Decoded, json};

/// A scope is forgotten once this many others, at least, have been mentioned since it last was.
const REMEMBERED_SCOPES: usize = 25_000;
const REMEMBERED_NAME_BYTES: usize = 300;
/// Relay's own limit. A streamed answer has a mark for every chunk.
const MAX_MARKS_PER_SCOPE: u32 = 128;

/// One sender's stream of ATOF events. Its memory is bounded, however long the stream is.
#[derive(Default)]
pub struct Atof {
    scopes: RecentScopes,
    /// The open scopes that were mentioned since the last [`Self::take_spans`].
    open: BTreeMap<Id, Span>,
    ready: Vec<Span>,
}

/// What later events need to know about a scope.
#[derive(Clone)]
struct Scope {
    id: Id,
    name: String,
    parent: Option<Id>,
    trace: Id,
    trace_is_guessed: bool,
    propagation_root: Option<Id>,
    start_time: u64,
    marks: u32,
    has_ended: bool,
}

impl Atof {
    /// Decodes the next whole lines of the stream.
    ///
    /// A bad line is named in the notes. It is an error only when no line is good.
    pub fn decode(&mut self, body: &[u8], bot: Option<&str>) -> Result<Decoded, DecodeError> {
        let text = json::body_text(body)?;
        let mut notes = Notes::default();
        let (mut first_error, mut any_good) = (None, false);
        for (number, line) in (1..).zip(lines_or_whole(&text)) {
            match self.push_text(line, bot) {
                Ok(events) => any_good |= events > 0,
                Err(error) => {
                    notes.add(format_args!("line {number} was left out: {error}"));
                    first_error.get_or_insert(error);
                }
            }
        }
        let mut spans = SpansByBot::default();
        spans.extend(bot, self.take_spans());
        match first_error {
            Some(error) if !any_good => Err(error),
            _ => Ok(Decoded { request: spans.into_request(), notes: notes.into_lines() }),
        }
    }

    /// Takes one event or a list of them, and says how many there were.
    pub(crate) fn push_text(
        &mut self,
        text: &str,
        bot: Option<&str>,
    ) -> Result<usize, DecodeError> {
        if text.trim().is_empty() {
            return Ok(0);
        }
        let values = match serde_json::from_str(text)? {
            Value::Array(values) => values,
            value => vec![value],
        };
        let events = values.into_iter().map(|value| Event::read(value, bot));
        let events = events.collect::<Result<Vec<_>, _>>()?;
        Ok(events.into_iter().map(|event| self.apply(event)).count())
    }

    pub(crate) fn push(&mut self, event: Value, bot: Option<&str>) -> Result<(), DecodeError> {
        Event::read(event, bot).map(|event| self.apply(event))
    }

    /// Everything that the events so far say.
    pub(crate) fn take_spans(&mut self) -> Vec<Span> {
        let mut spans = mem::take(&mut self.ready);
        spans.extend(mem::take(&mut self.open).into_values());
        spans
    }

    fn apply(&mut self, event: Event) {
        match event.phase {
            Phase::Start => self.start(event),
            Phase::End => self.end(event),
            Phase::Mark => self.mark(event),
        }
    }

    fn start(&mut self, event: Event) {
        let scope = Scope { start_time: event.time, ..self.locate(&event) };
        let mut span = scope.span();
        event.describe(&mut span);
        self.open.insert(scope.id, span);
        self.scopes.insert(scope);
    }

    fn end(&mut self, event: Event) {
        let scope = Scope { has_ended: true, ..self.locate(&event) };
        let mut span = self.open.remove(&scope.id).unwrap_or_else(|| scope.span());
        span.dropped_events_count = scope.marks.saturating_sub(MAX_MARKS_PER_SCOPE);
        span.end_time_unix_nano = event.time;
        event.describe(&mut span);
        self.ready.push(span);
        self.scopes.insert(scope);
    }

    fn mark(&mut self, event: Event) {
        match event.parent.and_then(|parent| self.scopes.get(parent)) {
            Some(scope) if !scope.has_ended => self.add_mark(scope, event),
            // Its model call started before this stream did, and will repeat the text as it ends.
            None if event.name == "llm.chunk" => {}
            _ => {
                let mut span = Scope { start_time: event.time, ..self.locate(&event) }.span();
                let mark = event.into_mark();
                span.name = format!("mark:{}", mark.name);
                span.end_time_unix_nano = mark.time_unix_nano;
                span.attributes.extend(mark.attributes);
                span.attributes.put("nemo_relay.mark.orphan", true);
                self.ready.push(span);
            }
        }
    }

    fn add_mark(&mut self, scope: Scope, mark: Event) {
        if scope.marks < MAX_MARKS_PER_SCOPE {
            let span = self.open.entry(scope.id).or_insert_with(|| scope.span());
            span.events.push(mark.into_mark());
        }
        self.scopes.insert(Scope { marks: scope.marks.saturating_add(1), ..scope });
    }

    /// Finds an event's trace and parent span.
    fn locate(&mut self, event: &Event) -> Scope {
        // Looked up first in any case, which keeps the parent of ongoing work remembered.
        let known_parent = event.parent.and_then(|parent| self.scopes.get(parent));
        if let Some(known) = self.scopes.get(event.id) {
            return known;
        }
        // Relay usually names a trace after its propagation root, but not if a scope that is no
        // agent encloses that root. So the root gives a guess, which an OTLP copy can correct.
        let (parent, trace, trace_is_guessed) =
            match (known_parent, event.parent, event.inherited_root()) {
                (Some(parent), ..) => {
                    let has_new_root = parent.propagation_root != event.propagation_root;
                    (Some(parent.id), parent.trace, parent.trace_is_guessed || has_new_root)
                }
                (None, Some(unseen), Some(root)) => (Some(unseen), root, true),
                (None, Some(unseen), None) if event.has_real_parent() => {
                    (Some(unseen), unseen, true)
                }
                (None, ..) => (None, event.id, !event.surely_starts_a_trace()),
            };
        let name = clip(&event.name, REMEMBERED_NAME_BYTES).to_owned();
        Scope {
            id: event.id,
            name,
            parent,
            trace,
            trace_is_guessed,
            propagation_root: event.propagation_root,
            start_time: 0,
            marks: 0,
            has_ended: false,
        }
    }
}

impl Scope {
    fn span(&self) -> Span {
        let mut span = Span {
            trace_id: self.trace.trace_id(),
            span_id: self.id.span_id(),
            parent_span_id: self.parent.map(Id::span_id).unwrap_or_default(),
            name: self.name.clone(),
            start_time_unix_nano: self.start_time,
            ..Span::default()
        };
        span.attributes.put(TRACE_ID_GUESSED, self.trace_is_guessed.then_some(true));
        span
    }
}

/// The lines of a body, or all of it if it is one value printed over several lines.
fn lines_or_whole(text: &str) -> Box<dyn Iterator<Item = &str> + '_> {
    match serde_json::from_str::<serde::de::IgnoredAny>(text) {
        Ok(_) => Box::new([text].into_iter()),
        Err(_) => Box::new(text.lines()),
    }
}

/// Two generations of scopes. Use moves a scope to the young one, and the old one is dropped whole.
#[derive(Default)]
struct RecentScopes {
    young: HashMap<Id, Scope>,
    old: HashMap<Id, Scope>,
}

impl RecentScopes {
    fn get(&mut self, id: Id) -> Option<Scope> {
        if let Some(scope) = self.old.remove(&id) {
            self.insert(scope);
        }
        self.young.get(&id).cloned()
    }

    fn insert(&mut self, scope: Scope) {
        if self.young.len() == REMEMBERED_SCOPES {
            self.old = mem::take(&mut self.young);
        }
        self.old.remove(&scope.id);
        self.young.insert(scope.id, scope);
    }
}
