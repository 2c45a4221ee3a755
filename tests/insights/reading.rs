//! Sessions, a bot's profile, and two trees side by side.

use serde_json::json;
use swarm_simulator::handmade::{Span, agent, handoff, span, tool};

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
    assert_eq!(json_of(&store, &["sessions", "--since", "2026-09-25"])[0]["turns"], 120);
    let printed = store.run(&["sessions", "ch"]);
    assert_eq!(Vec::from_iter(printed.lines().filter_map(|it| it.strip_prefix("> "))), messages);

    import(&store, &turn(500, "Hello.", "").map(|span| span.of("other")));
    assert!(store.fail(&["sessions", "chat"]).contains("other, solo"));
    assert!(store.run(&["sessions", "chat", "--bot", "Other"]).contains("> Hello.\n< Noted."));
    import(&store, &turn(501, "Bye.", "").map(|span| span.of("Other")));
    assert!(store.run(&["sessions", "chat", "--bot", "Other"]).contains("> Bye."));
}

#[test]
fn a_change_and_its_undoing_are_found_but_prompts_that_alternate_are_one_change() {
    let twice_tried = ("a".repeat(10) + &"b".repeat(10)).repeat(2);
    for (prompts, expected) in [("aabbaa", 2), ("abababab", 1), ("aaaa", 0), (&*twice_tried, 3)] {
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
fn a_routines_own_prompt_is_no_change_and_a_change_to_both_prompts_is_one() {
    let store = Store::new();
    let turns =
        ["a", "cron a", "a", "b", "cron b", "b"].into_iter().zip(0..).flat_map(|(it, at)| {
            let routine = if it.starts_with("cron") { "digest" } else { "" };
            turn(at, "Report.", it).map(|span| span.with("swarm.routine", routine))
        });
    import(&store, &Vec::from_iter(turns));
    let changes = json_of(&store, &["bot", "solo"])["changes"].take();
    assert_eq!(each(&changes, "turn_id"), [format!("{:016x}", 40)]);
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

#[test]
fn the_start_of_several_sessions_ids_is_refused() {
    let store = Store::new();
    let of_session = |id: u64, name: &str| {
        agent(id, name, "Noted.").with("gen_ai.conversation.id", name).in_trace(id.into())
    };
    import(&store, &[of_session(1, "chat"), of_session(2, "chat-2")]);
    assert!(store.fail(&["sessions", "ch"]).contains("several sessions"));
    assert!(store.run(&["sessions", "chat"]).contains("> chat\n"));
}

#[test]
fn a_model_call_is_printed_whole_by_the_id_that_its_tree_shows() {
    let store = Store::new();
    let root = agent(1, "Go on.", "Done.");
    import(&store, &[instructed(0xfeed << 48, "Be brief.\nBe kind.").under(&root), root]);
    assert!(store.run(&["traces", "--ids"]).contains("feed000000000000"));
    let printed = store.run(&["traces", "--span", "feed"]);
    let said = "prompt: system\n> Be brief.\n> Be kind.\n\nprompt: user\n> Go on.\n\noutput: assistant\n< Done.\n";
    assert!(printed.ends_with(said), "{printed}");
}

#[test]
fn a_turn_whose_bot_was_killed_is_a_failure_in_every_total() {
    let asker = agent(1, "Ask.", "It broke.").of("asker").during(0.0, 9.0);
    let call = handoff(2, "solo", "Well?", &json!({"error": "connection reset"}));
    let call = call.under(&asker).during(1.0, 8.0);
    let killed = agent(3, "Well?", "").under(&call).of("solo").open_since(2.0);
    let killed = killed.with("gen_ai.conversation.id", "chat");
    let store = Store::new();
    import(&store, &[&[asker, call, killed][..], &turn(24, "Hello.", "")].concat());
    assert_eq!(store.value("SELECT count(*) FROM turns WHERE status = 'interrupted'"), 1);

    assert_eq!(json_of(&store, &["bot", "solo"])["failed_turns"], 1);
    assert_eq!(json_of(&store, &["sessions"])[0]["failed_turns"], 1);
    assert_eq!(store.value("SELECT failed_turns FROM sessions"), 1);
    let comparison = json_of(&store, &["compare", "--bot", "solo", "--at", "2026-09-22"]);
    assert_eq!(comparison["differences"][0]["before"], 1.0);
}

#[test]
fn a_request_that_is_refused_for_many_minutes_is_one_request_with_that_problem() {
    let denials = (1..9).map(|minute: u64| {
        let denial = span(100 + minute, "swarm.denial").with("swarm.denial.host", "paste.example");
        denial.in_trace((100 + minute).into()).during(60.0 * minute as f64, 60.0 * minute as f64)
    });
    let others = [1, 2, 3, 24].into_iter().flat_map(|hour| turn(hour, "Hello.", ""));
    let long = agent(1, "Paste it.", "I could not.").during(0.0, 600.0);
    let store = Store::new();
    import(&store, &Vec::from_iter(denials.chain(others).chain([long])));
    let comparison = json_of(&store, &["compare", "--at", "2026-09-22"]);
    assert_eq!(comparison["differences"].as_array().unwrap().last().unwrap()["before"], 0.25);
    assert_eq!(store.value("SELECT trees FROM problems"), 1);
}

#[test]
fn a_bot_that_has_only_sent_a_heartbeat_has_its_state_and_its_routines() {
    let store = Store::new();
    let collector = store.collect();
    let heartbeat = json!({"bot": "writer", "health": "down", "routines": [{"name": "digest", "next_run": 5e9}]});
    collector.post("/v1/heartbeat", "application/json", heartbeat.to_string()).send().unwrap();
    let profile = json_of(&store, &["bot", "Writer"]);
    assert_eq!([&profile["state"], &profile["routines"][0]["title"]], ["down", "digest"]);
    assert_eq!(
        store.sql("SELECT state, is_broken FROM bots"),
        [json!({"state": "down", "is_broken": true})]
    );
}
