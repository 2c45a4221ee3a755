//! The right answers to the side-by-side benchmark's queries.

use std::collections::{BTreeMap, BTreeSet};

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde::Serialize;
use swarm_simulator::{Export, NEEDLE, Truth, Turn, Workload};

const SAMPLE_TREES: usize = 16;

#[derive(Default, Serialize)]
pub struct Answers {
    /// A span counts once, though it may be sent open too.
    spans: usize,
    /// Input and output together.
    tokens_by_bot: BTreeMap<String, usize>,
    p95_ms_by_tool: BTreeMap<String, f64>,
    filter: (&'static str, &'static str),
    spans_in_filter: usize,
    /// Trees from all over the run. They cross bots, if the workload gives a sure way to link them.
    trees: Vec<Tree>,
    needle: &'static str,
    needle_tree_ids: BTreeSet<String>,
    needle_trace_ids: BTreeSet<String>,
}

#[derive(Serialize)]
struct Tree {
    tree_id: String,
    /// These traces hold this tree and nothing else, so a peer can fetch the same spans.
    trace_ids: BTreeSet<String>,
    turn_ids: Vec<String>,
    spans: usize,
}

pub struct Tally {
    workload: Workload,
    answers: Answers,
    durations_ns_by_tool: BTreeMap<String, Vec<u64>>,
}

impl Tally {
    pub fn new(workload: Workload) -> Self {
        let answers = Answers { needle: NEEDLE, filter: workload.filter(), ..Answers::default() };
        Self { workload, answers, durations_ns_by_tool: BTreeMap::new() }
    }

    pub fn add_export(&mut self, export: &Export) {
        let (filter_key, wanted) = self.answers.filter;
        for span in export.spans().filter(|span| span.end_time_unix_nano != 0) {
            self.answers.spans += 1;
            if attribute(span, |key| key == filter_key) == Some(wanted) {
                self.answers.spans_in_filter += 1;
            }
            if let Some(tool) = attribute(span, |key| key.ends_with("tool.name")) {
                let durations = self.durations_ns_by_tool.entry(tool.to_owned()).or_default();
                durations.push(span.end_time_unix_nano - span.start_time_unix_nano);
            }
        }
    }

    pub fn add_truth(&mut self, truth: &Truth) {
        for turn in &truth.turns {
            let tokens = self.answers.tokens_by_bot.entry(turn.bot.clone()).or_default();
            *tokens += turn.input_tokens + turn.output_tokens;
            if turn.has_needle {
                self.answers.needle_tree_ids.insert(turn.tree_id.clone());
                self.answers.needle_trace_ids.insert(turn.trace_id.clone());
            }
            if turn.turn_id == turn.tree_id {
                let crosses_bots = self.workload != Workload::Bare;
                let tree = sample_tree(&turn.tree_id, &truth.turns);
                self.answers
                    .trees
                    .extend(tree.filter(|it| (it.turn_ids.len() > 1) == crosses_bots));
            }
        }
    }

    pub fn into_answers(self) -> Answers {
        let stride = self.answers.trees.len().div_ceil(SAMPLE_TREES).max(1);
        let by_tool = self.durations_ns_by_tool.into_iter();
        Answers {
            trees: self.answers.trees.into_iter().step_by(stride).collect(),
            p95_ms_by_tool: by_tool.map(|(tool, durations)| (tool, p95_ms(durations))).collect(),
            ..self.answers
        }
    }
}

fn sample_tree(tree_id: &str, turns: &[Turn]) -> Option<Tree> {
    let (inside, outside): (Vec<_>, Vec<_>) = turns.iter().partition(|it| it.tree_id == tree_id);
    let trace_ids: BTreeSet<_> = inside.iter().map(|turn| turn.trace_id.clone()).collect();
    let shares_a_trace = outside.iter().any(|turn| trace_ids.contains(&turn.trace_id));
    (!shares_a_trace).then(|| Tree {
        tree_id: tree_id.to_owned(),
        trace_ids,
        turn_ids: inside.iter().map(|turn| turn.turn_id.clone()).collect(),
        spans: inside.iter().map(|turn| turn.spans).sum(),
    })
}

fn attribute(span: &Span, is_key: impl Fn(&str) -> bool) -> Option<&str> {
    let attribute = span.attributes.iter().find(|it| is_key(&it.key))?;
    match attribute.value.as_ref()?.value.as_ref()? {
        Value::StringValue(text) => Some(text),
        _ => None,
    }
}

/// Interpolated, as SQL's `percentile_cont` is.
fn p95_ms(mut durations_ns: Vec<u64>) -> f64 {
    durations_ns.sort_unstable();
    let rank = 0.95 * (durations_ns.len() - 1) as f64;
    let (below, above) = (durations_ns[rank as usize], durations_ns[rank.ceil() as usize]);
    (below as f64 + (above - below) as f64 * rank.fract()) / 1e6
}
