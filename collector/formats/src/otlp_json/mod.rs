//! OTLP/JSON, and the shapes that stray from it in real files.

mod values;
mod wire;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use serde_json::value::RawValue;

pub(crate) use self::values::integer;
use self::values::{any_value, attributes, base64, each, unquoted};
use crate::ids::Id;
use crate::logs::{self, LogRecord};
use crate::notes::Notes;
use crate::{DecodeError, json_cause};

const SPAN_KINDS: [&str; 6] =
    ["UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"];
#[rustfmt::skip]
const SEVERITIES: [&str; 25] = [
    "UNSPECIFIED", "TRACE", "TRACE2", "TRACE3", "TRACE4", "DEBUG", "DEBUG2", "DEBUG3", "DEBUG4",
    "INFO", "INFO2", "INFO3", "INFO4", "WARN", "WARN2", "WARN3", "WARN4",
    "ERROR", "ERROR2", "ERROR3", "ERROR4", "FATAL", "FATAL2", "FATAL3", "FATAL4",
];
const STATUS_CODES: [&str; 3] = ["UNSET", "OK", "ERROR"];

/// What becomes of an id such as `span_01`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OtherIds {
    /// It is given a wrong length, so that the collector counts its span as rejected.
    StayInvalid,
    AreMapped,
}

/// Decodes one request, or a list of them. A span that cannot be read comes out without ids.
pub(crate) fn decode(
    text: &str,
    other_ids: OtherIds,
    notes: &mut Notes,
) -> Result<ExportTraceServiceRequest, DecodeError> {
    let requests: Vec<wire::Request> = if text.trim_start().starts_with('[') {
        serde_json::from_str(text)?
    } else {
        vec![serde_json::from_str(text)?]
    };
    let scopes = requests.iter().flat_map(|it| it.resource_logs.iter().flatten());
    let scopes = scopes.flat_map(|group| group.scope_logs.iter().flatten());
    if scopes.flat_map(|scope| scope.log_records.iter().flatten()).count() > logs::MAX_RECORDS {
        return Err(DecodeError::TooManyRecords);
    }
    let mut decoder = Decoder::new(other_ids, notes);
    let resource_spans = requests.into_iter().flat_map(|each| decoder.request(each)).collect();
    if decoder.mapped_ids {
        decoder.notes.add("ids that are neither hex nor base64 were mapped to stable ones");
    }
    // Unknown fields are ignored, but not to the point of calling it a success to lose everything.
    let id_keys = [r#""spanId""#, r#""span_id""#, r#""spanID""#, r#""step_id""#, r#""traceId""#];
    let lost = decoder.spans == 0 && !decoder.other_signals;
    if lost && id_keys.iter().any(|key| text.contains(key)) {
        return Err(DecodeError::MisplacedSpans);
    }
    Ok(ExportTraceServiceRequest { resource_spans })
}

struct Decoder<'n> {
    other_ids: OtherIds,
    notes: &'n mut Notes,
    mapped_ids: bool,
    other_signals: bool,
    spans: usize,
}

impl<'n> Decoder<'n> {
    fn new(other_ids: OtherIds, notes: &'n mut Notes) -> Self {
        Self { other_ids, notes, mapped_ids: false, other_signals: false, spans: 0 }
    }

    fn request(&mut self, mut request: wire::Request) -> Vec<ResourceSpans> {
        while let Some(inner) = request.result.take_if(|_| request.resource_spans.is_none()) {
            request = *inner;
        }
        let has_metrics = request.resource_metrics.is_some_and(|metrics| !metrics.is_empty());
        if has_metrics {
            self.notes.add("metrics are not stored");
        }
        self.other_signals |= has_metrics;
        let mut groups = each(request.resource_spans, |group| ResourceSpans {
            resource: group.resource.map(resource),
            scope_spans: each(group.scope_spans, |group| self.scope_spans(group)),
            schema_url: group.schema_url.unwrap_or_default(),
        });
        groups.extend(each(request.resource_logs, |group| {
            logs::with_ids(ResourceSpans {
                resource: group.resource.map(resource),
                scope_spans: each(group.scope_logs, |group| ScopeSpans {
                    scope: group.scope.map(scope),
                    spans: each(group.log_records, |text| self.carrier_or_blank(text)),
                    schema_url: group.schema_url.unwrap_or_default(),
                }),
                schema_url: String::new(),
            })
        }));
        groups
    }

    fn carrier_or_blank(&mut self, text: &RawValue) -> Span {
        self.parsed(text, "log record")
            .map_or_else(Span::default, |it| self.log_record(it).into_carrier())
    }

    fn log_record(&mut self, record: wire::LogRecord) -> LogRecord {
        let trace_id = self.trace_id(record.trace_id);
        LogRecord {
            time_unix_nano: self.time(record.time_unix_nano),
            observed_time_unix_nano: self.time(record.observed_time_unix_nano),
            severity_number: self.variant(record.severity_number, "SEVERITY_NUMBER_", &SEVERITIES),
            severity_text: record.severity_text.unwrap_or_default(),
            event_name: record.event_name.unwrap_or_default(),
            span_id: self.span_id(&trace_id, record.span_id),
            trace_id,
            body: Some(any_value(record.body)),
            attributes: attributes(record.attributes),
            dropped_attributes_count: count(record.dropped_attributes_count),
            flags: count(record.flags),
        }
    }

    fn scope_spans(&mut self, group: wire::ScopeSpans) -> ScopeSpans {
        ScopeSpans {
            scope: group.scope.map(scope),
            spans: each(group.spans, |text| self.span_or_blank(text)),
            schema_url: group.schema_url.unwrap_or_default(),
        }
    }

    fn span_or_blank(&mut self, text: &RawValue) -> Span {
        self.parsed(text, "span").map_or_else(Span::default, |span| self.span(span))
    }

    /// Reads a span or a log record, or notes why it cannot.
    fn parsed<'t, T: serde::Deserialize<'t>>(
        &mut self,
        text: &'t RawValue,
        what: &str,
    ) -> Option<T> {
        self.spans += 1;
        let note = |error: &serde_json::Error| {
            self.notes.add(format_args!("a {what} cannot be read: {}", json_cause(error)));
        };
        serde_json::from_str(text.get()).inspect_err(note).ok()
    }

    fn span(&mut self, span: wire::Span) -> Span {
        let trace_id = self.trace_id(span.trace_id);
        let mut parent_span_id = self.span_id(&trace_id, span.parent_span_id);
        if parent_span_id == [0; 8] {
            parent_span_id.clear();
        }
        Span {
            span_id: self.span_id(&trace_id, span.span_id),
            trace_id,
            parent_span_id,
            trace_state: span.trace_state.unwrap_or_default(),
            flags: count(span.flags),
            name: span.name.unwrap_or_default(),
            kind: self.variant(span.kind, "SPAN_KIND_", &SPAN_KINDS),
            start_time_unix_nano: self.time(span.start_time_unix_nano),
            end_time_unix_nano: self.time(span.end_time_unix_nano),
            attributes: attributes(span.attributes),
            dropped_attributes_count: count(span.dropped_attributes_count),
            events: each(span.events, |event| self.event(event)),
            dropped_events_count: count(span.dropped_events_count),
            links: each(span.links, |link| self.link(link)),
            dropped_links_count: count(span.dropped_links_count),
            status: span.status.map(|status| Status {
                code: self.variant(status.code, "STATUS_CODE_", &STATUS_CODES),
                message: status.message.unwrap_or_default(),
            }),
        }
    }

    fn event(&mut self, event: wire::Event) -> Event {
        Event {
            time_unix_nano: self.time(event.time_unix_nano),
            name: event.name.unwrap_or_default(),
            attributes: attributes(event.attributes),
            dropped_attributes_count: count(event.dropped_attributes_count),
        }
    }

    fn link(&mut self, link: wire::Link) -> Link {
        let trace_id = self.trace_id(link.trace_id);
        Link {
            span_id: self.span_id(&trace_id, link.span_id),
            trace_id,
            trace_state: link.trace_state.unwrap_or_default(),
            attributes: attributes(link.attributes),
            dropped_attributes_count: count(link.dropped_attributes_count),
            flags: count(link.flags),
        }
    }

    fn trace_id(&mut self, text: Option<String>) -> Vec<u8> {
        self.id(text, 16, |text| Id::of_texts(&[text]).trace_id())
    }

    /// People number their spans afresh in each trace, so the trace is part of a mapped id.
    fn span_id(&mut self, trace_id: &[u8], text: Option<String>) -> Vec<u8> {
        self.id(text, 8, |text| Id::of_texts(&[&hex::encode(trace_id), text]).span_id())
    }

    fn id(&mut self, text: Option<String>, bytes: usize, map: impl Fn(&str) -> Vec<u8>) -> Vec<u8> {
        let Some(text) = text.filter(|text| !text.is_empty()) else { return Vec::new() };
        let fits = |id: &Vec<u8>| id.len() == bytes;
        match hex::decode(&text).ok().filter(fits).or_else(|| base64(&text).filter(fits)) {
            Some(id) => id,
            None if self.other_ids == OtherIds::StayInvalid => vec![u8::MAX],
            None => {
                self.mapped_ids = true;
                map(&text)
            }
        }
    }

    fn time(&mut self, raw: wire::Raw) -> u64 {
        let Some(text) = raw.map(unquoted) else { return 0 };
        integer(text).or_else(|| crate::time::from_text(text)).unwrap_or_else(|| {
            self.notes.add("a time is not a count of nanoseconds, and is left unknown");
            0
        })
    }

    /// An enum's number, or its name with or without the prefix.
    fn variant(&mut self, raw: wire::Raw, prefix: &str, names: &[&str]) -> i32 {
        let Some(text) = raw.map(unquoted) else { return 0 };
        let by_name = || {
            let name = text.to_ascii_uppercase();
            (0..).zip(names).find(|(_, known)| name.trim_start_matches(prefix) == **known)
        };
        integer(text).or_else(|| Some(by_name()?.0)).unwrap_or_else(|| {
            self.notes.add(format_args!("{text:?} is none of {prefix}*, and is left unset"));
            0
        })
    }
}

fn resource(resource: wire::Scope) -> Resource {
    Resource {
        attributes: attributes(resource.attributes),
        dropped_attributes_count: count(resource.dropped_attributes_count),
        entity_refs: Vec::new(),
    }
}

fn scope(scope: wire::Scope) -> InstrumentationScope {
    InstrumentationScope {
        name: scope.name.unwrap_or_default(),
        version: scope.version.unwrap_or_default(),
        attributes: attributes(scope.attributes),
        dropped_attributes_count: count(scope.dropped_attributes_count),
    }
}

/// Some exporters write -1 for "unknown".
fn count(raw: wire::Raw) -> u32 {
    raw.and_then(|raw| integer(unquoted(raw))).unwrap_or(0)
}
