//! The shape of trees, and what counts in them.

use insta::assert_snapshot;
use serde_json::json;
use swarm_model::time::MILLISECOND;
use swarm_simulator::handmade::{agent, chat, handoff, span, tool};

use super::*;

#[test]
fn a_missing_parent_is_a_marked_gap_which_heals() {
    let a = agent(1, "go", "done").during(0.0, 9.0);
    let step = |id, name| tool(id, name, &json!({}), &json!("ok"));
    let b = step(2, "b").under(&a).during(1.0, 8.0);
    let stitched = Stitched::of(&[step(3, "c").under(&b).during(2.0, 3.0)]);
    let early_id = stitched.trees()[0].summary.tree_id;
    stitched.add(&[a]);
    assert_snapshot!(stitched.outline(), @r#"
    "go"  9.0 s · 1 bot
    solo  9.0 s
    └─ (parent missing)  c  1.0 s
    "#);
    assert_eq!(stitched.reader.tree_id(&early_id.to_string()).unwrap().0, 1);
    stitched.add(&[b]);
    assert_snapshot!(stitched.outline(), @r#"
    "go"  9.0 s · 1 bot
    solo  9.0 s
    └─ b  7.0 s
       └─ c  1.0 s
    "#);
}

#[test]
fn turns_that_share_a_trace_go_to_the_trees_that_caused_them() {
    let session = span(99, "never sent").of("reviewer").in_trace(99);
    let stitched = Stitched::new(Rules::default());
    for (id, hour) in [(10, 0.0), (20, 3.0), (30, 7.0)] {
        let (start, message) = (hour * 3600.0, format!("look at {id}"));
        let caller = turn(id, "researcher", ("go", "done"), (start, start + 5.0));
        stitched.add(&[handoff(id + 1, "reviewer", &message, &json!({"reply": "fine"}))
            .under(&caller[0])
            .during(start + 1.0, start + 4.0)]);
        stitched
            .add(&[span(id + 2, "hermes.turn").under(&session).during(start + 2.0, start + 3.98)]);
        stitched.add(&[chat(id + 3)
            .under(&span(id + 2, "").under(&session))
            .saying(&message, "fine")
            .during(start + 2.0, start + 3.9)]);
        stitched.add(&caller);
        stitched.trees();
    }
    let turns = stitched
        .trees()
        .into_iter()
        .map(|tree| Vec::from_iter(tree.turns.iter().map(|turn| turn.turn_id.0)));
    assert_eq!(Vec::from_iter(turns), [[10, 12], [20, 22], [30, 32]]);
}

#[test]
fn a_span_that_is_a_week_late_moves_its_tree_and_the_old_id_still_finds_it() {
    let stitched = Stitched::of(&turn(2, "reviewer", ("look at it", "fine"), (2.0, 3.98)));
    stitched.add(&turn(3, "critic", ("a week on", "yes"), (604_800.0, 604_801.0)));
    stitched.index.flush().unwrap();
    let caller = turn(1, "researcher", ("go", "done"), (0.0, 5.0));
    stitched.add(&[handoff(9, "reviewer", "look at it", &json!({"reply": "fine"}))
        .under(&caller[0])
        .during(1.0, 4.0)]);
    stitched.add(&caller);
    assert_eq!(stitched.reader.tree_id("0000000000000002").unwrap().0, 1);
}

#[test]
fn time_is_split_between_a_span_and_its_children() {
    let parent = agent(1, "go", "done").during(0.0, 10.0);
    let children = (2..7).map(|id| chat(id).under(&parent).during(2.0, 8.0));
    let tree = Stitched::of(&Vec::from_iter(children.chain([
        parent.clone(),
        tool(9, "ls", &json!({}), &json!("")).under(&parent).during(8.5, 9.0),
    ])))
    .trees()
    .remove(0);
    let path = tree.critical_path();
    assert_eq!(
        [path.model, path.tool, path.waiting],
        [6000, 500, 3500].map(|millis| millis * MILLISECOND)
    );
}

#[test]
fn a_tools_result_can_say_what_its_status_does_not() {
    let root = agent(1, "go", "done");
    let results = [
        json!({"error": "BLOCKED: not allowed"}),
        json!({"error": "Command timed out after 60s"}),
        json!({"output": "0 errors, no timeout", "error": null}),
    ];
    let tools = (2..)
        .zip(&results)
        .map(|(id, result)| tool(id, "terminal", &json!({"n": id}), result).under(&root));
    assert_snapshot!(Stitched::of(&Vec::from_iter(tools.chain([root.clone()]))).outline(), @r#"
    "go"  1.0 s · 1 bot · 2 errors
    solo  1.0 s
    ├─ terminal  1.0 s  blocked: BLOCKED: not allowed
    ├─ terminal  1.0 s  timed out: Command timed out after 60s
    └─ terminal  1.0 s
    "#);
}

#[test]
fn a_deep_tree_with_an_image_loads_without_its_bodies() {
    let mut spans = vec![agent(1, "go", "done")];
    for id in 2..=130 {
        spans.push(span(id, "step").under(spans.last().unwrap()));
    }
    spans[60] = spans[60].clone().with("input.value", "QUJD".repeat(750_000));
    let stitched = Stitched::of(&spans);
    let tree = stitched.reader.tree("0000000000000001", false, EPOCH).unwrap();
    assert_eq!(tree.spans.last().unwrap().depth, 129);
    assert!(serde_json::to_vec(&tree).unwrap().len() < 200_000);
    assert!(stitched.outline().lines().all(|line| line.chars().count() < 120));
}

#[test]
fn ten_thousand_nested_turns_make_one_tree() {
    let mut spans = vec![span(1, "agent").with("gen_ai.operation.name", "invoke_agent")];
    for id in 2..=10_000 {
        let next = span(id, "agent")
            .with("gen_ai.operation.name", "invoke_agent")
            .under(spans.last().unwrap());
        spans.push(next.of(["even", "odd"][id as usize % 2]));
    }
    let stitched = Stitched::of(&spans);
    let tree = stitched.reader.tree("0000000000002710", false, EPOCH).unwrap();
    assert_eq!(
        (tree.summary.turns, tree.summary.handoffs, tree.spans[9_999].depth),
        (10_000, 9_999, 9_999)
    );
    assert_eq!(tree.critical_path().lines.len(), 10_000);
    assert!(Outline::new(&tree, true).to_string().len() < 4 << 20);
}

#[test]
fn cycles_of_parents_and_of_links_lose_no_span() {
    let looped = [
        span(1, "a").under(&span(2, "")),
        span(2, "b").under(&span(1, "")),
        span(3, "itself").under(&span(3, "").in_trace(2)),
    ];
    let linked = [(4, 5), (5, 4)].map(|(id, other): (u64, u64)| {
        let (mut own, other) = (
            agent(id, "x", "y").of(&format!("bot{id}")).in_trace(id.into()),
            span(other, "").in_trace(other.into()).otlp,
        );
        own.otlp.links.push(opentelemetry_proto::tonic::trace::v1::span::Link {
            trace_id: other.trace_id,
            span_id: other.span_id,
            ..Default::default()
        });
        own
    });
    let trees = Stitched::of(&[&looped[..], &linked].concat()).trees_and_plumbing();
    assert_eq!(Vec::from_iter(trees.iter().map(|tree| tree.spans.len())), [2, 1, 2]);
}

#[test]
fn one_span_id_in_two_traces_is_two_turns_whichever_comes_first() {
    let spans = [1, 2].map(|trace| agent(1, &format!("ask {trace}"), "yes").in_trace(trace));
    let [forwards, backwards] = [[0, 1], [1, 0]].map(|order| {
        let stitched = Stitched::of(&spans[order[0]..=order[0]]);
        stitched.trees();
        stitched.add(&spans[order[1]..=order[1]]);
        stitched.trees()
    });
    assert_eq!(forwards.len(), 2);
    assert_ne!(forwards[0].summary.tree_id, forwards[1].summary.tree_id);
    assert_eq!(json!(forwards), json!(backwards));
}

#[test]
fn a_denial_that_names_its_turn_stays_out_of_another_that_is_running() {
    let named = agent(1, "spend", "no").during(0.0, 5.0);
    let other = agent(2, "wait", "done").in_trace(2).during(1.0, 5.0);
    let command = tool(3, "terminal", &json!({}), &json!("")).under(&other).during(1.0, 4.0);
    let denial = span(7, "swarm.denial").in_trace(7).during(2.0, 2.0);
    let denial = denial.with("swarm.denial.turn", format!("{:016x}", 1));
    let outline = Stitched::of(&[named, other, command, denial]).outline();
    let denied = outline.split("\n\n").map(|tree| tree.contains("denied"));
    assert_eq!(Vec::from_iter(denied), [true, false], "{outline}");
}

#[test]
fn a_denial_shows_beside_the_tool_that_was_running() {
    let root = agent(1, "go", "done").during(0.0, 5.0);
    let denial = span(7, "swarm.denial")
        .in_trace(7)
        .during(2.0, 2.0)
        .with("swarm.denial.host", "example.org")
        .with("swarm.denial.reason", "no rule");
    assert_snapshot!(Stitched::of(&[tool(2, "terminal", &json!({}), &json!("")).under(&root).during(1.0, 3.0), root, denial]).outline(), @r#"
    "go"  5.0 s · 1 bot
    solo  5.0 s
    └─ terminal  2.0 s
          denied example.org (placed here by time)
    ! policy_denial: refused example.org: no rule
    "#);
}

#[test]
fn turns_that_wait_for_one_parent_do_not_change_its_id() {
    let root = agent(1, "go", "done");
    let stitched = Stitched::of(&[chat(2).under(&root).of("b"), chat(3).under(&root).of("c")]);
    assert_eq!(stitched.trees().len(), 2);
    stitched.add(&[root]);
    assert_eq!(Vec::from_iter(stitched.trees().iter().map(|tree| tree.summary.tree_id.0)), [1]);
}

#[test]
fn a_spare_id_that_is_taken_too_is_passed_over() {
    let twins = [1, 2].map(|trace| agent(1, "ask", "yes").in_trace(trace));
    let spare = Stitched::of(&twins).trees()[0].summary.tree_id;
    assert_eq!(
        Stitched::of(&[&twins[..], &[agent(spare.0, "ask", "yes").in_trace(3)]].concat())
            .trees()
            .len(),
        3
    );
}

#[test]
fn copies_whose_times_differ_by_hours_are_one_span() {
    let stitched = Stitched::new(Rules::default());
    for hour in [0.0, 3600.0, 7200.0] {
        stitched.add(&[span(1, "hermes.turn").during(hour, hour + 1.0)]);
        assert_eq!(stitched.trees().len(), 1);
    }
}

#[test]
fn the_tokens_of_one_bot_do_not_hide_those_of_another() {
    let root = agent(1, "go", "done").of("a").tokens(5000, 0);
    let trees = Stitched::of(&[chat(2).under(&root).of("b").tokens(7, 0), root]).trees();
    assert_eq!(trees[0].summary.totals.usage.input_tokens, Some(5007));
}

#[test]
fn an_attribute_that_serde_reserves_does_not_stop_reading() {
    let odd = agent(1, "go", "done").with("v", json!({"$serde_json::private::RawValue": "{"}));
    assert_eq!(Stitched::of(&[odd]).trees()[0].summary.message.as_ref().unwrap().text, "go");
}

#[test]
fn a_model_call_whose_wrapper_is_lost_stays_in_its_turn() {
    let own = span(1, "hermes.turn").under(&span(9, "never sent"));
    let call = chat(3)
        .under(&span(2, "lost"))
        .with("openinference.metadata.api_request_id", "s:t:1:api:1");
    assert_eq!(
        Vec::from_iter(Stitched::of(&[own, call]).trees().iter().map(|tree| tree.spans.len())),
        [2]
    );
}
