//! The team's limits, with the stand-in as the model and as every bot's API.

use std::io::{BufRead, BufReader};

use reqwest::blocking::{RequestBuilder, Response};
use serde_json::Value;
use swarm_gateway::{CancelTarget, ControlFolder, Limits, Model};

use super::fixture::{Fixture, eventually};
use super::stand_in::StandIn;

const CALL: &str = "http://c.site.test/v1/chat/completions";

/// `ada` takes handoffs at a.site.test and `bob` at b.site.test. The model is c.site.test.
fn team(limits: Limits) -> Fixture {
    let mut fixture = Fixture::prepare(StandIn::start("127.0.0.1:0"), &[]);
    for (name, host) in [("ada", "a"), ("bob", "b")] {
        fixture.add_bot(name, "127.0.0.1:0", &["host: '*.site.test', port: 80"]);
        let bot = fixture.config.bots.get_mut(name).unwrap();
        bot.api = format!("http://{host}.site.test").parse().ok();
        bot.model = Some(Model { url: "http://c.site.test".parse().unwrap(), name: "any".into() });
    }
    std::fs::create_dir(fixture.path("control")).unwrap();
    (fixture.config.control_folder, fixture.config.limits) = (Some("control".into()), limits);
    fixture.save();
    fixture.run();
    fixture
}

fn post(fixture: &Fixture, bot: &str, session: &str, url: &str) -> RequestBuilder {
    fixture.client_trusting(bot, "ca.pem").post(url).header("x-swarm-session", session)
}

/// Starts a handoff that stays open for as long as the reply is kept.
fn hand(fixture: &Fixture, bot: &str, session: &str, host: &str, new_session: &str) -> Response {
    let request = post(fixture, bot, session, &format!("http://{host}.site.test/stream"));
    request.header("x-hermes-session-id", new_session).send().unwrap()
}

/// The limit that refused a call, if one did.
fn refusal(reply: Response) -> Option<String> {
    let body: Value = (reply.status() == 403).then(|| reply.json().unwrap())?;
    Some(body["error"]["code"].as_str().unwrap().into())
}

fn call_model(fixture: &Fixture, bot: &str, session: &str) -> Option<String> {
    refusal(post(fixture, bot, session, CALL).send().unwrap())
}

#[test]
fn a_handoff_past_the_depth_is_refused_with_the_reason_and_recorded() {
    let fixture = team(Limits { handoff_depth: 2, ..Limits::default() });
    let _open = [hand(&fixture, "ada", "p", "b", "1"), hand(&fixture, "bob", "1", "a", "2")];
    let refused: Value = hand(&fixture, "ada", "2", "b", "3").json().unwrap();
    assert!(refused["error"]["message"].as_str().unwrap().contains("already 2 handoffs deep"));
    assert!(fixture.logged("denied").contains("handoff-depth"));
    let seen = fixture.server.take();
    assert_eq!(seen.len(), 2);
    assert_eq!(seen[0].header("x-swarm-session"), None);
}

#[test]
fn a_receiver_is_stopped_when_its_caller_hangs_up_and_not_when_it_has_answered() {
    let fixture = team(Limits::default());
    let answered = post(&fixture, "ada", "p", "http://b.site.test/").send().unwrap();
    assert_eq!(answered.text().unwrap(), "ok");
    let named = fixture.server.take()[0].header("x-hermes-session-id").unwrap().to_owned();

    drop(hand(&fixture, "ada", "p", "b", "1"));
    assert_eq!(eventually(|| call_model(&fixture, "bob", "1")), "caller-gone");
    assert_eq!(call_model(&fixture, "bob", &named), None);
}

#[test]
fn cancel_cuts_what_is_open_and_refuses_what_follows() {
    let fixture = team(Limits::default());
    let _handoff = hand(&fixture, "ada", "p", "b", "1");
    let streaming = post(&fixture, "bob", "1", "http://c.site.test/stream").send().unwrap();
    let mut lines = BufReader::new(streaming).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "first");

    let control = ControlFolder(fixture.path("control"));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let reached = runtime.block_on(control.cancel(&CancelTarget::Ids(vec!["p".into()]))).unwrap();

    assert_eq!(Vec::from_iter(reached.keys()), ["ada", "bob"]);
    let error = lines.next().unwrap().unwrap_err().into_inner().unwrap();
    assert!(!error.downcast::<reqwest::Error>().unwrap().is_timeout());
    assert_eq!(call_model(&fixture, "ada", "p").unwrap(), "cancelled");
    assert_eq!(call_model(&fixture, "bob", "another"), None);
}

#[test]
fn a_days_budget_is_spent_by_stated_usage_and_outlasts_the_gateway() {
    let mut limits = Limits::default();
    limits.daily_budget.tokens = Some(150);
    let mut fixture = team(limits);
    for session in ["p", "q"] {
        assert_eq!(call_model(&fixture, "ada", session), None);
    }
    let control = ControlFolder(fixture.path("control"));
    eventually(|| {
        control.spending().unwrap().get("ada").filter(|it| it.spent.tokens == 200).copied()
    });

    fixture.restart();

    assert_eq!(call_model(&fixture, "ada", "r").unwrap(), "daily-budget");
    assert_eq!(call_model(&fixture, "bob", "s"), None);
}

#[test]
fn a_call_of_unstated_length_whose_reply_states_no_usage_still_spends_the_budget() {
    let mut limits = Limits::default();
    limits.request_budget.tokens = Some(1000);
    let fixture = team(limits);
    let prompt = reqwest::blocking::Body::new(std::io::Cursor::new([b'x'; 4000]));
    let call = post(&fixture, "ada", "p", "http://c.site.test/v1/other").body(prompt);
    assert_eq!(call.send().unwrap().text().unwrap(), "ok");
    assert_eq!(call_model(&fixture, "ada", "p").unwrap(), "request-budget");
}
