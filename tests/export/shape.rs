//! One tree is one trace, whenever its spans arrive.

use itertools::Itertools;
use serde_json::json;
use swarm_model::time::{HOUR, SECOND, now};
use swarm_simulator::handmade::{EPOCH_SECONDS, Span, agent, chat, request, span, tool};

use super::stand_in::{KEY, StandIn, attribute};
use super::{TEAM, import, ledger, status, team};
use crate::support::{Store, corpus, entries, wait_until};

const NOW: &[&str] = &["export", "langsmith", "--now"];

#[test]
fn a_handoff_is_one_trace_in_langsmiths_dialect() {
    let target = StandIn::start();
    let store = target.store();
    import(&store, &team(60.0));

    assert!(store.run(&["export", "langsmith"]).starts_with("sent 1 tree (5 spans)"));
    assert!(store.run(&["export", "langsmith"]).starts_with("sent 0 trees"));

    assert_eq!(target.outline(), TEAM);
    assert_eq!(target.sum("gen_ai.usage.input_tokens"), 150);
    assert_eq!(target.held.lock().headers["langsmith-project"], "hermes-swarm");
    let expected = [
        ("bob", "langsmith.span.kind", "chain"),
        ("bob", "input.value", "Please sign."),
        ("bob", "langsmith.metadata.thread_id", "team_1"),
        ("bob", "langsmith.metadata.swarm.span_id", "0000000000000004"),
        ("bob", "langsmith.metadata.swarm.handoff.link", "content"),
        ("message_teammate", "langsmith.span.kind", "tool"),
        ("message_teammate", "output.value", r#"{"reply":"Signed."}"#),
        ("chat small", "langsmith.span.kind", "llm"),
    ];
    for (name, key, value) in expected {
        assert_eq!(attribute(&target.span(name), key).as_deref(), Some(value), "{name} {key}");
    }
    assert!(
        attribute(&target.span("chat small"), "gen_ai.output.messages")
            .unwrap()
            .contains("Asking.")
    );
    target.assert_no_breach();
}

#[test]
fn a_receiver_waits_for_the_call_that_is_still_running() {
    let target = StandIn::start();
    let store = target.store().with("SWARM_EXPORT_QUIET", "0s");
    let [ann, ann_chat, call, bob, bob_chat] = team(3600.0);
    let mut bystander = team(7200.0)[3].clone().of("cat").in_trace(3);
    bystander.otlp.span_id.fill(9);
    let collector = store.collect();

    collector.send(&request([&ann_chat, &bob, &bob_chat]));
    collector.send(&request([&bystander]));
    wait_until("a later, unrelated tree is sent", || status(&store)["spans_sent"] == 1);
    assert!(store.run(&["export", "langsmith"]).starts_with("sent 0 trees"));
    assert_eq!(status(&store)["backlog"], 2);

    collector.send(&request([&call, &ann]));
    wait_until("the backlog is gone", || status(&store)["backlog"] == 0);
    assert_eq!(target.outline(), format!("cat\n{TEAM}"));
    target.assert_no_breach();
}

#[test]
fn an_incomplete_tree_is_sent_once_its_hold_is_over() {
    let target = StandIn::start();
    let store = target.store();
    import(&store, &team(600.0)[1..3]);
    assert!(store.run(&["export", "langsmith"]).starts_with("sent 0 trees"));
    store.run(&["export", "langsmith", "--export-hold", "5m"]);
    assert_eq!(target.outline(), "ann\n  chat small\n  message_teammate\n");
}

#[test]
fn later_spans_join_the_trace_that_was_sent() {
    let target = StandIn::start();
    let store = target.store();
    let [ann, ann_chat, call, bob, bob_chat] = team(60.0);
    for spans in [vec![ann_chat], vec![call], vec![ann], vec![bob, bob_chat]] {
        import(&store, &spans);
        store.run(NOW);
    }
    assert_eq!(target.outline(), format!("{TEAM}  ann\n"));
    assert_eq!(target.sum("gen_ai.usage.input_tokens"), 150);
    target.assert_no_breach();
}

#[test]
fn a_stand_in_that_never_arrived_is_still_sent_as_the_parent() {
    let target = StandIn::start();
    let (store, spans) = (target.store(), team(60.0));
    import(&store, &spans[1..2]);
    target.held.lock().is_down = true;
    store.fail(&[NOW, &["--retry-for", "0s"]].concat());
    target.held.lock().is_down = false;
    import(&store, &spans[..1]);
    store.run(NOW);
    assert_eq!(target.outline(), "ann\n  ann\n  chat small\n");
}

#[test]
fn a_late_caller_refers_to_the_turn_that_went_as_a_root() {
    let target = StandIn::start();
    let (store, spans) = (target.store(), team(60.0));
    for spans in [&spans[3..], &spans[..3]] {
        import(&store, spans);
        store.run(NOW);
    }
    assert_eq!(target.outline(), "bob\n  chat small\nann\n  chat small\n  message_teammate\n");
    let (call, bob) = (target.span("message_teammate"), target.span("bob"));
    assert_eq!(call.links[0].span_id, bob.span_id);
    let reference = attribute(&call, "langsmith.metadata.swarm.handoff.to_trace_id");
    assert_eq!(reference, Some(hex::encode(bob.trace_id)));
    target.assert_no_breach();
}

#[test]
fn one_span_id_in_two_traces_is_two_spans_and_an_agents_own_tokens_count() {
    let target = StandIn::start();
    let store = target.store();
    let solo = agent(1, "Hello.", "Hi.").tokens(100, 50);
    import(&store, &[solo.clone(), solo.in_trace(2)]);
    store.run(&[NOW, &["--shift-old"]].concat());
    assert_eq!(target.outline(), "solo\n  agent\n".repeat(2));
    assert_eq!(target.sum("gen_ai.usage.total_tokens"), 300);
    target.assert_no_breach();
}

#[test]
fn calls_that_come_after_their_agents_total_are_not_counted_beside_it() {
    let target = StandIn::start();
    let store = target.store().with("SWARM_EXPORT_SHIFT_OLD", "yes");
    let solo = agent(1, "Hello.", "Hi.").tokens(100, 50);
    let calls = [(2, 60, 20), (3, 40, 30), (4, 7, 3)]
        .map(|(id, input, output)| chat(id).tokens(input, output).under(&solo));
    for (span, tokens) in [&solo].into_iter().chain(&calls).zip([150, 150, 150, 160]) {
        import(&store, [span]);
        store.run(NOW);
        assert_eq!(target.sum("gen_ai.usage.total_tokens"), tokens);
    }
}

#[test]
fn a_total_does_not_stand_for_a_call_inside_a_tool() {
    let target = StandIn::start();
    let store = target.store().with("SWARM_EXPORT_SHIFT_OLD", "yes");
    let solo = agent(1, "Hello.", "Hi.").tokens(100, 50);
    let search = tool(2, "search", &json!({}), &json!("Found.")).under(&solo);
    let inner = chat(3).tokens(30, 10).under(&search);
    let own = [(4, 60, 20), (5, 40, 30)]
        .map(|(id, input, output)| chat(id).tokens(input, output).under(&solo));
    for spans in [vec![&solo], vec![&search, &inner], own.iter().collect()] {
        import(&store, spans);
        store.run(NOW);
    }
    assert_eq!(target.sum("gen_ai.usage.total_tokens"), 190);
}

#[test]
fn calls_that_come_after_a_usage_span_beside_them_are_not_counted_again() {
    let target = StandIn::start();
    let store = target.store().with("SWARM_EXPORT_SHIFT_OLD", "yes");
    let solo = agent(1, "Hello.", "Hi.");
    let usage = span(2, "openclaw.model.usage").tokens(100, 50).under(&solo);
    let search = tool(3, "search", &json!({}), &json!("Found.")).under(&solo);
    let calls = [(4, 60, 20, &solo), (5, 30, 10, &search), (6, 40, 30, &solo)]
        .map(|(id, input, output, parent)| chat(id).tokens(input, output).under(parent));
    for (spans, tokens) in [([&solo, &usage, &search], 150), (calls.each_ref(), 190)] {
        import(&store, spans);
        store.run(NOW);
        assert_eq!(target.sum("gen_ai.usage.total_tokens"), tokens);
    }
}

#[test]
fn a_total_that_the_target_lost_goes_again_with_the_tokens_of_the_calls_that_went_without() {
    let target = StandIn::start();
    let store = target.store().with("SWARM_EXPORT_SHIFT_OLD", "yes");
    let solo = agent(1, "Hello.", "Hi.").tokens(100, 50);
    for span in [&solo, &chat(2).tokens(60, 20).under(&solo)] {
        import(&store, [span]);
        store.run(NOW);
    }
    // This is what reading back notes of a span that Phoenix took and did not store.
    target.held.lock().spans.retain(|span| attribute(span, "gen_ai.usage.total_tokens").is_none());
    let lose = "INSERT INTO undelivered SELECT target, id FROM spans WHERE has_tokens";
    assert_eq!(ledger(&store).execute(lose, []).unwrap(), 1);
    import(&store, &[chat(3).tokens(40, 30).under(&solo)]);
    store.run(NOW);
    assert_eq!(target.sum("gen_ai.usage.total_tokens"), 150);
}

#[test]
fn a_failure_shows_and_a_secret_does_not() {
    const SECRET: &str = "sk-proj-abcdefghijklmnopqrstuvwxyz0123456789ABCD";
    let target = StandIn::start();
    let store = target.store().with("SWARM_EXPORT_SHIFT_OLD", "yes");
    let turn = agent(1, &format!("Use {SECRET} and {KEY}."), "No.");
    let result = json!({"error": format!("blocked: {SECRET}"), "nested": {"key": SECRET}});
    import(&store, &[tool(2, "fetch", &json!({}), &result).under(&turn), turn]);
    store.run(NOW);
    let fetch = target.span("fetch");
    assert_eq!((fetch.status.unwrap().code, &*fetch.events[0].name), (2, "exception"));
    let sent = format!("{:?}", target.held.lock().spans)
        + &store.run(&["export", "atif", "--tree", "0000000000000001"]);
    assert!(sent.contains("[masked:") && !sent.contains(SECRET) && !sent.contains(KEY));
    let ledger = std::fs::read(store.folder().join("exports.sqlite")).unwrap();
    assert!(memchr::memmem::find(&ledger, b"blocked").is_none());
}

#[test]
fn another_collector_reads_the_same_tree_from_plain_otlp() {
    let (near, far) = (Store::new(), Store::new());
    import(&near, &team(60.0));
    let collector = far.collect();
    near.run(&["export", "otlp", "--endpoint", &collector.http]);
    let query =
        "SELECT root_bot, message, reply, turns, handoffs, input_tokens, duration_ms FROM trees";
    assert_eq!(far.sql(query), near.sql(query));
}

#[test]
fn another_collector_keeps_a_calls_purpose_and_its_stated_cost() {
    let (near, far) = (Store::new(), Store::new());
    let solo = agent(1, "Hello.", "Hi.");
    let title = chat(2).tokens(9, 1).with("swarm.purpose", "title").with("llm.cost.total", 0.25);
    import(&near, [&title.under(&solo), &solo]);
    let collector = far.collect();
    near.run(&["export", "otlp", "--now", "--endpoint", &collector.http]);
    let calls = far.sql("SELECT purpose, cost_usd FROM llm_calls");
    assert_eq!(calls, [json!({"purpose": "title", "cost_usd": 0.25})]);
}

#[test]
#[ignore = "needs the corpus"]
fn another_collector_takes_no_second_record_of_a_turn_for_a_turn() {
    for team in ["teams/codex", "teams/adk-a2a-http"] {
        let (near, far) = (Store::new(), Store::new());
        near.import(&corpus().join(team));
        let collector = far.collect();
        near.run(&["export", "otlp", "--now", "--endpoint", &collector.http]);
        let query = "SELECT bots, turns, handoffs, input_tokens FROM trees ORDER BY start_time";
        assert_eq!(far.sql(query), near.sql(query), "{team}");
    }
}

/// The same span, begun two hours earlier, so that [`PURGE_EARLY`] deletes it alone.
fn early(mut span: Span) -> Span {
    span.otlp.start_time_unix_nano -= 2 * HOUR.cast_unsigned();
    span
}

const PURGE_EARLY: &[&str] = &["purge", "--until", "1h", "--yes"];

#[test]
fn deleted_parents_that_never_arrived_are_sent_as_stand_ins() {
    let target = StandIn::start();
    let store = target.store();
    let [ann, mut ann_chat, ..] = team(60.0);
    let mut step = ann.clone();
    step.otlp = span(7, "step").under(&ann).otlp;
    (step.otlp.start_time_unix_nano, step.otlp.end_time_unix_nano) =
        (ann.otlp.start_time_unix_nano, ann.otlp.end_time_unix_nano);
    ann_chat.otlp.parent_span_id.clone_from(&step.otlp.span_id);
    import(&store, &[early(ann), early(step), ann_chat]);
    target.held.lock().is_down = true;
    store.fail(&[NOW, &["--retry-for", "0s"]].concat());
    target.held.lock().is_down = false;
    store.run(PURGE_EARLY);
    store.run(NOW);
    assert_eq!(target.outline(), "ann\n  ann\n    chat small\n");
    target.assert_no_breach();
}

#[test]
fn what_outlives_the_root_of_a_sent_tree_stays_in_its_trace() {
    let target = StandIn::start();
    let store = target.store();
    let [ann, ann_chat, call, bob, bob_chat] = team(60.0);
    import(&store, &[early(ann), ann_chat]);
    store.run(NOW);
    store.run(PURGE_EARLY);
    assert_eq!(store.value("SELECT count(*) FROM spans"), 1);
    assert!(store.run(NOW).starts_with("sent 0 trees"));

    import(&store, [&call, &bob, &bob_chat]);
    store.run(NOW);
    assert_eq!(target.outline(), TEAM);
    target.assert_no_breach();
}

#[test]
fn any_part_of_a_trace_that_a_target_passes_back_is_known_as_sent() {
    let target = StandIn::start();
    let store = target.store();
    import(&store, &team(60.0));
    store.run(NOW);
    let sent = target.held.lock().spans.clone();
    for otlp in sent.into_iter().rev() {
        let mut returned = agent(1, "", "");
        returned.otlp = otlp;
        import(&store, [&returned]);
        assert!(store.run(NOW).starts_with("sent 0 trees"));
    }
}

#[test]
fn a_collector_that_is_its_own_target_does_not_feed_on_itself() {
    let store = Store::new();
    let collector = store.collect();
    collector.send(&request(&team(60.0)));
    let export = || store.run(&["export", "otlp", "--now", "--endpoint", &collector.http]);
    assert!(export().starts_with("sent 1 tree"));
    assert!(export().starts_with("sent 0 trees"));
}

#[test]
#[ignore = "needs the corpus"]
fn a_session_that_is_recorded_twice_counts_once_at_the_target_whichever_record_came_first() {
    let team = corpus().join("teams/claude-content");
    let transcripts = vec![team.join("transcripts")];
    let [logs, traces] = [".logs.pb", ".traces.pb"].map(|ending| {
        Vec::from_iter(
            entries(&team).into_iter().filter(|it| it.to_str().unwrap().ends_with(ending)),
        )
    });
    for records in [&logs, &traces, &transcripts].into_iter().permutations(3) {
        let target = StandIn::start();
        let store = target.store();
        for files in records {
            files.iter().for_each(|file| store.import(file));
            store.run(&["export", "langsmith", "--now", "--shift-old"]);
        }
        let tokens = store.value("SELECT sum(input_tokens) FROM llm_calls");
        assert_eq!(tokens, target.sum("gen_ai.usage.input_tokens"));
    }
}

#[test]
fn a_turn_whose_bot_was_killed_is_no_success_at_the_target() {
    let (target, [ann, _, call, bob, _]) = (StandIn::start(), team(60.0));
    let store = target.store();
    let killed =
        bob.under(&call).of("bob").open_since((now() / SECOND) as f64 - EPOCH_SECONDS - 66.0);
    import(&store, &[ann, call.failed("connection reset"), killed]);
    store.run(NOW);
    assert_eq!(target.span("bob").status.unwrap().message, "interrupted");
}
