//! The right answers to the side-by-side benchmark's queries.

use std::collections::{BTreeMap, BTreeSet};

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde::Serialize;
use swarm_simulator::{Export, NEEDLE, Truth, Turn};

const SAMPLE_TREES: usize = 16;

#[derive(Default, Serialize)]
pub struct Answers {
    spans: usize,
    /// Input and output together.
    tokens_by_bot: BTreeMap<String, usize>,
    p95_ms_by_tool: BTreeMap<String, f64>,
    /// Trees that cross bots, from all over the run.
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

#[derive(Default)]
pub struct Tally {
    answers: Answers,
    durations_ns_by_tool: BTreeMap<String, Vec<u64>>,
}

impl Tally {
    pub fn add_export(&mut self, export: &Export) {
        for span in export.spans() {
            self.answers.spans += 1;
            if let Some(tool) = tool_name(span) {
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
                self.answers.trees.extend(sample_tree(&turn.tree_id, &truth.turns));
            }
        }
    }

    pub fn into_answers(self) -> Answers {
        let stride = self.answers.trees.len().div_ceil(SAMPLE_TREES).max(1);
        let by_tool = self.durations_ns_by_tool.into_iter();
        Answers {
            needle: NEEDLE,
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
    (inside.len() > 1 && !shares_a_trace).then(|| Tree {
        tree_id: tree_id.to_owned(),
        trace_ids,
        turn_ids: inside.iter().map(|turn| turn.turn_id.clone()).collect(),
        spans: inside.iter().map(|turn| turn.spans).sum(),
    })
}

fn tool_name(span: &Span) -> Option<&str> {
    let attribute = span.attributes.iter().find(|it| it.key.ends_with("tool.name"))?;
    match attribute.value.as_ref()?.value.as_ref()? {
        Value::StringValue(name) => Some(name),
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
