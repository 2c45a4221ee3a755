//! A turn that no handoff caused, with everything below it across bots.

mod assembly;
mod conclusion;
mod handoffs;
mod layout;
mod lines;
pub mod timing;

use std::cell::RefCell;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use swarm_model::log::LogRecord;
use swarm_model::messages::Payload;
use swarm_model::{Body, Head, Kind, Prices, Span, SpanId, Verdict};

pub(crate) use self::assembly::Assembly;
pub use self::conclusion::{Passage, Summary, TreeFacts, conclude};
pub(crate) use self::handoffs::Paired;
pub use self::lines::Line;
use crate::exchange::{Exchange, Exchanges};
use crate::findings::Finding;
use crate::{CallFacts, Denial, Form, Handoff, Part, Turn, TurnFacts, TurnId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    #[serde(flatten)]
    pub summary: Summary,
    /// The root first, then the others in order of start.
    #[serde(rename = "turn_list")]
    pub turns: Vec<Turn>,
    #[serde(rename = "handoff_list")]
    pub handoffs: Vec<Handoff>,
    /// Every span, depth first.
    #[serde(rename = "span_list")]
    pub spans: Vec<Placed>,
    /// The tree as a person should see it, depth first, with its plumbing folded away.
    pub lines: Vec<Line>,
    /// These three depend on more than the tree, so its reader adds them.
    pub denials: Vec<Denial>,
    pub findings: Vec<Finding>,
    /// The log records that name its spans, where its bodies were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<LogRecord>,
}

/// What a tree is made from: one turn, its calls, and its spans if they were read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TurnParts {
    pub facts: TurnFacts,
    pub calls: Vec<CallFacts>,
    /// In order of start.
    #[serde(skip)]
    pub spans: Vec<TurnSpan>,
}

#[derive(Clone, Debug)]
pub struct TurnSpan {
    pub head: Head,
    pub part: Part,
    pub records: Vec<u64>,
}

/// A span in its stitched place. Its body is empty unless it came from [`Tree::body_reader`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placed {
    #[serde(flatten)]
    pub span: Span,
    pub turn_id: TurnId,
    /// Its turn's position in [`Tree::turns`].
    pub turn: usize,
    /// The position of the span above it. Only the top spans of a root turn have none.
    pub parent: Option<usize>,
    pub depth: usize,
    /// Whether spans between this one and its place are missing.
    pub follows_gap: bool,
    /// Whether it is the span that stands for its turn.
    pub is_turn: bool,
    /// Whether it is a physical model call, whose tokens count.
    pub is_model_call: bool,
    /// Whether it is a second span for a model call or a tool call.
    pub is_repeat: bool,
    /// A model call's model, which only the agent above it may have named.
    pub model_called: Option<String>,
    pub cost_usd: Option<f64>,
    pub verdict: Option<Verdict>,
    /// The words that the verdict rests on. Until the body is read, only their start.
    pub error: Option<String>,
    /// A tool's, from the neighbouring model calls where its own span lacks them.
    pub arguments: Option<String>,
    pub result: Option<String>,
    /// The numbers of the records that it was merged from.
    #[serde(skip)]
    pub records: Vec<u64>,
}

impl Placed {
    pub fn input(&self) -> Option<Payload> {
        self.arguments.clone().map(Payload::Text).or_else(|| self.span.input())
    }

    pub fn output(&self) -> Option<Payload> {
        self.result.clone().map(Payload::Text).or_else(|| self.span.output())
    }

    /// Drops what is bulky, and keeps what was concluded from it.
    pub fn drop_body(&mut self) {
        (self.span.body, self.arguments, self.result) = (Body::default(), None, None);
    }
}

impl Tree {
    /// `parts` are the root, then the other turns in order of start.
    pub fn new(mut parts: Vec<TurnParts>, prices: &Prices) -> Self {
        let spans = Vec::from_iter(parts.iter_mut().map(|it| std::mem::take(&mut it.spans)));
        let assembly = Assembly::new(&parts);
        let (mut summary, bill) = conclusion::summary(&assembly);
        summary.totals = summary.totals.priced(&bill, prices);
        let spans = layout::place(&assembly, spans, prices);
        let turns = assembly.turns.into_iter().map(|it| {
            let totals = it.turn.totals.priced(&it.facts.bill, prices);
            Turn { totals, ..it.turn }
        });
        let turns = Vec::from_iter(turns);
        let handoffs = assembly.handoffs.into_iter().map(|it| it.handoff).collect();
        let lines = lines::of(&turns, &spans, false);
        let (denials, findings, logs) = Default::default();
        Self { summary, turns, handoffs, spans, lines, denials, findings, logs }
    }

    /// A tree of which only its own row is known: its summary, and what [`Passage`]s say of handoffs.
    pub fn of_facts(facts: TreeFacts, prices: &Prices) -> Self {
        let totals = facts.summary.totals.priced(&facts.bill, prices);
        let summary = Summary { totals, ..facts.summary };
        let handoffs =
            facts.passages.into_iter().map(|it| it.into_handoff(summary.start_time)).collect();
        let (turns, spans, lines, denials, findings, logs) = Default::default();
        Self { summary, turns, handoffs, spans, lines, denials, findings, logs }
    }

    /// Whether it has no agent, model call or tool, and so is no request.
    pub fn is_plumbing(&self) -> bool {
        self.turns.iter().all(|turn| turn.form == Form::Plumbing)
    }

    /// Gives lines to the spans that are only plumbing too.
    pub fn unfold(&mut self) {
        self.lines = lines::of(&self.turns, &self.spans, true);
    }

    /// The span of a line that is not a turn's.
    pub fn span_of(&self, line: &Line) -> Option<&Placed> {
        line.span.filter(|_| !line.is_turn).map(|span| &self.spans[span])
    }

    /// The handoffs by the turn and the span that made them.
    pub fn handoffs_by_call(&self) -> HashMap<(TurnId, SpanId), &Handoff> {
        let key = |handoff: &Handoff| (handoff.call.from_turn_id, handoff.call.call_span_id);
        self.handoffs.iter().map(|handoff| (key(handoff), handoff)).collect()
    }

    /// Makes a function that gives a copy of one of its spans, with the body. Bodies are read one at
    /// a time, since a tree's prompts together may not fit in memory.
    ///
    /// `read` gives the span that some records make.
    pub fn body_reader<'t>(
        &'t self,
        read: impl Fn(&[u64]) -> Span + Copy + 't,
    ) -> impl Fn(&Placed) -> Placed + 't {
        let mut calls_by_turn = vec![Vec::new(); self.turns.len()];
        for (position, placed) in self.spans.iter().enumerate() {
            if placed.span.head.kind == Kind::Llm {
                calls_by_turn[placed.turn].push((position, &placed.span.head));
            }
        }
        let exchanges_by_turn = RefCell::new(HashMap::default());
        move |placed| {
            let (mut placed, mut exchanges_by_turn) =
                (placed.clone(), exchanges_by_turn.borrow_mut());
            placed.span.body = read(&placed.records).body;
            if placed.span.head.kind == Kind::Tool {
                // A tool's turn is nearly always that of the last tool, or the one around it.
                if exchanges_by_turn.len() > 8 {
                    exchanges_by_turn.clear();
                }
                let exchanges = exchanges_by_turn.entry(placed.turn).or_insert_with(|| {
                    let calls = calls_by_turn[placed.turn].iter().copied();
                    Exchanges::new(calls, move |at| read(&self.spans[at].records))
                });
                let Exchange { arguments, result } = exchanges.of(&placed.span);
                (placed.arguments, placed.result) = (arguments, result);
            }
            if placed.error.is_some() {
                let whole = Verdict::of(&placed.span, placed.result.as_deref());
                placed.error = whole.map(|(_, words)| words).or(placed.error);
            }
            placed
        }
    }
}
