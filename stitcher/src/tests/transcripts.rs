//! A turn that is both traced and read from its transcript counts once.

use swarm_model::{Purpose, Source};

use super::*;

/// A turn with a call each second, of these input tokens.
fn traced(id: u64, inputs: &[i64]) -> Vec<Made> {
    let own = span(Kind::Agent, id, "coder").during(0.0, inputs.len() as f64);
    let calls = inputs.iter().zip(0..).map(|(input, second)| {
        let call = chat(id + 1 + second).under(&own).during(second as f64, second as f64 + 0.5);
        call.with(|head| head.usage.input_tokens = Some(*input))
    });
    [own.clone()].into_iter().chain(calls).collect()
}

fn transcribed(id: u64, inputs: &[i64]) -> Vec<Made> {
    each(traced(id, inputs), |head| head.source = Source::Transcript)
}

fn each(spans: Vec<Made>, change: impl Fn(&mut Head)) -> Vec<Made> {
    spans.into_iter().map(|span| span.with(&change)).collect()
}

/// The id and the input tokens of each tree.
fn inputs(turns: &[Vec<Made>]) -> Vec<(u64, i64)> {
    let summaries = trees(&turns.concat()).into_iter().map(|tree| tree.summary);
    summaries.map(|it| (it.tree_id.0, it.totals.usage.input_tokens.unwrap())).collect()
}

#[test]
fn a_title_or_a_failed_attempt_that_only_the_traces_have_makes_no_second_turn() {
    let (mut titled, mut retried) = (traced(10, &[5, 100, 200]), traced(10, &[0, 100, 200]));
    titled[1].0.head.purpose = Purpose::Title;
    retried[1] = retried[1].clone().failed().with(|head| head.usage = Usage::default());
    for traced in [titled, retried] {
        assert_eq!(inputs(&[traced, transcribed(20, &[100, 200])]), [(20, 300)]);
    }
}

#[test]
fn traces_that_came_with_a_token_count_once_too() {
    let verified = traced(10, &[100]).into_iter().map(Made::verified).collect();
    assert_eq!(inputs(&[verified, transcribed(20, &[100])]), [(20, 100)]);
}

#[test]
fn a_transcript_that_stops_short_gives_way_to_the_traces() {
    assert_eq!(inputs(&[traced(10, &[100, 200]), transcribed(20, &[100])]), [(10, 300)]);
}

#[test]
fn a_transcript_that_undercounts_its_output_is_known_by_its_session() {
    let short = each(transcribed(20, &[100]), |head| {
        head.usage.output_tokens = head.usage.output_tokens.and(Some(1));
    });
    let mut turns = [traced(10, &[100]), short];
    assert_eq!(inputs(&turns).len(), 2);
    turns.iter_mut().for_each(|turn| turn[0].0.head.session_id = Some("s".into()));
    assert_eq!(inputs(&turns), [(20, 100)]);
}

#[test]
fn one_transcript_stands_for_only_one_of_two_runs_that_begin_alike() {
    let turns = [traced(10, &[100, 300]), traced(30, &[100, 200]), transcribed(20, &[100, 200])];
    assert_eq!(inputs(&turns), [(10, 400), (20, 300)]);
}

#[test]
fn a_turn_that_no_model_answered_is_known_by_its_session() {
    let of = |session: &str, turn| each(turn, |head| head.session_id = Some(session.into()));
    for (calls, session, roots) in
        [(&[][..], "s", &[20][..]), (&[100], "s", &[10]), (&[], "t", &[10, 20])]
    {
        let spans = [of(session, traced(10, calls)), of("s", transcribed(20, &[]))].concat();
        assert_eq!(Vec::from_iter(trees(&spans).iter().map(|it| it.summary.tree_id.0)), roots);
    }
}

#[test]
fn each_piece_of_a_turn_whose_traces_are_incomplete_counts_once() {
    let pieces = [traced(10, &[200]), traced(30, &[300, 400])];
    assert_eq!(inputs(&[pieces.concat(), transcribed(20, &[100, 200, 300, 400])]), [(20, 1000)]);
}

#[test]
fn a_subagents_transcript_takes_the_place_of_its_traces_below_a_traced_caller() {
    let mut spans = traced(10, &[100, 200]);
    let call = tool(15, "Agent", serde_json::json!({ "prompt": "Look." }), "").under(&spans[0]);
    let own = span(Kind::Agent, 30, "reviewer").under(&call).named("reviewer");
    let its_call = chat(31).under(&own).with(|head| head.usage.input_tokens = Some(7));
    spans.extend([call, own, its_call].into_iter().chain(transcribed(20, &[7])));
    let trees = trees(&spans);
    assert_eq!(Vec::from_iter(trees.iter().map(|it| it.summary.totals.llm_calls)), [3]);
    let receivers = trees[0].handoffs.iter().map(|it| it.to_turn_id);
    assert_eq!(Vec::from_iter(receivers), [Some(SpanId(20))]);
}
