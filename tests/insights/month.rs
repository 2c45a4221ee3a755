//! A simulated month of two bots, with planted problems and one planted regression.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use swarm_model::time;
use swarm_simulator::handmade::{EPOCH_SECONDS, Span, agent, handoff, span, tool};

use super::{each, import, instructed, json_of};
use crate::support::Store;

const DAY: f64 = 86_400.0;
const REQUESTS_A_DAY: u64 = 40;
/// From this day on, the writer has a new prompt, which makes it call the model once more.
const REGRESSION_DAY: u64 = 22;
const NEW_RULE: &str = "Check every claim twice.";

fn month(seed: u64) -> Vec<Span> {
    let mut random = StdRng::seed_from_u64(seed);
    (0..30 * REQUESTS_A_DAY).flat_map(|number| one_request(number, &mut random)).collect()
}

/// The bots take turns. Each has the same problems all month, in ever different words.
fn one_request(number: u64, random: &mut StdRng) -> Vec<Span> {
    let (day, id) = (number / REQUESTS_A_DAY, 100 * (number + 1));
    let bot = ["writer", "support"][number as usize % 2];
    let is_regressed = bot == "writer" && day >= REGRESSION_DAY;
    let rule = if is_regressed { NEW_RULE } else { "" };
    let prompt = format!("You are the {bot}.\n{rule}\nToday is 2026-10-{:02}.", day + 1);
    let calls = random.random_range(1..=3) + u64::from(is_regressed);
    let mut steps = Vec::from_iter((1..=calls).map(|call| {
        instructed(id + call, &prompt)
            .tokens(random.random_range(800..1600), random.random_range(20..200))
    }));
    let mut root = agent(id, &format!("Request {number}"), "Done.").of(bot).in_trace(id.into());
    let (code, wait) = (random.random::<u64>() | 1 << 60, random.random_range(1..5000));
    let search = |id| tool(id, "search", &json!({"page": 1}), &json!("nothing"));
    match (bot, random.random_range(0..12)) {
        ("writer", 0) => {
            let error =
                json!({"error": format!("cannot open /drafts/{code:x}.md after {wait} ms")});
            steps.push(tool(id + 10, "read_file", &json!({}), &error));
        }
        ("writer", 1) => steps.extend((10..14).map(|step| search(id + step))),
        ("writer", 2) => {
            let denial = span(id + 10, "swarm.denial").with("swarm.denial.host", "paste.example");
            steps.push(denial.with("swarm.denial.reason", format!("no rule allows port {wait}")));
        }
        ("support", 0) => {
            let error = json!({"error": format!("connection {code:x} was refused")});
            steps.push(handoff(id + 10, "billing", &format!("Refund order {number}"), &error));
        }
        ("support", 1) => root = root.failed(&format!("ticket T-{wait} is locked")),
        _ => {}
    }
    let start = number as f64 * DAY / REQUESTS_A_DAY as f64;
    let mut clock = start;
    let mut spans = Vec::from_iter(steps.into_iter().map(|step| {
        let began = clock;
        clock += random.random_range(1.0..4.0);
        step.under(&root).during(began, clock)
    }));
    spans.push(root.during(start, clock));
    spans
}

fn start_of(day: u64) -> String {
    time::instant((EPOCH_SECONDS + day as f64 * DAY) as i64 * time::SECOND)
}

fn judged<'v>(comparison: &'v Value, judgement: &str) -> Vec<&'v str> {
    let differences = &comparison["differences"];
    let all = each(differences, "measure").into_iter().zip(each(differences, "judgement"));
    all.filter(|(_, found)| *found == judgement).map(|(measure, _)| measure).collect()
}

#[test]
fn each_planted_problem_is_one_group_and_only_the_planted_regression_is_found() {
    (7..10).for_each(check_month);
}

fn check_month(seed: u64) {
    let store = Store::new();
    import(&store, &month(seed));

    let problems = json_of(&store, &["problems"]);
    let causes = problems.as_array().unwrap().iter().map(|problem| {
        assert!(
            problem["count"].as_i64().unwrap() > 20 && problem["trend"] == "steady",
            "{problem}"
        );
        let fields = ["rule", "bot", "target", "tool_name", "error"];
        fields.iter().filter_map(|field| problem[field].as_str()).join(" | ")
    });
    let planted = [
        "handoff_failed | support | billing | message_teammate | connection # was refused",
        "policy_denial | writer | paste.example | no rule allows port #",
        "repeated_tool_call | writer | search",
        "request_failed | support | ticket # is locked",
        "tool_error | writer | read_file | cannot open # after # ms",
    ];
    assert_eq!(Vec::from_iter(causes.sorted()), planted);

    let changes = store.sql("SELECT bot, prompt_diff FROM bot_changes");
    assert!(changes.len() == 1 && changes[0]["bot"] == "writer", "{changes:?}");
    assert!(changes[0]["prompt_diff"].as_str().unwrap().contains(&format!("+{NEW_RULE}")));

    let regression = json_of(&store, &["compare", "--bot", "writer"]);
    let changed_at = time::instant(regression["change"]["time"].as_i64().unwrap());
    assert_eq!(changed_at, start_of(REGRESSION_DAY));
    let worse = judged(&regression, "worse");
    for measure in ["median duration", "model calls per request", "tokens per request"] {
        assert!(worse.contains(&measure), "{regression}");
    }
    assert!(worse.iter().all(|measure| !measure.contains(" at ")), "{worse:?}");
    let in_sql = "SELECT count(*) FROM comparisons WHERE bot = 'writer' AND judgement = 'worse'";
    assert_eq!(store.value(in_sql), worse.len());
    let of_team = json_of(&store, &["compare", "--at", &start_of(REGRESSION_DAY)]);
    assert!(judged(&of_team, "worse").contains(&"tokens per request"), "{of_team}");

    let unchanged =
        [(7, None), (11, None), (15, None), (14, Some("writer")), (22, Some("support"))];
    for (day, bot) in unchanged {
        let at = start_of(day);
        let of_bot = bot.into_iter().flat_map(|bot| ["--bot", bot]);
        let said = store.run(&Vec::from_iter(["compare", "--at", &at].into_iter().chain(of_bot)));
        assert!(said.ends_with("No difference is larger than chance could make it.\n"), "{said}");
    }
}
