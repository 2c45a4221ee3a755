//! Limits, refusals and outages.

use std::fs;

use axum::response::IntoResponse;
use http::StatusCode;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;
use swarm_model::time::{SECOND, now};
use swarm_simulator::handmade::{EPOCH_SECONDS, agent, chat, request, span};

use super::stand_in::{KEY, POISON, StandIn, attribute};
use super::{TEAM, import, status, team};
use crate::support::{Store, wait_until};

const EXPORT: &[&str] = &["export", "langsmith"];

fn with_team() -> (StandIn, Store) {
    let target = StandIn::start();
    let store = target.store();
    import(&store, &team(60.0));
    (target, store)
}

#[test]
fn a_dry_run_and_a_selection_leave_the_rest_to_be_sent() {
    let (target, store) = with_team();
    let export = |flags: &[&str]| store.run(&[EXPORT, flags].concat());
    assert!(export(&["--dry-run"]).starts_with("would send 1 tree (5 spans)"));
    assert!(status(&store).is_null());
    assert!(export(&["--since", "1s"]).starts_with("sent 0 trees"));
    assert!(export(&["--until", "1h"]).starts_with("sent 0 trees"));
    assert!(target.held.lock().requests.is_empty());
    import(&store, &[agent(9, "Hello.", "Hi.").in_trace(9)]);
    assert!(export(&["--tree", "0000000000000005"]).starts_with("sent 1 tree (5 spans)"));
    assert_eq!(status(&store)["backlog"], 1);
}

#[test]
fn retry_after_is_honoured_within_a_command_and_by_the_next() {
    let (target, store) = with_team();
    target.use_up_rate(3);
    assert!(store.fail(&[EXPORT, &["--retry-for", "0s"]].concat()).contains("429"));
    store.run(EXPORT);
    assert_eq!(target.outline(), TEAM);
    target.assert_no_breach();
}

#[test]
fn trees_that_went_before_a_retry_are_counted() {
    let (target, store) = with_team();
    let age = (now() / SECOND) as f64 - EPOCH_SECONDS - 60.0;
    let turn = agent(9, "Hello.", "Hi.").in_trace(9).during(age, age + 1.0);
    let steps =
        Vec::from_iter((10..600).map(|id| span(id, "step").under(&turn).during(age, age + 1.0)));
    import(&store, steps.iter().chain([&turn]));
    let answers = [StatusCode::OK, StatusCode::SERVICE_UNAVAILABLE];
    target.held.lock().script.extend(answers.map(IntoResponse::into_response));
    let said = store.run(EXPORT);
    assert!(said.starts_with("sent 2 trees (596 spans)"), "{said}");
}

#[test]
fn an_old_tree_is_reported_and_can_be_shifted() {
    let target = StandIn::start();
    let store = target.store();
    import(&store, &team(90_000.0));
    assert!(store.fail(EXPORT).contains("1 tree not sent: more than a day old"));
    assert_eq!((&status(&store)["set_aside"], &status(&store)["backlog"]), (&1.into(), &0.into()));

    store.run(&[EXPORT, &["--shift-old"]].concat());
    assert_eq!(target.outline(), TEAM);
    let [ann, bob] = ["ann", "bob"].map(|name| target.span(name));
    assert_eq!(bob.start_time_unix_nano - ann.start_time_unix_nano, 4_000_000_000);
    assert!(attribute(&bob, "langsmith.metadata.swarm.original_start").is_some());
    target.assert_no_breach();
}

#[test]
fn a_tree_of_too_many_spans_is_reported_and_holds_up_no_other() {
    let (target, store) = with_team();
    let turn = agent(10, "Go.", "Done.").in_trace(9);
    let steps = (11..25_011).map(|id| span(id, "step").under(&turn));
    import(&store, &Vec::from_iter(steps.chain([turn.clone()])));
    assert!(
        store.fail(&[EXPORT, &["--shift-old"]].concat()).contains("1 tree not sent: too large")
    );
    assert_eq!(target.outline(), TEAM);
    target.assert_no_breach();
}

#[test]
fn a_refused_or_oversized_span_goes_without_its_content() {
    for content in [POISON.to_owned(), "word ".repeat(4_400_000)] {
        let target = StandIn::start();
        let (store, mut spans) = (target.store(), team(60.0));
        spans[3] = spans[3].clone().with("note", content);
        import(&store, &spans);
        assert!(store.run(&[EXPORT, &["--json"]].concat()).contains(r#""spans_bare": 1,"#));
        assert_eq!(target.outline(), TEAM);
        assert!(
            attribute(&target.span("bob"), "langsmith.metadata.swarm.content_refused").is_some()
        );
        assert!(attribute(&target.span("ann"), "input.value").is_some());
        assert!(!target.held.lock().breaches.contains(&StatusCode::PAYLOAD_TOO_LARGE));
    }
}

#[test]
fn nothing_is_sent_below_a_span_that_is_refused_outright() {
    let target = StandIn::start();
    let (store, mut spans) = (target.store(), team(60.0));
    spans[0].bot = POISON.into();
    spans[1..3].iter_mut().for_each(|span| span.bot = POISON.into());
    import(&store, spans.iter().chain([&agent(9, "Hello.", "Hi.").in_trace(9)]));
    let notes = store.fail(&[EXPORT, &["--shift-old"]].concat());
    assert!(notes.contains("1 tree refused") && !notes.contains(KEY), "{notes}");
    assert_eq!(target.outline(), "solo\n");
    assert_eq!(target.held.lock().spans.len(), 1);
}

#[test]
fn a_repeat_has_the_same_ids_and_is_not_counted_as_sent() {
    let (target, store) = with_team();
    store.run(EXPORT);
    target.held.lock().spans.truncate(2);
    assert!(store.run(&[EXPORT, &["--again"]].concat()).starts_with("sent 1 tree (3 spans)"));
    assert_eq!(target.outline(), TEAM);
}

#[test]
fn spans_that_the_target_drops_are_not_counted_as_sent() {
    let (target, store) = with_team();
    let partial = ExportTracePartialSuccess { rejected_spans: 2, error_message: "no room".into() };
    let answer = ExportTraceServiceResponse { partial_success: Some(partial) };
    target.held.lock().script.push_back(answer.encode_to_vec().into_response());
    assert!(store.fail(EXPORT).contains("2 spans dropped by the target"));
    assert_eq!(status(&store)["spans_sent"], 3);
}

#[test]
fn a_web_page_or_a_redirect_is_no_success() {
    let (target, store) = with_team();
    let redirect = axum::response::Redirect::temporary("/otel/v1/traces").into_response();
    for answer in [axum::response::Html("Welcome").into_response(), redirect] {
        target.held.lock().script.push_back(answer);
        assert!(store.fail(EXPORT).contains("check the endpoint"));
    }
    assert_eq!(status(&store)["backlog"], 1);
}

#[test]
fn a_rebuilt_index_repeats_nothing_and_skips_nothing() {
    // With few new trees its revision falls short of the old one, and with many it passes it.
    for new_trees in [1, 40] {
        let target = StandIn::start();
        let store = target.store().with("SWARM_EXPORT_SHIFT_OLD", "true");
        for span in team(60.0).iter().rev() {
            import(&store, [span]);
            store.run(&["traces"]);
        }
        store.run(EXPORT);
        let later = (100..).map(|id| agent(id, "Hello.", "Hi.").in_trace(id.into()));
        import(&store, &Vec::from_iter(later.take(new_trees)));
        fs::remove_file(store.folder().join("index.sqlite")).unwrap();
        store.run(EXPORT);
        assert_eq!(target.outline(), format!("{TEAM}{}", "solo\n".repeat(new_trees)));
        target.assert_no_breach();
    }
}

#[test]
fn a_dead_target_shows_in_the_metrics_holds_up_no_other_and_catches_up() {
    let (dead, alive) = (StandIn::start(), StandIn::start());
    dead.held.lock().is_down = true;
    let store = dead.store().with("SWARM_EXPORT_QUIET", "0s");
    let store = store.with("SWARM_EXPORT_OTLP", format!("{}/otel", alive.url));
    let store = store.with("SWARM_EXPORT_HEADERS", format!("x-api-key={KEY}"));
    let collector = store.collect();
    collector.send(&request(&team(60.0)));
    let metrics = || collector.get("/metrics").send().unwrap().text().unwrap();
    let label = format!(r#"target="langsmith {}/otel/v1/traces""#, dead.url);

    let failing = format!(r#"{{{label},error="it answered 503 Service Unavailable"}} 1"#);
    wait_until("the failure shows", || metrics().contains(&failing) && alive.outline() == TEAM);
    assert!(metrics().contains(&format!("swarm_export_backlog_trees{{{label}}} 1")));
    assert!(store.run(&["store"]).contains("it answered 503"));

    dead.held.lock().is_down = false;
    // These race the collector's own retry.
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| store.run(EXPORT)))));
    assert!(metrics().contains(&format!("swarm_export_spans_total{{{label}}} 5")));
    assert_eq!(dead.outline(), TEAM);
    assert!(status(&store)["last_error"].is_null());
    dead.assert_no_breach();
}

#[test]
fn the_reason_for_a_refusal_is_shown_to_the_operator_alone() {
    let (target, store) = with_team();
    for code in [StatusCode::FORBIDDEN, StatusCode::TOO_MANY_REQUESTS] {
        target
            .held
            .lock()
            .script
            .push_back((code, format!("{KEY} is over its quota")).into_response());
        let error = store.fail(&[EXPORT, &["--retry-for", "0s"]].concat());
        assert!(error.contains("is over its quota") && !error.contains(KEY), "{error}");
    }
    let collector = store.with("SWARM_EXPORT_QUIET", "1h");
    let running = collector.collect();
    let metrics = running.get("/metrics").send().unwrap().text().unwrap();
    assert!(metrics.contains("429") && !metrics.contains("quota"));
    assert!(collector.run(&["store"]).contains("quota"));
}

#[test]
fn sending_nothing_comes_with_its_reason() {
    let (_target, store) = with_team();
    store.run(EXPORT);
    let output =
        store.command([EXPORT, &["--langsmith-project", "new"]].concat()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("whatever the project"));
}

#[test]
fn a_tree_of_long_prompts_goes_in_several_steps_and_counts_once() {
    let target = StandIn::start();
    let (store, turn) = (target.store(), agent(1, "Go.", "Done."));
    let calls = (2..42).map(|id| chat(id).saying(&"word ".repeat(50_000), "Yes.").under(&turn));
    import(&store, &Vec::from_iter(calls.chain([turn.clone()])));
    assert!(store.run(&[EXPORT, &["--shift-old"]].concat()).starts_with("sent 1 tree (41 spans)"));
    assert_eq!(target.outline(), format!("solo\n{}", "  chat small\n".repeat(40)));
    let prompt = attribute(&target.span("chat small"), "gen_ai.input.messages");
    assert!(prompt.unwrap().len() > 250_000);
    let atif = store.run(&["export", "atif", "--tree", "0000000000000001"]);
    assert_eq!(atif.matches(r#""message": "Yes.""#).count(), 40);
    target.assert_no_breach();
}

#[test]
fn a_denied_call_is_no_success_at_the_target() {
    let target = StandIn::start();
    let (store, turn) = (target.store(), agent(1, "Post it.", "Posted.").during(0.0, 9.0));
    let call = swarm_simulator::handmade::tool(2, "terminal", &"curl".into(), &"".into());
    let denial = span(3, "swarm.denial").with("swarm.denial.host", "paste.example").in_trace(9);
    import(&store, &[call.under(&turn).during(1.0, 5.0), denial.during(2.0, 2.0), turn]);
    store.run(&[EXPORT, &["--shift-old"]].concat());
    let call = target.span("terminal");
    assert_eq!(call.status.unwrap().message, "policy denied a request to paste.example");
    assert!(call.events.iter().any(|event| event.name == "swarm.denial"));
    let findings = attribute(&target.span("solo"), "langsmith.metadata.swarm.findings");
    assert_eq!(findings.as_deref(), Some("policy_denial"));
    let atif = store.run(&["export", "atif", "--tree", "0000000000000001"]);
    assert!(atif.contains("policy_denial") && atif.contains(r#""host": "paste.example""#));
}
