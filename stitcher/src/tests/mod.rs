//! The stitcher by itself: hand-made spans in, trees out.

mod counting;
mod discovery;
mod identity;
mod outcomes;
mod plumbing;
mod transcripts;

use itertools::Itertools;
use serde_json::Value;
use swarm_model::time::{Nanos, SECOND};
use swarm_model::{Head, Kind, Link as SpanLink, Span, SpanId, Status, TraceId, Usage};

use crate::{Rules, Tree, stitch};

const EPOCH: Nanos = 1_800_000_100 * SECOND;

/// A span that is being made. Until told otherwise, it is alone in its trace and takes a second.
#[derive(Clone)]
struct Made(Span);

fn span(kind: Kind, id: u64, name: &str) -> Made {
    let head = Head {
        trace_id: TraceId(id.into()),
        span_id: SpanId(id),
        name: name.into(),
        kind,
        has_content: true,
        ..Head::default()
    };
    Made(Span { head, ..Span::default() }).of("app").during(0.0, 1.0)
}

/// A model call of 100 tokens.
fn chat(id: u64) -> Made {
    let usage = Usage { input_tokens: Some(90), output_tokens: Some(10), ..Usage::default() };
    span(Kind::Llm, id, "chat").with(|head| head.usage = usage)
}

fn tool(id: u64, name: &str, arguments: Value, result: &str) -> Made {
    let call = span(Kind::Tool, id, name).with(|head| head.tool_name = Some(name.into()));
    call.saying(&arguments.to_string(), result)
}

/// A bot's own span in its own service and trace, and one model call, whose id is 1,000 more.
fn turn(id: u64, bot: &str, (message, reply): (&str, &str), (start, end): (f64, f64)) -> Vec<Made> {
    let own = span(Kind::Agent, id, bot).of(bot).saying(message, reply).during(start, end);
    vec![own.clone(), chat(id + 1000).under(&own).during(start, start + 0.1)]
}

impl Made {
    fn with(mut self, change: impl FnOnce(&mut Head)) -> Self {
        change(&mut self.0.head);
        self
    }

    /// Sent by a service, which is also its bot.
    fn of(self, service: &str) -> Self {
        self.with(|head| (head.service, head.bot) = (service.into(), service.into()))
    }

    /// An agent with a name of its own.
    fn named(self, bot: &str) -> Self {
        self.with(|head| head.bot = bot.into())
    }

    /// Sent with its bot's ingest token.
    fn verified(self) -> Self {
        self.with(|head| head.sender = Some(head.bot.clone()))
    }

    fn under(self, Self(parent): &Self) -> Self {
        let Head { trace_id, span_id, ref service, ref sender, .. } = parent.head;
        self.of(service).with(|head| {
            (head.trace_id, head.parent_span_id) = (trace_id, Some(span_id));
            head.sender = sender.clone();
        })
    }

    /// In seconds.
    fn during(self, start: f64, end: f64) -> Self {
        let instant = |seconds: f64| Some(EPOCH + (seconds * SECOND as f64) as Nanos);
        self.with(|head| (head.start_time, head.end_time) = (instant(start), instant(end)))
    }

    fn failed(self) -> Self {
        self.with(|head| head.status = Status::Error)
    }

    fn saying(mut self, input: &str, output: &str) -> Self {
        for (key, text) in [("input.value", input), ("output.value", output)] {
            self.0.body.attributes.extend((!text.is_empty()).then(|| (key.into(), text.into())));
        }
        self
    }

    fn linked_to(mut self, Self(other): &Self) -> Self {
        let Head { trace_id, span_id, .. } = other.head;
        self.0.body.links.push(SpanLink { trace_id, span_id, ..SpanLink::default() });
        self
    }
}

/// Plumbing is left out. The records are numbered in the order given.
fn trees_by(rules: &Rules, spans: &[Made]) -> Vec<Tree> {
    let records = Vec::from_iter((0..).zip(spans.iter().map(|made| made.0.clone())));
    let trees = stitch(&records, rules).into_iter().map(|parts| Tree::new(parts, &rules.prices));
    trees.filter(|tree| !tree.is_plumbing()).collect()
}

fn trees(spans: &[Made]) -> Vec<Tree> {
    trees_by(&Rules::default(), spans)
}

/// The bots of each tree's turns.
fn teams(trees: &[Tree]) -> Vec<String> {
    trees.iter().map(|tree| tree.turns.iter().map(|turn| &turn.bot).join(" ")).collect()
}

/// Each handoff as its tool, its receiver and its link.
fn handoffs(trees: &[Tree]) -> Vec<String> {
    let calls = trees.iter().flat_map(|tree| &tree.handoffs).map(|handoff| &handoff.call);
    let shown = |field: &Option<String>| field.clone().unwrap_or_else(|| "?".into());
    calls
        .map(|call| format!("{} → {} {}", shown(&call.tool_name), shown(&call.to_bot), call.link))
        .collect()
}
