//! The questions of the manual's table, asked of the demo's week.

use std::time::SystemTime;

use itertools::Itertools;
use swarm_simulator::Demo;

use super::{each, json_of};
use crate::support::Store;

#[test]
fn each_question_of_the_manual_has_its_answer_in_the_demo() {
    let store = Store::new();
    let week = Demo::until(SystemTime::now());
    let collector = store.collect();
    collector.send(&week.spans);
    // It is down, which takes no further heartbeat to know.
    let analyst = week.heartbeats(SystemTime::now()).find(|it| it["bot"] == "analyst").unwrap();
    let heartbeat = collector.post("/v1/heartbeat", "application/json", analyst.to_string());
    heartbeat.send().unwrap().error_for_status().unwrap();
    let answers = [
        ("findings --rule open_too_long", "Build it in production"),
        ("sql --saved lost-or-doubled", "no turn of analyst took up"),
        ("sql --saved lost-or-doubled", "repeated_work"),
        (
            "traces --search re_51Ab --messages",
            "> Refund ch_9Tx4 ($240) to copper-cafe, who cancelled in time.",
        ),
        ("sql --saved cost-by-routine --since 2d", "reconcile payments"),
        ("sql --saved loops", "work keeps coming back"),
        ("traces --sort duration --until 1h -n 1 --explain", "COPY 18204"),
        ("traces --sort duration -n 1 --explain", " min · waiting"),
        ("sql --saved slowest-requests", "engineer: terminal"),
        ("findings --rule routine_missed", "usage report"),
        ("bot analyst", "bot_down"),
        ("sql --saved blocked", "paste.example"),
        ("sql --saved secrets-seen", "engineer, reviewer"),
        ("compare --bot support", "worse"),
        ("sessions invoice-search", "< Three steps:"),
    ];
    for (command, phrase) in answers {
        // `findings` exits with 1 when it has any.
        let output = store.command(command.split(' ')).output().unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert!(said.contains(phrase), "{command}: {said}");
    }

    let problems = json_of(&store, &["problems"]);
    let rules = each(&problems, "rule").into_iter().sorted().dedup().join(" ");
    let planted = "bot_down handoff_failed handoff_unanswered loop lost_reply open_too_long policy_denial \
        repeated_tool_call repeated_work retry_storm routine_missed secret_crossed tool_error";
    assert_eq!(rules, planted);
    assert_eq!(store.value("SELECT count(*) FROM trees WHERE cost_usd IS NULL"), 0);
    assert_eq!(store.value("SELECT bot FROM bot_changes"), "support");
}
