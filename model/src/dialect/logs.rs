//! Reads the head of a [log record](crate::log), which its producer may know to tell of some work.

use xxhash_rust::xxh3::xxh3_128;

use super::fields::Found;
use super::{Draft, InvalidSpan, Origin};
use crate::time::{MILLISECOND, Nanos};
use crate::{Head, Kind, Role, Source, TraceId, log, producers, wire};

impl<'a> Origin<'a> {
    pub(super) fn head_of_log(
        &self,
        carrier: &wire::Span<'a>,
    ) -> Result<Head<&'a str>, InvalidSpan> {
        let event = carrier.events.first();
        let record = wire::Span {
            trace_id: carrier.trace_id,
            span_id: carrier.span_id,
            parent_span_id: carrier.parent_span_id,
            name: event.map_or("", |event| event.name),
            start_time: carrier.start_time,
            end_time: carrier.start_time,
            attributes: event.map_or_else(Vec::new, |event| event.attributes.clone()),
            ..wire::Span::default()
        };
        let found = Found::in_span(&record);
        let head = Head {
            role: Some(Role::Log),
            source: Source::Log,
            ..self.head_by_tables(&record, &found)?
        };
        let mut draft = Draft::new(head, &record, &found);
        producers::ALL.iter().for_each(|producer| (producer.read_log)(&mut draft));
        let head = Head { has_content: true, ..self.finish(draft, &found) };
        Ok(if head.is_only_logged() { without_work(head) } else { head })
    }
}

/// Any record may have a model's name or its tokens among its attributes, and is no call for that.
fn without_work(head: Head<&str>) -> Head<&str> {
    Head {
        trace_id: head.trace_id,
        span_id: head.span_id,
        parent_span_id: head.parent_span_id,
        sender: head.sender,
        service: head.service,
        bot: head.bot,
        name: head.name,
        role: head.role,
        source: head.source,
        start_time: head.start_time,
        end_time: head.end_time,
        ..Head::default()
    }
}

/// What a producer can make of a log record.
impl<'a> Draft<'_, 'a> {
    /// Whether the record names a span, as it does while its producer is tracing.
    pub fn names_span(&self) -> bool {
        let Head { trace_id, span_id, parent_span_id, .. } = self.head;
        parent_span_id.is_some() && log::named_trace((trace_id, span_id, parent_span_id)).is_some()
    }

    /// Makes it a copy of the span that it names, which gives way to that span in everything.
    pub fn copy_named_span(&mut self) {
        let head = &mut self.head;
        head.span_id = head.parent_span_id.take().unwrap_or(head.span_id);
        (head.role, head.end_time, head.time_estimated) = (None, None, true);
        self.is_kind_known = false;
    }

    /// Puts it in the turn of all those with the same `turn_key`, for as long as no span says better.
    /// One that names no span also gets the trace of all those with the same `request`.
    pub fn place_in(&mut self, request: &str, turn_key: &'a str) {
        if !self.names_span() {
            (self.head.trace_id, self.head.parent_span_id) =
                (TraceId(xxh3_128(request.as_bytes())), None);
        }
        self.head.turn_key = Some(turn_key);
    }

    /// Makes it the message that starts a turn, on the span that it names if it names one.
    pub fn record_prompt(&mut self) {
        if self.names_span() {
            self.head.span_id = self.head.parent_span_id.take().unwrap_or(self.head.span_id);
        }
        self.cast_as(Role::Prompt, Kind::Other);
    }

    /// Makes it a model call or a tool call that ended as it was written. If the call has a span
    /// too, the stitcher merges them.
    pub fn record_call(&mut self, kind: Kind, duration_ms: Option<f64>) {
        self.set_kind(kind);
        // Its span, if it has one, can then be in any trace.
        self.head.trace_id_guessed = kind == Kind::Llm && !self.names_span();
        let duration = (duration_ms.unwrap_or(0.0) * MILLISECOND as f64) as Nanos;
        self.head.start_time = self.head.end_time.map(|end| (end - duration).max(1));
        (self.head.role, self.head.time_estimated) = (None, duration_ms.is_none());
    }
}
