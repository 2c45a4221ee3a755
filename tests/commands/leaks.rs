//! What leaves the collector: the dashboard's cookie, the webhook's posts, and JSON.

use std::sync::Arc;

use axum::routing::post;
use axum::{Json, Router};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::Value;
use swarm_simulator::handmade::{EPOCH_SECONDS, agent, request, span};

use super::{store_of, team};
use crate::export::stand_in::serve;
use crate::support::{Store, python, stdout_of, wait_until};

#[test]
fn the_dashboards_cookie_is_not_the_token_and_opens_no_api() {
    let store = Store::new();
    let (collector, token) = (store.collect(), store.operator_token());
    let browser =
        reqwest::blocking::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let signed_in =
        browser.build().unwrap().get(format!("{}/?token={token}", collector.ui)).send().unwrap();
    let cookie = signed_in.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    assert!(!cookie.contains(token.trim()));

    let key = cookie.split_once('=').unwrap().1;
    let status = |request: reqwest::blocking::RequestBuilder| request.send().unwrap().status();
    assert_eq!(status(collector.get("/trees").header("cookie", cookie)), 200);
    assert_eq!(status(collector.get("/api/trees").header("cookie", cookie)), 401);
    assert_eq!(status(collector.get("/api/trees").bearer_auth(key)), 401);
    assert_eq!(status(collector.get(&format!("/?token={key}"))), 401);
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn what_a_browser_sends_to_another_port_opens_nothing() {
    let store = store_of(&team());
    let _collector = store.collect();
    stdout_of(python("commands/other_port.py").arg(store.run(&["ui"]).trim()).output().unwrap());
}

#[test]
fn json_escapes_what_a_terminal_would_act_on() {
    let message = "a\u{9b}2J\u{202e}b";
    let store = store_of(&[agent(1, message, "Done.")]);
    let commands: [&[&str]; 4] = [
        &["traces", "--json"],
        &["traces", "--json", "--tree", "0000000000000001"],
        &["sql", "--json", "SELECT message FROM trees"],
        &["export", "atif", "--tree", "0000000000000001"],
    ];
    for command in commands {
        let json = store.run(command);
        assert!(json.contains(r"a\u009b2J\u202eb") && !json.contains(message), "{command:?}");
    }
    assert_eq!(store.value("SELECT message FROM trees"), message);
}

#[test]
fn a_failing_webhook_shows_and_equal_denials_are_one_post() {
    // Nothing while it is down.
    let posts = Arc::new(Mutex::new(None::<Vec<Value>>));
    let received = posts.clone();
    let (url, _runtime) = serve(Router::new().fallback(post(async move |Json(alert)| {
        let taken = received.lock().as_mut().map(|posts| posts.push(alert));
        taken.ok_or(StatusCode::BAD_GATEWAY)
    })));
    let store = Store::new().with("SWARM_WEBHOOK", url);
    let collector = store.collect();
    let now = swarm_model::time::now() as f64 / 1e9 - EPOCH_SECONDS;
    let denials = Vec::from_iter((1..=200).map(|id| {
        let denial = span(id, "swarm.denial").with("swarm.denial.host", "paste.example");
        denial.in_trace(id.into()).during(now - 1.0, now - 1.0)
    }));
    collector.send(&request(&denials));

    let metrics = || collector.get("/metrics").send().unwrap().text().unwrap();
    wait_until("the failure shows", || metrics().contains("swarm_webhook_failing 1"));
    assert!(store.run(&["store", "--json"]).contains("it answered 502"));
    *posts.lock() = Some(Vec::new());
    wait_until("all is posted", || metrics().contains("swarm_webhook_backlog_findings 0"));
    assert_eq!(posts.lock().as_ref().unwrap().len(), 1);
}
