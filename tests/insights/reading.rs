//! Sessions, a bot's profile, and two trees side by side.

use serde_json::json;
use swarm_simulator::handmade::{Span, agent, tool};

use super::{each, import, instructed, json_of};
use crate::support::Store;

/// A turn that begins `number` hours in, with one model call.
fn turn(number: u64, message: &str, prompt: &str) -> [Span; 2] {
    let (id, start) = (10 * (number + 1), 3600.0 * number as f64);
    let root = agent(id, message, "Noted.").with("gen_ai.conversation.id", "chat");
    let root = root.in_trace(id.into()).during(start, start + 2.0);
    [instructed(id + 1, prompt).tokens(10, 1).under(&root).during(start, start + 1.0), root]
}

#[test]
fn a_long_session_is_read_from_start_to_end_with_whole_texts() {
    let store = Store::new();
    let messages = Vec::from_iter((0..120).map(|it| format!("{it}{}", " word".repeat(60))));
    let turns = messages.iter().zip(0..).flat_map(|(message, number)| turn(number, message, ""));
    import(&store, &Vec::from_iter(turns));
    let expected = json!({"session_id": "chat", "turns": 120, "input_tokens": 1200});
    assert_eq!(store.sql("SELECT session_id, turns, input_tokens FROM sessions"), [expected]);
    let printed = store.run(&["sessions", "chat"]);
    assert_eq!(Vec::from_iter(printed.lines().filter_map(|it| it.strip_prefix("> "))), messages);

    import(&store, &turn(500, "Hello.", "").map(|span| span.of("other")));
    assert!(store.fail(&["sessions", "chat"]).contains("other, solo"));
    assert!(store.run(&["sessions", "chat", "--bot", "Other"]).contains("> Hello.\n< Noted."));
}

#[test]
fn a_change_and_its_undoing_are_found_but_prompts_that_alternate_are_one_change() {
    for (prompts, expected) in [("aabbaa", 2), ("abababab", 1), ("aaaa", 0)] {
        let store = Store::new();
        let turns =
            prompts.chars().zip(0..).flat_map(|(it, at)| turn(at, "Report.", &it.to_string()));
        import(&store, &Vec::from_iter(turns));
        let profile = json_of(&store, &["bot", "solo"]);
        assert_eq!(profile["changes"].as_array().unwrap().len(), expected, "{prompts}");
        let routine = &profile["routines"][0];
        assert_eq!(routine["runs"], prompts.len());
        assert_eq!(routine["interval"], swarm_model::time::HOUR);
    }
}

#[test]
fn a_change_is_narrowed_down_to_its_turn_in_a_long_and_uneven_history() {
    let store = Store::new();
    let hours = (0..700).chain(20_000..20_700);
    let prompt = |hour| if (333..20_555).contains(&hour) { "Be kind." } else { "Be brief." };
    import(&store, &Vec::from_iter(hours.flat_map(|hour| turn(hour, "Report.", prompt(hour)))));
    let changes = json_of(&store, &["bot", "solo"])["changes"].take();
    assert_eq!(each(&changes, "turn_id"), [3340, 205_560].map(|id| format!("{id:016x}")));
}

#[test]
fn a_session_that_a_handoff_opened_is_listed_once_it_goes_on() {
    let session = format!("ho.asker.0.{}.1", hex::encode("call_2"));
    let asker = agent(1, "Ask.", "Asked.").of("asker").during(0.0, 9.0);
    let call = tool(2, "message_teammate", &json!({"teammate": "solo"}), &json!({"reply": "Yes."}));
    let call = call.under(&asker).during(1.0, 8.0);
    let answer = |id: u64, start: f64| {
        let turn = agent(id, "Well?", "Yes.").with("gen_ai.conversation.id", session.as_str());
        turn.in_trace(id.into()).during(start, start + 1.0)
    };
    let store = Store::new();
    import(&store, &[asker, call, answer(3, 2.0)]);
    assert_eq!(json_of(&store, &["sessions"]), json!([]));
    import(&store, &[answer(4, 5.0)]);
    assert_eq!(json_of(&store, &["sessions"])[0]["turns"], 2);
    assert_eq!(store.value("SELECT turns FROM sessions"), 2);
}

#[test]
fn a_prompt_that_was_cut_or_left_out_is_no_change() {
    let store = Store::new();
    let prompts = ["", "Be br...[truncated 4 chars]", "Be brief.", "", "Be brief.", "", "Be kind."];
    let turns = prompts.iter().zip(0..).flat_map(|(prompt, at)| turn(at, "Report.", prompt));
    import(&store, &Vec::from_iter(turns));
    let diff = "@@ -1 +1 @@\n-Be brief.\n+Be kind.\n";
    assert_eq!(store.value("SELECT prompt_diff FROM bot_changes"), diff);
}

#[test]
fn two_trees_are_aligned_around_the_steps_that_differ() {
    let run = |id: u64, tools: &[(&str, &str)]| {
        let root = agent(id, "Fix it.", "Fixed.").in_trace(id.into()).during(0.0, 10.0);
        let steps = tools.iter().zip(1..).map(|((name, result), at)| {
            tool(id + at, name, &json!({}), &json!({"error": result}))
                .under(&root)
                .during(at as f64, at as f64 + 0.5)
        });
        Vec::from_iter(steps.chain([root.clone()]))
    };
    let store = Store::new();
    import(&store, &run(0x10, &[("plan", ""), ("read", ""), ("test", "")]));
    import(&store, &run(0x20, &[("read", ""), ("edit", ""), ("test", "2 failed")]));
    let alignment = json_of(&store, &["compare", "0000000000000010", "0000000000000020"]);
    assert_eq!(
        each(&alignment["steps"], "match"),
        ["same", "only_left", "same", "only_right", "changed"]
    );
}

#[test]
fn a_comparison_refuses_what_it_cannot_mean() {
    let store = Store::new();
    import(&store, &turn(0, "Hello.", ""));
    let periods = |before, after| ["compare", "--before", before, "--after", after];
    assert!(store.fail(&periods("9d..2d", "7d..")).contains("overlap"));
    assert!(store.fail(&periods("2d..9d", "1d..")).contains("must end after it starts"));
    assert!(store.fail(&["compare", "--bot", "ghost"]).contains("no bot is called"));
    assert!(store.run(&periods("14d..7d", "7d..")).contains("nothing to compare"));
}
