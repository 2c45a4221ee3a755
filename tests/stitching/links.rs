//! Which turn a handoff caused.

use serde_json::json;
use swarm_model::Prices;
use swarm_query::HandoffFilter;
use swarm_simulator::handmade::{agent, handoff, span, tool};
use swarm_stitcher::{Budget, Link};

use super::*;

const ASKED: &str = "Please check the figures in the March report.";

/// The link and the receiving turn of each handoff, in order of call id.
fn links(stitched: &Stitched) -> Vec<(Link, Option<u64>)> {
    let mut handoffs = Vec::from_iter(stitched.trees().into_iter().flat_map(|tree| tree.handoffs));
    handoffs.sort_by_key(|handoff| handoff.call.call_span_id);
    handoffs.iter().map(|handoff| (handoff.call.link, handoff.to_turn_id.map(|id| id.0))).collect()
}

/// A turn of `a` that asks `b`, and gets an answer. The call's id is `id + 1`.
fn asking(id: u64, (message, reply): (&str, &str), (start, end): (f64, f64)) -> Vec<Span> {
    let mut spans = turn(id, "a", ("go", "done"), (start - 1.0, end + 1.0));
    spans.push(
        handoff(id + 1, "b", message, &json!({"reply": reply})).under(&spans[0]).during(start, end),
    );
    spans
}

#[test]
fn text_that_was_altered_on_the_way_still_links() {
    let received = [
        format!("  {ASKED}\n"),
        format!("[from @a] {ASKED}"),
        format!("{ASKED}\n[1 image was attached]"),
        "Please check the figures in…".into(),
        "Please check the *** in the March report.".into(),
    ];
    for text in received {
        let stitched = Stitched::of(
            &[asking(10, (ASKED, "ok"), (0.0, 4.0)), turn(20, "b", (&text, "ok"), (1.0, 3.98))]
                .concat(),
        );
        assert_eq!(links(&stitched), [(Link::Content, Some(20))], "{text}");
    }
    let other = turn(20, "b", ("Please check the figures in the April report.", "ok"), (1.0, 3.98));
    assert_eq!(
        links(&Stitched::of(&[asking(10, (ASKED, "ok"), (0.0, 4.0)), other].concat())),
        [(Link::None, None)]
    );
}

#[test]
fn identical_messages_are_told_apart_by_their_ends_or_replies_or_not_at_all() {
    let twins = |replies: [&str; 2], second_end: f64| {
        let calls = [
            asking(10, (ASKED, replies[0]), (0.0, 4.0)),
            asking(20, (ASKED, replies[1]), (0.1, second_end)),
        ];
        let turns = [
            turn(30, "b", (ASKED, replies[0]), (1.5, 3.98)),
            turn(40, "b", (ASKED, replies[1]), (1.0, second_end - 0.02)),
        ];
        links(&Stitched::of(&[calls, turns].concat().concat()))
    };
    let linked = [(Link::Content, Some(30)), (Link::Content, Some(40))];
    assert_eq!(twins(["ok", "ok"], 5.0), linked);
    assert_eq!(twins(["yes", "no"], 4.001), linked);
    assert_eq!(twins(["ok", "ok"], 4.001), [(Link::Ambiguous, None); 2]);
}

#[test]
fn a_person_who_types_the_same_words_is_not_taken_for_a_teammate() {
    let person = turn(30, "b", (ASKED, "They look right to me."), (0.5, 2.5));
    let call = asking(10, (ASKED, "One figure is wrong."), (0.0, 4.0));
    assert_eq!(links(&Stitched::of(&[call, person].concat())), [(Link::None, None)]);
}

#[test]
fn clocks_that_differ_are_learned_from_the_sure_handoffs() {
    let mut spans = Vec::new();
    // Of the last two, each turn ends by its own clock exactly when the other's call does.
    for (id, message, start) in [
        (10, "first", 0.0),
        (20, "second", 20.0),
        (30, "third", 40.0),
        (40, ASKED, 60.0),
        (50, ASKED, 63.0),
    ] {
        spans.extend(asking(id, (message, "ok"), (start, start + 2.0)));
        spans.extend(turn(id + 5, "b", (message, "ok"), (start + 3.5, start + 4.98)));
    }
    assert_eq!(
        links(&Stitched::of(&spans)),
        [15, 25, 35, 45, 55].map(|turn| (Link::Content, Some(turn)))
    );
}

#[test]
fn the_slow_replies_of_a_busy_host_are_not_taken_for_a_wrong_clock() {
    let sure =
        (1..=6).map(|n| (format!("item {n}."), f64::from(n) * 20.0, 0.06 + f64::from(n) * 0.02));
    let alike = [(ASKED.to_owned(), 200.0, 0.16), (ASKED.to_owned(), 200.2, 0.25)];
    let spans = (1..).zip(sure.chain(alike)).flat_map(|(n, (message, start, lag)): (u64, _)| {
        [
            asking(10 * n, (&message, "ok"), (start, start + 2.0)),
            turn(10 * n + 5, "b", (&message, "ok"), (start + 1.0, start + 2.0 - lag)),
        ]
        .concat()
    });
    let found = links(&Stitched::of(&Vec::from_iter(spans)));
    assert!(
        (1..).zip(&found).all(|(n, (_, turn))| turn.is_none_or(|turn| turn == 10 * n + 5)),
        "{found:?}"
    );
    assert!(found[..6].iter().all(|(link, _)| *link == Link::Content));
}

#[test]
fn with_no_text_timing_links_only_a_lone_candidate_once_the_caller_has_ended() {
    let caller = span(10, "hermes.turn").of("a").during(0.0, 5.0);
    let call = span(11, "message_teammate")
        .with("gen_ai.operation.name", "execute_tool")
        .under(&caller)
        .during(1.0, 4.0);
    let stitched =
        Stitched::of(&[call, span(20, "hermes.turn").of("b").in_trace(2).during(2.0, 3.98)]);
    assert_eq!(links(&stitched), [(Link::None, None)]);
    stitched.add(&[caller]);
    assert_eq!(links(&stitched), [(Link::Timing, Some(20))]);
    stitched.add(&[span(30, "hermes.turn").of("c").in_trace(3).during(2.0, 3.9)]);
    assert_eq!(links(&stitched), [(Link::Ambiguous, None)]);
}

#[test]
fn a_token_links_whatever_the_clocks_say_but_only_for_the_bot_that_was_called() {
    let claiming = |id, bot, message| {
        let token = format!("ho.a.{:016x}.{}.0badcafe", 10, hex::encode("call_11"));
        agent(id, message, "")
            .of(bot)
            .in_trace(id.into())
            .during(3000.0, 3001.0)
            .with("gen_ai.conversation.id", token)
    };
    let stitched = Stitched::of(
        &[asking(10, (ASKED, "ok"), (0.0, 4.0)), turn(20, "b", (ASKED, "ok"), (1.0, 3.98))]
            .concat(),
    );
    stitched.add(&[claiming(40, "mallory", ASKED)]);
    assert_eq!(links(&stitched), [(Link::Content, Some(20))]);
    stitched.add(&[claiming(30, "b", ASKED)]);
    assert_eq!(links(&stitched), [(Link::Token, Some(30))]);
    assert_eq!(stitched.trees().len(), 3);
    stitched.add(&[claiming(50, "b", "A person asks something else in that session.")]);
    assert_eq!(links(&stitched), [(Link::Token, Some(30))]);
    assert_eq!(stitched.trees().len(), 4);
}

#[test]
fn a_bot_cannot_overwrite_or_capture_the_spans_of_another() {
    let session = span(9, "hermes.session");
    let own = span(1, "hermes.turn").under(&session);
    let stitched = Stitched::new(Rules::default());
    stitched
        .append(&handmade::request([&own, &handmade::chat(2).under(&own).tokens(5, 5)]), Some("a"));
    stitched.append(
        &handmade::request([
            &own.clone().failed("forged"),
            &tool(9, "trap", &json!({}), &json!("")),
        ]),
        Some("mallory"),
    );
    let trees = stitched.trees();
    let theirs = trees.iter().find(|tree| tree.summary.root_bot == "a").unwrap();
    assert_eq!(
        (theirs.summary.bots.len(), theirs.spans.len(), theirs.summary.totals.errors),
        (1, 2, 0)
    );
}

#[test]
fn naming_a_tool_that_was_not_found_links_the_spans_already_stored() {
    let mut spans =
        [turn(10, "a", ("go", "done"), (0.0, 2.0)), turn(20, "b", (ASKED, "ok"), (30.0, 40.0))]
            .concat();
    spans.push(
        tool(11, "note", &json!({"to": "@B", "body": ASKED}), &json!("queued")).under(&spans[0]),
    );
    let stitched = Stitched::of(&spans);
    assert_eq!(links(&stitched), []);
    drop((stitched.index, stitched.reader));
    let rules = Rules::new(
        vec!["note:to:body:nowait".parse().unwrap()],
        Prices::default(),
        Budget::default(),
    );
    assert_eq!(links(&Stitched::open(stitched.folder, rules)), [(Link::Content, Some(20))]);
}

#[test]
fn a_token_whose_call_is_missing_does_not_take_another_with_its_id() {
    let token = format!("ho.a.{:016x}.{}.0badcafe", 77, hex::encode("call_11"));
    let receiver =
        agent(30, "other words", "").of("b").in_trace(30).with("gen_ai.conversation.id", token);
    let stitched =
        Stitched::of(&[asking(10, (ASKED, "ok"), (100.0, 104.0)), vec![receiver]].concat());
    assert_eq!(links(&stitched), [(Link::None, None)]);
}

#[test]
fn tokens_find_their_calls_when_every_call_has_one_id() {
    let (mut callers, mut receivers) = (Vec::new(), Vec::new());
    for number in 1..=100_u64 {
        let (id, start) = (10 * number, 20.0 * number as f64);
        let caller = agent(id, "go", "done").of("a").in_trace(id.into()).during(start, start + 9.0);
        let call = handoff(id + 1, "b", ASKED, &json!({"reply": "ok"})).under(&caller);
        callers.extend([
            call.with("gen_ai.tool.call.id", "call_0").during(start, start + 8.0),
            caller,
        ]);
        let token = format!("ho.a.{id:016x}.{}.0badcafe", hex::encode("call_0"));
        let receiver = agent(id + 2, ASKED, "ok").of("b").in_trace((id + 2).into());
        receivers
            .push(receiver.during(start + 1.0, start + 7.0).with("gen_ai.conversation.id", token));
    }
    let stitched = Stitched::of(&receivers);
    assert_eq!(links(&stitched), []);
    stitched.add(&callers);
    let expected = (1..=100).map(|number| (Link::Token, Some(10 * number + 2)));
    assert_eq!(links(&stitched), Vec::from_iter(expected));
}

#[test]
fn a_failed_handoff_is_listed_behind_newer_turns_that_failed_unseen_by_their_callers() {
    let exchange = |id: u64, result, start: f64| {
        let caller = agent(id, "go", "done").of("a").in_trace(id.into()).during(start, start + 5.0);
        [handoff(id + 1, "b", ASKED, &result).under(&caller).during(start, start + 4.0), caller]
    };
    let mut spans = exchange(10, json!({"error": "no such bot"}), 0.0).to_vec();
    for (id, start) in [(20, 1000.0), (30, 2000.0)] {
        let [call, caller] = exchange(id, json!({"status": "dispatched"}), start);
        let receiver = agent(id + 2, ASKED, "").under(&call).of("b").failed("crashed");
        spans.extend([receiver.during(start + 1.0, start + 2.0), call, caller]);
    }
    let filter = HandoffFilter {
        period: 0..LATEST,
        from_bot: None,
        to_bot: None,
        failed: true,
        order: Default::default(),
        limit: 2,
    };
    let listed = Stitched::of(&spans).reader.handoffs(&filter).unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.tree_id.0)), [10]);
}
