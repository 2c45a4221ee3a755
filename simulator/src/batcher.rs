//! One bot's queue of spans.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;

use crate::script::{BotIndex, Cast};
use crate::shape::Origin;
use crate::{Batching, Team};

/// One request to an OTLP endpoint.
#[derive(Debug, Clone, PartialEq)]
pub struct Export {
    pub bot: String,
    pub request: ExportTraceServiceRequest,
}

impl Export {
    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        let resources = self.request.resource_spans.iter();
        resources.flat_map(|resource| &resource.scope_spans).flat_map(|scope| &scope.spans)
    }
}

pub struct Batcher {
    bot: String,
    origin: Origin,
    limits: Batching,
    spans: Vec<Span>,
    bytes: usize,
    /// When the oldest span will have waited long enough.
    due_ns: Option<u64>,
}

impl Batcher {
    pub fn new(team: &Team, cast: &Cast, bot: BotIndex) -> Self {
        let origin = Origin::new(team.shape, cast, bot);
        let (bot, limits) = (cast.bots[bot].name.clone(), team.batching.clone());
        Self { bot, origin, limits, spans: Vec::new(), bytes: 0, due_ns: None }
    }

    pub fn due_ns(&self) -> Option<u64> {
        self.due_ns
    }

    /// Queues a span, in place of its open copy. If it does not fit, returns the batch before it.
    pub fn push(&mut self, span: Span, now_ns: u64) -> Option<Export> {
        let is_open_copy = |it: &Span| it.end_time_unix_nano == 0 && it.span_id == span.span_id;
        if let Some(copy) = self.spans.iter().position(is_open_copy) {
            self.bytes -= self.spans.remove(copy).encoded_len();
        }
        let bytes = span.encoded_len();
        let is_full =
            self.spans.len() == self.limits.max_spans || self.bytes + bytes > self.limits.max_bytes;
        let full = if is_full { self.flush() } else { None };
        self.due_ns.get_or_insert(now_ns + self.limits.delay.as_nanos() as u64);
        self.bytes += bytes;
        self.spans.push(span);
        full
    }

    pub fn flush(&mut self) -> Option<Export> {
        self.due_ns.take()?;
        self.bytes = 0;
        let attributes = self.origin.resource.0.clone();
        let scope =
            InstrumentationScope { name: self.origin.scope.to_owned(), ..Default::default() };
        let spans = std::mem::take(&mut self.spans);
        let resource_spans = vec![ResourceSpans {
            resource: Some(Resource { attributes, ..Default::default() }),
            scope_spans: vec![ScopeSpans { scope: Some(scope), spans, ..Default::default() }],
            ..Default::default()
        }];
        let request = ExportTraceServiceRequest { resource_spans };
        Some(Export { bot: self.bot.clone(), request })
    }
}
