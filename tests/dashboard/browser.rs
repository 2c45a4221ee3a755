//! The pages in headless Chromium. Each test is the function of its name in `browser.py`.

use prost::Message;
use swarm_simulator::handmade::{agent, request, span};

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

macro_rules! on_the_scene {
    ($($test:ident),+ $(,)?) => {$(
        #[test]
        #[ignore = "needs Chromium and Playwright"]
        fn $test() {
            let store = Store::new();
            drive(stringify!($test), &store, &scene::collect(&store));
        }
    )+};
}

on_the_scene![
    the_team_page_leads_to_a_failed_handoff_and_its_message,
    a_new_tree_arrives_without_a_reload,
    a_tree_is_read_by_keyboard,
    a_query_is_run_charted_and_downloaded,
    trace_text_stays_text,
    the_theme_is_kept,
];

#[test]
#[ignore = "needs Chromium and Playwright"]
fn an_empty_page_fills_with_the_first_span() {
    let store = Store::new();
    drive("an_empty_page_fills_with_the_first_span", &store, &store.collect());
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_link_opens_the_end_of_a_long_tree() {
    let (store, root) = (Store::new(), agent(1, "Go on and on.", "Done.").during(0.0, 3000.0));
    let step = |id: u64| {
        span(id, &format!("<b>{id}</b></noscript>")).under(&root).during(id as f64, id as f64 + 0.5)
    };
    let collector = store.collect();
    collector.send(&request(&Vec::from_iter((2..=2500).map(step).chain([root.clone()]))));
    drive("a_link_opens_the_end_of_a_long_tree", &store, &collector);
}
