//! What the pages say, read without a browser.

use itertools::Itertools;
use regex::Regex;
use serde_json::json;
use swarm_simulator::handmade::{agent, chat, handoff, request, span};

use super::scene::{
    self, ANSWERED_TREE, ANSWERING_CALL, FAILED_TREE, HOSTILE_TREE, WORKED_TREE, ago,
};
use crate::support::{Collector, Store, stdout_of};

struct Dashboard {
    collector: Collector,
    store: Store,
}

impl Dashboard {
    fn empty() -> Self {
        let store = Store::new();
        Self { collector: store.collect(), store }
    }

    fn of_scene() -> Self {
        let store = Store::new();
        Self { collector: scene::collect(&store), store }
    }

    fn with_work(self) -> Self {
        self.collector.send(&request(&scene::worked()));
        self
    }

    fn get(&self, path: &str) -> reqwest::blocking::Response {
        self.collector.get(path).bearer_auth(self.store.operator_token()).send().unwrap()
    }

    #[track_caller]
    fn markup(&self, path: &str) -> String {
        self.get(path).error_for_status().unwrap().text().unwrap()
    }

    /// Checks the words of a page, without its tags.
    #[track_caller]
    fn says(&self, path: &str, phrases: &[&str]) {
        let markup = self.markup(path);
        let text =
            Regex::new("<[^>]*>").unwrap().replace_all(&markup, " ").split_whitespace().join(" ");
        for phrase in phrases {
            assert!(text.contains(phrase), "{path} lacks {phrase:?}: {text}");
        }
    }

    /// The tree that each row of a list leads to.
    fn listed(&self, path: &str) -> Vec<String> {
        matches(r#"class="whole[^"]*" href="/trees/(\w+)"#, &self.markup(path))
    }
}

fn matches(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern)
        .unwrap()
        .captures_iter(text)
        .map(|found| found[1].replace("&amp;", "&"))
        .collect()
}

#[test]
fn every_page_needs_the_token_and_has_the_policy() {
    let dashboard = Dashboard::of_scene();
    for path in
        ["/", "/trees", "/handoffs", "/findings", "/sql", "/panels/bots", "/revision", "/nowhere"]
    {
        assert_eq!(dashboard.collector.get(path).send().unwrap().status(), 401, "{path}");
        let policy =
            dashboard.get(path).headers()["content-security-policy"].to_str().unwrap().to_owned();
        assert!(
            policy.starts_with("default-src 'none';") && !policy.contains("unsafe"),
            "{policy}"
        );
    }
}

#[test]
fn an_empty_store_says_how_to_send_a_span() {
    let dashboard = Dashboard::empty();
    for path in ["/", "/trees", "/handoffs", "/findings"] {
        dashboard.says(path, &["No spans yet", "OTEL_EXPORTER_OTLP_ENDPOINT"]);
    }
}

#[test]
fn a_wrong_id_or_query_is_explained() {
    let dashboard = Dashboard::empty();
    for (path, status, cause) in [
        ("/trees/00000000000000ff", 404, "no tree, turn, trace or span has the id"),
        ("/panels/step?turn=00000000000000ff", 404, "no tree, turn, trace or span has the id"),
        ("/sql?saved=../secret", 404, "no saved query is called"),
        ("/panels/sql?query=SELECT+nothing+FROM+trees", 400, "nothing"),
    ] {
        let response = dashboard.get(path);
        assert_eq!(response.status(), status, "{path}");
        assert!(response.text().unwrap().contains(cause), "{path}");
    }
}

#[test]
fn the_team_page_adds_up_and_follows_the_store() {
    let dashboard = Dashboard::of_scene();
    dashboard.says("/panels/charts", &["Requests 3", "Tokens ≥ 3,110"]);
    dashboard
        .says("/panels/graph", &["researcher → reviewer 1 0 6.0 s", "reviewer → critic 1 1 1.0 s"]);
    dashboard
        .collector
        .send(&request(&[agent(0x30, "More.", "Done.").in_trace(5).during(ago(9.0), ago(8.0))]));
    dashboard.says("/panels/charts", &["Requests 4"]);
}

#[test]
fn a_bot_is_busy_waiting_idle_or_silent() {
    let mut lead = agent(1, "Plan it.", "").of("lead").during(ago(9.0), 0.0);
    let mut call = handoff(2, "worker", "Do it.", &json!(null)).under(&lead).during(ago(8.0), 0.0);
    (lead.otlp.end_time_unix_nano, call.otlp.end_time_unix_nano) = (0, 0);
    let unended = agent(3, "Do it.", "").of("worker").in_trace(2);
    let turn = |bot, id: u64, age| {
        agent(id, "Hi.", "Hi.").of(bot).in_trace(id.into()).during(ago(age), ago(age - 1.0))
    };
    let mut spans = vec![
        lead,
        call,
        chat(4).under(&unended).during(ago(7.0), ago(6.0)),
        turn("rested", 5, 600.0),
    ];
    spans.extend((10..40).map(|id| turn("gone", id, 20_000.0 + id as f64)));
    let dashboard = Dashboard::empty();
    dashboard.collector.send(&request(&spans));
    dashboard.says("/", &["lead waiting on worker", "worker busy", "rested idle", "gone silent"]);
    for path in ["/trees?bot=", "/trees/0000000000000001", "/panels/step?turn=0000000000000001"] {
        dashboard.says(path, &[" so far"]);
    }
}

#[test]
fn lists_are_filtered() {
    let dashboard = Dashboard::of_scene();
    for (path, trees) in [
        ("/trees", &[HOSTILE_TREE, FAILED_TREE, ANSWERED_TREE][..]),
        ("/panels/trees?bot=reviewer&search=&status=", &[FAILED_TREE, ANSWERED_TREE]),
        ("/panels/trees?bot=reviewer&status=failed", &[FAILED_TREE]),
        ("/panels/trees?finding=policy_denial", &[ANSWERED_TREE]),
        ("/panels/trees?search=PUT+BUYERS", &[FAILED_TREE]),
        ("/panels/handoffs?from=researcher", &[ANSWERED_TREE]),
        ("/panels/handoffs?to=critic", &[FAILED_TREE]),
        ("/panels/handoffs?status=failed&since=1h", &[HOSTILE_TREE, FAILED_TREE]),
    ] {
        assert_eq!(dashboard.listed(path), trees, "{path}");
    }
}

/// The rows of every page of both lists, for 120 trees that each begin at `start(id)`.
fn rows_of_all_pages(start: fn(u64) -> f64) -> [Vec<String>; 2] {
    let dashboard = Dashboard::empty();
    let spans = (1..=120).flat_map(|id: u64| {
        let start = start(id);
        let root = agent(id, "Ask.", "Done.").in_trace(id.into()).during(start, start + 0.5);
        let below = agent(1000 + id, "Help.", "Helped.").under(&root).of("helper");
        [below.during(start, start + 0.4), root]
    });
    dashboard.collector.send(&request(&Vec::from_iter(spans)));
    ["/trees", "/handoffs"].map(|first| {
        let older =
            |path: &String| matches(r#"class="more" href="([^"]+)"#, &dashboard.markup(path)).pop();
        let pages = std::iter::successors(Some(first.to_owned()), older).take(5);
        pages.flat_map(|path| dashboard.listed(&path)).collect()
    })
}

#[test]
fn older_pages_list_everything_once_even_if_it_all_began_together() {
    let newest_first = Vec::from_iter((1..=120).rev().map(|id| format!("{id:016x}")));
    for rows in rows_of_all_pages(|id| id as f64) {
        assert_eq!(rows, newest_first);
    }
    for rows in rows_of_all_pages(|_| 1.0) {
        assert_eq!(Vec::from_iter(rows.into_iter().sorted().rev()), newest_first);
    }
}

#[test]
fn a_tree_shows_links_gaps_denials_and_unknown_usage() {
    let dashboard = Dashboard::of_scene();
    let root = agent(1, "", "").of("researcher");
    let orphan = span(9, "stray").under(&span(0x99, "lost").under(&root));
    dashboard.collector.send(&request(&[orphan.during(ago(295.0), ago(294.0))]));
    let path = format!("/trees/{ANSWERED_TREE}");
    dashboard.says(
        &path,
        &[
            "to reviewer matched by text",
            "tokens unknown",
            "denied paste.example",
            "parent missing stray",
        ],
    );
    dashboard.says(
        "/panels/step?turn=0000000000000004&span=0000000000000006",
        &["path report.md", "[masked:"],
    );
    dashboard.says("/panels/step?turn=0000000000000008", &["paste.example", "no rule allows it"]);
}

#[test]
fn a_conversation_is_in_the_order_that_it_was_said() {
    let markup = Dashboard::of_scene().markup(&format!("/trees/{ANSWERED_TREE}?view=conversation"));
    assert_eq!(
        matches(r#"class="text markdown"><p>([^<]*)"#, &markup),
        [
            "Get the report signed off.",
            "Please sign off the report.",
            "Signed, with one remark.",
            "It is signed."
        ]
    );
}

#[test]
fn a_tool_shows_its_main_argument_and_result_on_the_pages_and_in_the_terminal() {
    let dashboard = Dashboard::empty().with_work();
    let brief = "terminal cargo build built: crates: 3";
    dashboard.says(&format!("/trees/{WORKED_TREE}"), &[brief, "small has no known price"]);
    dashboard.says(
        &format!("/trees/{WORKED_TREE}?view=conversation"),
        &["builder says First I will compile it.", brief],
    );
    let drawn = dashboard.store.run(&["traces"]);
    assert!(drawn.contains("terminal  cargo build  19.0 s  ⇒ built: crates: 3"), "{drawn}");
    assert!(drawn.contains(r#""First I will *compile* it.""#), "{drawn}");
}

#[test]
fn a_model_call_shows_its_output_and_then_only_what_is_new() {
    let dashboard = Dashboard::empty().with_work();
    let step = format!("/panels/step?turn={WORKED_TREE}&span={ANSWERING_CALL}");
    let markup = dashboard.markup(&step);
    assert_eq!(matches("<h3>([^<]*)", &markup), ["Output", "New in the prompt"]);
    assert!(!markup.contains("zealous") && !markup.contains("Fix the build."), "{markup}");
    dashboard.says(&step, &["Earlier in the prompt 3 messages", "Reasoning tokens 7"]);
    dashboard.says(&format!("{step}&fold=earlier"), &["zealous", "Fix the build."]);
}

#[test]
fn plumbing_is_folded_until_it_is_asked_for() {
    let dashboard = Dashboard::empty().with_work();
    dashboard.collector.send(&request(&[span(7, "health check").in_trace(7)]));
    let path = format!("/trees/{WORKED_TREE}");
    assert!(!dashboard.markup(&path).contains("load settings"));
    dashboard.says(&path, &["Show 1 internal step"]);
    dashboard.says(&format!("{path}?all=true"), &["load settings"]);
    assert_eq!(dashboard.listed("/panels/trees").len(), 1);
    assert_eq!(dashboard.listed("/panels/trees?all=true").len(), 2);
}

#[test]
fn text_that_the_sender_cut_is_marked() {
    let dashboard = Dashboard::empty();
    dashboard.collector.send(&request(&[agent(1, "Read all of...[truncated]", "Done.")]));
    for path in ["/trees/0000000000000001", "/panels/step?turn=0000000000000001"] {
        dashboard.says(path, &["text cut by sender"]);
    }
}

#[test]
fn search_says_where_it_matched_and_leaves_out_system_prompts_unless_asked() {
    let dashboard = Dashboard::empty().with_work();
    dashboard.says(
        "/panels/trees?search=FIRST+i",
        &["builder , in the answer of chat small: First I will"],
    );
    assert_eq!(dashboard.listed("/panels/trees?search=zealous"), [""; 0]);
    assert_eq!(dashboard.listed("/panels/trees?search=zealous&system_prompts=true"), [WORKED_TREE]);
    assert_eq!(dashboard.store.run(&["traces", "--search", "zealous"]), "");
    let drawn = dashboard.store.run(&["traces", "--search", "zealous", "--system-prompts"]);
    let place = "found in the prompt of chat small (builder): You are a zealous builder.";
    assert!(drawn.contains(place), "{drawn}");
}

#[test]
fn the_start_of_an_id_is_enough_unless_it_fits_several_trees() {
    let dashboard = Dashboard::of_scene().with_work();
    for prefix in ["c0ff", "C0FFEE0", "feedab"] {
        dashboard.says(&format!("/trees/{prefix}"), &[WORKED_TREE]);
        dashboard.says(&format!("/trees?search={prefix}"), &[WORKED_TREE]);
        assert!(dashboard.store.run(&["traces", "--tree", prefix]).starts_with(WORKED_TREE));
    }
    let refusal = dashboard.store.fail(&["traces", "--tree", "0000"]);
    assert!(refusal.contains("more than one id") && refusal.contains(FAILED_TREE), "{refusal}");
}

#[test]
fn lists_are_sorted_and_cover_any_range() {
    let dashboard = Dashboard::of_scene().with_work();
    let minute = "since=2026-09-21T14:13:00Z&until=2026-09-21T16:14:00%2B02:00";
    for (query, trees) in [
        ("sort=duration", &[WORKED_TREE, ANSWERED_TREE, FAILED_TREE, HOSTILE_TREE][..]),
        ("sort=oldest&bot=reviewer", &[ANSWERED_TREE, FAILED_TREE]),
        ("sort=tokens&skip=1&until=2026-09-22", &[]),
        (minute, &[WORKED_TREE]),
    ] {
        assert_eq!(dashboard.listed(&format!("/panels/trees?{query}")), trees, "{query}");
    }
    assert_eq!(dashboard.listed(&format!("/handoffs?{minute}")), [""; 0]);
    dashboard.says(&format!("/panels/charts?{minute}"), &["Requests 1", "14:13:00 14:14:00"]);
    assert_eq!(dashboard.get("/trees?since=soon").status(), 400);
}

#[test]
fn the_command_line_takes_and_gives_local_times() {
    let dashboard = Dashboard::of_scene().with_work();
    let arguments = ["traces", "--since", "2026-09-21 23:13", "--until", "2026-09-21T23:14"];
    let drawn = stdout_of(dashboard.store.command(arguments).env("TZ", "JST-9").output().unwrap());
    let headings = matches(r"(?m)^(\w{16}) .* 2026-09-21T23:13:20\+09:00$", &drawn);
    assert_eq!(headings, [WORKED_TREE], "{drawn}");
    assert!(!drawn.contains(ANSWERED_TREE), "{drawn}");
}

#[test]
fn csv_holds_no_formula() {
    let query = format!("SELECT reply FROM trees WHERE tree_id = '{HOSTILE_TREE}'");
    assert_eq!(Dashboard::of_scene().markup(&format!("/sql.csv?query={query}")), "reply\n'=1+1\n");
}
