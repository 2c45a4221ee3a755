use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use swarm_model::Prices;
use swarm_model::time::MINUTE;

use super::*;
use crate::config::{Budget, Limits};
use crate::policy::Refusal;

/// A ledger whose clock the test moves. A turn is written `BOT SESSION`, or `BOT` with no label.
struct Team {
    ledger: Arc<Ledger>,
    limits: Limits,
    minutes: Arc<AtomicI64>,
}

impl Team {
    fn new(limits: Limits) -> Self {
        let minutes = Arc::<AtomicI64>::default();
        let clock = minutes.clone();
        let ledger = Ledger::new(BTreeMap::new(), move || clock.load(Ordering::SeqCst) * MINUTE);
        Self { ledger, limits, minutes }
    }

    fn caller<'a>(&'a self, turn: &'a str) -> Caller<'a> {
        let mut words = turn.split(' ');
        let (bot, session, turn) = (words.next().unwrap(), words.next(), words.next());
        let label = session.map(|it| Label { session: it.into(), turn: turn.map(String::from) });
        Caller { bot, label, limits: &self.limits }
    }

    fn hand(&self, from: &str, to: &str) -> Result<Handoff, Refusal> {
        let (receiver, session) = to.split_once(' ').unwrap();
        self.ledger.begin_handoff(self.caller(from), receiver, session.into())
    }

    fn cancel(&self, id: &str) -> Result<CancelledTurns, Ambiguous> {
        self.ledger.cancel(CancelTarget::Ids(vec![id.into()]))
    }

    /// Makes a model call, and returns the rule that refused it, or "".
    fn spend(&self, turn: &str, tokens: u64) -> String {
        let call = self.ledger.begin_model_call(self.caller(turn));
        rule(call.map(|call| call.charge(Spent { tokens, usd: tokens as f64 / 100.0 })))
    }
}

fn rule<T>(outcome: Result<T, Refusal>) -> String {
    outcome.err().map(|refusal| refusal.rule).unwrap_or_default()
}

#[test]
fn a_chain_ends_at_its_depth_whether_or_not_its_bots_label_their_calls() {
    for [first, second, third] in [["a p", "b 1", "a 2"], ["a", "b", "a"]] {
        let team = Team::new(Limits { handoff_depth: 2, ..Limits::default() });
        let _open = [team.hand(first, "b 1").unwrap(), team.hand(second, "a 2").unwrap()];
        assert_eq!(rule(team.hand(third, "b 3")), "handoff-depth");
        assert_eq!(rule(team.hand("a another-person", "b 4")), "");
    }
}

#[test]
fn handoffs_are_counted_across_a_request_and_afresh_for_each_message_of_a_session() {
    let team = Team::new(Limits { handoffs: 2, ..Limits::default() });
    let _open = [team.hand("a p first", "b 1").unwrap(), team.hand("b 1 any", "c 2").unwrap()];
    assert_eq!(rule(team.hand("a p first", "c 3")), "handoff-count");
    assert_eq!(rule(team.hand("a p second", "c 3")), "");
}

#[test]
fn a_turn_that_keeps_asking_for_refused_handoffs_is_ended() {
    let team = Team::new(Limits { handoff_depth: 0, ..Limits::default() });
    let reply_with_five_handoffs = || {
        (0..5).for_each(|_| assert_eq!(rule(team.hand("a p first", "b 1")), "handoff-depth"));
        team.spend("a p first", 1)
    };
    assert_eq!([(); 3].map(|()| reply_with_five_handoffs()), ["", "", "handoff-retries"]);
    assert_eq!(team.spend("a p second", 1), "");
}

#[test]
fn a_bot_that_is_full_of_handoffs_still_works_for_a_person() {
    let team = Team::new(Limits { open_handoffs: 1, ..Limits::default() });
    let open = team.hand("a p", "b 1").unwrap();
    assert_eq!(rule(team.hand("c q", "b 2")), "bot-busy");
    assert_eq!(team.spend("b person", 1), "");
    drop(open);
    assert_eq!(rule(team.hand("c q", "b 2")), "");
}

#[test]
fn work_stops_below_a_caller_that_has_gone_but_not_after_an_answer() {
    let team = Team::new(Limits::default());
    let (gone, _below) = (team.hand("a p", "b 1").unwrap(), team.hand("b 1", "c 2").unwrap());
    team.hand("a p", "c 3").unwrap().is_answered = true;
    drop(gone);
    let rules = ["a p", "b 1", "c 2", "c 3"].map(|turn| team.spend(turn, 1));
    assert_eq!(rules, ["", "caller-gone", "caller-gone", ""]);
    assert_eq!(rule(team.hand("c 2", "a 4")), "caller-gone");
}

#[test]
fn cancelling_any_session_of_a_request_ends_all_of_it_and_nothing_else() {
    for session in ["p", "one", "2"] {
        let team = Team::new(Limits::default());
        let _open = [team.hand("a p one", "b 1").unwrap(), team.hand("b 1", "c 2").unwrap()];
        team.spend("d other", 1);
        let cancelled = serde_json::json!(team.cancel(session).unwrap());
        assert_eq!(cancelled, serde_json::json!({ "a": ["one"], "b": ["1"], "c": ["2"] }));
        let rules = ["a p one", "b 1", "c", "d other", "a p two"].map(|turn| team.spend(turn, 1));
        assert_eq!(rules, ["cancelled", "cancelled", "cancelled", "", ""]);
        assert!(team.cancel("unknown").unwrap().is_empty());
    }
}

#[test]
fn a_requests_budget_covers_every_bot_and_their_shells() {
    let tokens = Budget { tokens: Some(100), usd: None };
    for request_budget in [tokens, Budget { tokens: None, usd: Some(1.0) }] {
        let team = Team::new(Limits { request_budget, ..Limits::default() });
        team.spend("a p", 50);
        let _open = team.hand("a p", "b 1").unwrap();
        assert_eq!(team.spend("b", 50), "");
        assert_eq!(["b", "b 1", "a p"].map(|turn| team.spend(turn, 1)), ["request-budget"; 3]);
        assert_eq!(rule(team.hand("a p", "b 2")), "request-budget");
        assert_eq!(team.spend("a q", 1), "");
    }
}

#[test]
fn a_process_in_the_background_gets_no_new_budget_however_it_spaces_its_calls() {
    for pause_minutes in [4, 11, 600] {
        let request_budget = Budget { tokens: Some(100), usd: None };
        let team = Team::new(Limits { request_budget, ..Limits::default() });
        team.spend("a p", 20);
        let rules = [(); 6].map(|()| {
            team.minutes.fetch_add(pause_minutes, Ordering::SeqCst);
            team.spend("a", 20)
        });
        assert_eq!(rules, ["", "", "", "", "request-budget", "request-budget"]);
        assert_eq!(team.spend("a q", 1), "");
    }
}

#[test]
fn a_cancellation_holds_a_process_that_keeps_calling_but_not_a_script_that_runs_later() {
    let team = Team::new(Limits::default());
    team.spend("a p", 1);
    team.cancel("p").unwrap();
    let rules = [9, 18, 29].map(|minute| {
        team.minutes.store(minute, Ordering::SeqCst);
        team.spend("a", 1)
    });
    assert_eq!(rules, ["cancelled", "cancelled", ""]);
}

#[test]
fn a_turn_is_cancelled_before_its_first_call_and_no_other_of_its_session_is() {
    let team = Team::new(Limits::default());
    let others = ["b p theirs", "a p earlier", "a"];
    assert_eq!(others.map(|turn| team.spend(turn, 1)), [""; 3]);
    let label = team.caller("a p new").label.unwrap();
    let cancelled = team.ledger.cancel(CancelTarget::FirstTurn { bot: "a".into(), label });
    assert_eq!(serde_json::json!(cancelled.unwrap()), serde_json::json!({ "a": ["new"] }));
    assert_eq!(team.spend("a", 1), "");
    assert_eq!(team.spend("a p new", 1), "cancelled");
    assert_eq!(others.map(|turn| team.spend(turn, 1)), [""; 3]);
}

#[test]
fn a_session_name_that_two_bots_use_cancels_nothing() {
    let team = Team::new(Limits::default());
    let turns = ["a main one", "b main two"];
    assert_eq!(turns.map(|turn| team.spend(turn, 1)), [""; 2]);
    assert_eq!(team.cancel("main").unwrap_err().bots, ["a", "b"]);
    assert_eq!(turns.map(|turn| team.spend(turn, 1)), [""; 2]);
}

#[test]
fn a_person_who_resumes_the_session_of_a_handoff_starts_a_request_of_their_own() {
    let team = Team::new(Limits { handoff_depth: 1, ..Limits::default() });
    let timed_out = team.hand("a p", "b 1").unwrap();
    team.spend("b 1 handed", 1);
    drop(timed_out);
    assert_eq!(["b 1 handed", "b 1 resumed"].map(|turn| team.spend(turn, 1)), ["caller-gone", ""]);
    assert_eq!(rule(team.hand("b 1 resumed", "a 2")), "");
}

#[test]
fn a_days_budget_holds_under_any_label_and_across_a_restart_until_the_next_day() {
    let daily_budget = Budget { tokens: Some(100), usd: None };
    let mut team = Team::new(Limits { daily_budget, ..Limits::default() });
    team.spend("a p", 100);
    let clock = team.minutes.clone();
    team.ledger =
        Ledger::new(team.ledger.spending(), move || clock.load(Ordering::SeqCst) * MINUTE);
    assert_eq!(["a made-up", "b q"].map(|turn| team.spend(turn, 1)), ["daily-budget", ""]);
    team.minutes.store(24 * 60, Ordering::SeqCst);
    assert_eq!(team.spend("a p", 1), "");
}

fn metered(is_stream: bool, reply: &str) -> Spent {
    let own = r#"{"usual": {"input": 1e6, "output": 0}, "dear": {"input": 0, "output": 1e7}}"#;
    let mut meter = Meter::default();
    meter.request_bytes.store(400, Ordering::Relaxed);
    meter.is_stream = is_stream;
    reply.as_bytes().chunks(7).for_each(|chunk| meter.read(chunk));
    meter.finish(&Prices::new(serde_json::from_str(own).unwrap()), "usual", 0)
}

#[test]
fn usage_is_read_from_a_reply_or_a_stream_and_priced_by_the_model_that_answered() {
    let usage = r#""usage": {"prompt_tokens": 7, "completion_tokens": 2}"#;
    assert_eq!(metered(false, &format!("{{\n{usage}\n}}")), Spent { tokens: 9, usd: 7.0 });
    let stream = format!("data: {{\"model\": \"dear\"}}\r\n\r\ndata:{{{usage}}}\n\ndata: [DONE]");
    assert_eq!(metered(true, &stream), Spent { tokens: 9, usd: 20.0 });
    let wrapped = r#"data: {"response": {"usage": {"input_tokens": 3, "output_tokens": 1}}}"#;
    assert_eq!(metered(true, wrapped).tokens, 4);
}

#[test]
fn a_reply_that_states_no_usage_is_not_free() {
    assert_eq!(metered(true, "data: {}\n\ndata: {}\n\n"), Spent { tokens: 102, usd: 100.0 });
    assert_eq!(metered(false, "not JSON").tokens, 102);
}
