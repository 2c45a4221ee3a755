//! The pages in headless Chromium. Each test is the function of its name in `browser.py`.

use std::time::SystemTime;

use prost::Message;
use serde_json::json;
use swarm_simulator::Demo;
use swarm_simulator::handmade::{agent, request, tool};

use super::scene::{self, MARKUP, ago};
use crate::support::{Collector, Store, python, stdout_of};

fn drive(test: &str, store: &Store, collector: &Collector) {
    let late = agent(0x50, "A late request.", "Done.").of("latecomer").in_trace(8);
    let late = request(&[late.during(ago(2.0), ago(1.0))]).encode_to_vec();
    let mut command = python("dashboard/browser.py");
    command.arg(test).env("DASHBOARD", scene::address(store)).env("MARKUP", MARKUP);
    command.env("COLLECTOR", &collector.http).env("LATE_TREE", store.file("late.pb", late));
    stdout_of(command.output().unwrap());
}

macro_rules! in_a_browser {
    ($collect:path: $($test:ident),+ $(,)?) => {$(
        #[test]
        #[ignore = "needs Chromium and Playwright"]
        fn $test() {
            let store = Store::new();
            drive(stringify!($test), &store, &$collect(&store));
        }
    )+};
}

in_a_browser![scene::collect:
    the_team_page_leads_to_a_failed_handoff_and_its_message,
    a_new_tree_arrives_without_a_reload,
    a_tree_is_read_by_keyboard,
    a_query_is_run_charted_and_downloaded,
    trace_text_stays_text,
    the_theme_is_kept,
    a_list_is_sorted_and_read_by_keyboard,
    a_bar_of_a_chart_leads_to_its_trees,
];

in_a_browser![collect_work:
    markdown_is_rendered_and_does_nothing,
    a_step_is_unfolded_copied_and_widened,
    times_are_shown_and_typed_in_the_local_zone,
];

in_a_browser![collect_demo:
    a_problem_leads_to_its_example,
    a_change_leads_to_what_got_worse,
    two_trees_are_aligned,
    a_session_is_read_from_start_to_end,
    a_bot_has_a_page,
    findings_and_handoffs_are_sorted,
    no_page_is_wider_than_a_phone,
];

fn collect_demo(store: &Store) -> Collector {
    let collector = store.collect();
    collector.send(&Demo::until(SystemTime::now()).spans);
    collector
}

fn collect_work(store: &Store) -> Collector {
    let collector = store.collect();
    collector.send(&request(&scene::worked()));
    collector
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn an_empty_page_fills_with_the_first_span() {
    let store = Store::new();
    drive("an_empty_page_fills_with_the_first_span", &store, &store.collect());
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_view_says_so_when_it_is_stale() {
    let shared = tempfile::TempDir::new().unwrap();
    let url = format!("file://{}", shared.path().display());
    let [host, reader] = [(); 2].map(|()| Store::new().with("SWARM_STORE", &url));
    scene::collect(&host).stop();
    let view = Collector::start(reader.command(["view", "--ui", "127.0.0.1:0"]));
    let address = scene::address(&reader);
    shared.close().unwrap();
    let mut command = python("dashboard/browser.py");
    stdout_of(
        command.arg("a_view_says_so_when_it_is_stale").env("DASHBOARD", address).output().unwrap(),
    );
    drop(view);
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_link_opens_the_end_of_a_long_tree() {
    let (store, root) = (Store::new(), agent(1, "Go on and on.", "Done.").during(0.0, 3000.0));
    let step = |id: u64| {
        let (name, arguments) =
            (format!("<b>{id}</b></noscript>"), json!({"path": format!("{id}.txt")}));
        tool(id, &name, &arguments, &json!("ok")).under(&root).during(id as f64, id as f64 + 0.5)
    };
    let collector = store.collect();
    collector.send(&request(&Vec::from_iter((2..=2500).map(step).chain([root.clone()]))));
    drive("a_link_opens_the_end_of_a_long_tree", &store, &collector);
}
