//! Writes a planned span as OTLP, in the target's dialect whichever was received.

mod attributes;
mod gen_ai;
mod open_inference;
mod problems;

use foldhash::HashMap;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link, SpanKind};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use prost::Message;
use swarm_model::dialect::{TIME_ESTIMATED, TREE_ID};
use swarm_model::text::clip;
use swarm_model::time::{self, Nanos};
use swarm_model::{Purpose, SpanId};
use swarm_query::Revision;
use swarm_stitcher::{Handoff, Tree, TurnId};

use self::attributes::{Attributes, is_carried_over, printable};
use crate::node::Node;
use crate::placement::{Placement, Planned};
use crate::{Dialect, Target};

const MAX_NAME_BYTES: usize = 256;
const MAX_STATUS_BYTES: usize = 2000;

/// A span that is ready to send.
pub(crate) struct Outgoing {
    pub tree: TurnId,
    /// The revision under which its tree was queued.
    pub revision: Revision,
    pub turn: TurnId,
    pub placement: Placement,
    pub is_bare: bool,
    /// An `ExportTraceServiceRequest` of this span alone. Such requests can be joined end to end.
    request: Vec<u8>,
    /// Where the content begins among its attributes.
    content_start: usize,
    /// What the keys of its attributes in no dialect start with.
    free_form_prefix: &'static str,
}

impl Outgoing {
    pub fn bytes(&self) -> usize {
        self.request.len()
    }

    /// Removes its content, and keeps its ids, kind, times, status and tokens.
    pub fn strip(&mut self) {
        self.is_bare = true;
        let mut mark = Attributes::under(self.free_form_prefix);
        mark.put("swarm.content_refused", true);
        let mut request =
            ExportTraceServiceRequest::decode(&*self.request).expect("our own encoding");
        let span = &mut request.resource_spans[0].scope_spans[0].spans[0];
        span.attributes.splice(self.content_start.., mark.list);
        span.events.clear();
        span.status.iter_mut().for_each(|status| status.message.clear());
        self.request = request.encode_to_vec();
    }
}

/// The bytes of an `ExportTraceServiceRequest`.
pub(crate) fn request_of(spans: &[Outgoing]) -> Vec<u8> {
    Vec::from_iter(spans.iter().map(|span| span.request.as_slice())).concat()
}

pub(crate) struct Encoder<'t> {
    tree: &'t Tree,
    revision: Revision,
    target: &'t Target,
    by_call: HashMap<(TurnId, SpanId), &'t Handoff>,
    by_receiver: HashMap<TurnId, &'t Handoff>,
}

impl<'t> Encoder<'t> {
    pub fn new(tree: &'t Tree, revision: Revision, target: &'t Target) -> Self {
        let received =
            tree.handoffs.iter().filter_map(|handoff| Some((handoff.to_turn_id?, handoff)));
        Self {
            tree,
            revision,
            target,
            by_call: tree.handoffs_by_call(),
            by_receiver: received.collect(),
        }
    }

    pub fn encode(&self, planned: &Planned<'_>) -> Outgoing {
        let Planned { node, placement, caused_elsewhere } = planned;
        // A trace is in one session, and these targets take the first that they see.
        let session = self.tree.turns[0].session_id.as_deref();
        let (mut facts, content) = match self.target.dialect {
            Dialect::Phoenix => open_inference::describe(node, session),
            Dialect::LangSmith => gen_ai::describe_for_langsmith(node, session),
            Dialect::Otlp => gen_ai::describe(node),
        };
        facts.list.extend(self.provenance(planned).list);
        let content_start = facts.list.len();
        facts.list.extend(content.list.into_iter().chain(self.carried_over(node).list));

        let instant = |time: Nanos| time.saturating_add(placement.shift).max(1).cast_unsigned();
        let (start, end) = node.times();
        let link = |to: &Placement| Link {
            trace_id: to.trace.to_bytes().into(),
            span_id: to.id.to_bytes().into(),
            ..Link::default()
        };
        let sent_kind = node.placed.and_then(|own| own.span.body.otel_kind.try_into().ok());
        let span = Span {
            trace_id: placement.trace.to_bytes().into(),
            span_id: placement.id.to_bytes().into(),
            parent_span_id: placement.parent.map(|id| id.to_bytes().into()).unwrap_or_default(),
            name: printable(clip(&node.name(), MAX_NAME_BYTES)),
            kind: sent_kind
                .filter(|kind| (1..=5).contains(kind))
                .unwrap_or(SpanKind::Internal.into()),
            start_time_unix_nano: instant(start),
            end_time_unix_nano: instant(end),
            attributes: facts.list,
            events: [events(node, instant), problems::events(node, instant)].concat(),
            links: caused_elsewhere.iter().map(link).collect(),
            status: status(node),
            ..Span::default()
        };
        let group = ResourceSpans {
            resource: Some(self.resource(node)),
            scope_spans: vec![ScopeSpans { spans: vec![span], ..ScopeSpans::default() }],
            schema_url: String::new(),
        };
        Outgoing {
            tree: self.tree.summary.tree_id,
            revision: self.revision,
            turn: node.turn.turn_id,
            placement: Placement { has_tokens: node.usage().is_known(), ..*placement },
            is_bare: false,
            request: ExportTraceServiceRequest { resource_spans: vec![group] }.encode_to_vec(),
            content_start,
            free_form_prefix: self.free_form().prefix,
        }
    }

    /// For attributes that are in no dialect. LangSmith keeps those only as metadata.
    fn free_form(&self) -> Attributes {
        let is_langsmith = self.target.dialect == Dialect::LangSmith;
        Attributes::under(if is_langsmith { "langsmith.metadata." } else { "" })
    }

    /// The `swarm.` attributes: the span's ids in swarm, and the evidence for its handoff.
    fn provenance(
        &self,
        Planned { node, placement, caused_elsewhere }: &Planned<'_>,
    ) -> Attributes {
        let (turn, head) = (node.turn, node.placed.map(|placed| &placed.span.head));
        let mut out = self.free_form();
        out.put("swarm.bot", &*turn.bot);
        out.put(TREE_ID, self.tree.summary.tree_id.to_string());
        out.put("swarm.turn_id", turn.turn_id.to_string());
        out.put("swarm.trace_id", head.map_or(turn.trace_id, |head| head.trace_id).to_string());
        out.put("swarm.span_id", head.map(|head| head.span_id.to_string()));
        out.put("swarm.session_id", turn.session_id.as_deref());
        let purpose = head.map(|head| head.purpose).filter(|it| *it != Purpose::Conversation);
        out.put("swarm.purpose", purpose.map(Purpose::name));
        out.put("swarm.cost_usd", node.model_call().and_then(|call| call.cost_usd));
        out.put(
            "swarm.original_start",
            (placement.shift != 0).then(|| time::instant(node.times().0)),
        );
        out.put("swarm.findings", problems::rules(node));
        out.flag("swarm.stand_in", head.is_none());
        out.flag("swarm.incomplete", node.is_open());
        out.flag(TIME_ESTIMATED, head.map_or(turn.time_estimated, |it| it.time_estimated));

        let handoff = match node.is_turn {
            true => self.by_receiver.get(&turn.turn_id),
            false => head.and_then(|head| self.by_call.get(&(turn.turn_id, head.span_id))),
        };
        if let Some(Handoff { call, .. }) = handoff {
            out.put("swarm.handoff.from_bot", &*call.from_bot);
            out.put("swarm.handoff.to_bot", call.to_bot.as_deref());
            out.put("swarm.handoff.outcome", call.outcome.name());
            out.put("swarm.handoff.link", call.link.name());
            out.put("swarm.handoff.evidence", &*call.evidence);
        }
        // Phoenix discards span links.
        if let Some(receiver) = caused_elsewhere.first() {
            out.put("swarm.handoff.to_trace_id", receiver.trace.to_string());
            out.put("swarm.handoff.to_span_id", receiver.id.to_string());
        }
        out
    }

    fn carried_over(&self, node: &Node<'_>) -> Attributes {
        let sent = node.placed.iter().flat_map(|placed| &placed.span.body.attributes);
        self.free_form().with(sent.filter(|(key, _)| is_carried_over(key)))
    }

    fn resource(&self, node: &Node<'_>) -> Resource {
        let mut out = Attributes::default();
        match self.target.dialect {
            Dialect::Phoenix => out.put("openinference.project.name", &*self.target.project),
            Dialect::LangSmith => {}
            Dialect::Otlp => {
                let sent = node.placed.iter().flat_map(|placed| &placed.span.body.resource);
                let is_name = |key: &str| matches!(key, "service.name" | "agent.name");
                out = out.with(sent.filter(|(key, _)| !is_name(key)));
            }
        }
        out.put("service.name", &*node.turn.bot);
        Resource { attributes: out.list, ..Resource::default() }
    }
}

fn status(node: &Node<'_>) -> Option<Status> {
    let error = node.error();
    let (code, message) = match &error {
        Some(error) => (StatusCode::Error, clip(error, MAX_STATUS_BYTES)),
        None if node.is_open() => return None,
        None => (StatusCode::Ok, ""),
    };
    Some(Status { code: code.into(), message: printable(message) })
}

/// LangSmith knows an error by its `exception` event alone, so a span has one only if it failed.
fn events(node: &Node<'_>, instant: impl Fn(Nanos) -> u64) -> Vec<Event> {
    let event = |name: &str, time, attributes| event(name, instant(time), attributes);
    let is_kept = |name: &str| match name {
        "exception" => node.error().is_some(),
        _ => !name.starts_with("gen_ai."),
    };
    let sent = node.placed.iter().flat_map(|placed| &placed.span.body.events);
    let mut events =
        Vec::from_iter(sent.filter(|sent| is_kept(&sent.name) && !sent.is_logged()).map(|sent| {
            event(&sent.name, sent.time, Attributes::default().with(&sent.attributes))
        }));
    if let Some(error) = node.error().filter(|_| events.iter().all(|it| it.name != "exception")) {
        let mut details = Attributes::default();
        details.put("exception.message", error);
        events.push(event("exception", node.times().1, details));
    }
    events
}

fn event(name: &str, time_unix_nano: u64, attributes: Attributes) -> Event {
    Event { name: printable(name), time_unix_nano, attributes: attributes.list, ..Event::default() }
}
