//! What heartbeats show, and what their absence does. Times are seconds after the epoch.

use serde_json::{Value, json};
use swarm_model::heartbeat::Health;
use swarm_simulator::handmade::{agent, tool};
use swarm_stitcher::findings::Rule;
use swarm_store::Heartbeats;

use super::*;

fn at(seconds: i64) -> Nanos {
    EPOCH + seconds * SECOND
}

impl Stitched {
    fn heartbeats(&self) -> &Heartbeats {
        self.index.store().heartbeats()
    }

    /// A heartbeat of the bot `solo`.
    fn beat(&self, seconds: i64, mut heartbeat: Value) {
        heartbeat["bot"] = "solo".into();
        self.heartbeats().record(serde_json::from_value(heartbeat).unwrap(), at(seconds)).unwrap();
    }

    fn listen(&self, seconds: std::ops::RangeInclusive<i64>) {
        seconds.for_each(|second| self.heartbeats().note_listening(at(second)));
    }

    /// That bot's health, and the rules of all the findings.
    fn judged(&self, seconds: i64) -> (Option<Health>, Vec<Rule>) {
        let findings = self.reader.findings(0, at(seconds)).unwrap();
        let health = self.reader.health(at(seconds)).unwrap()[0].health;
        (health, findings.iter().map(|finding| finding.rule).collect())
    }
}

#[test]
fn a_bot_is_down_when_its_heartbeats_end_unless_it_was_stopped() {
    let team = Stitched::of(&[]);
    team.beat(0, json!({"health": "idle"}));
    team.listen(0..=19);
    assert_eq!(team.judged(19), (Some(Health::Idle), vec![]));
    team.listen(20..=21);
    assert_eq!(team.judged(21), (Some(Health::Down), vec![Rule::BotDown]));

    team.heartbeats().record_stop("solo", at(22)).unwrap();
    team.beat(23, json!({"health": "down"}));
    team.listen(22..=99);
    assert_eq!(team.judged(99), (Some(Health::Stopped), vec![]));
}

#[test]
fn silence_is_not_held_against_a_bot_while_nobody_listened() {
    let team = Stitched::of(&[]);
    team.beat(0, json!({"health": "idle"}));
    assert_eq!(team.judged(60), (None, vec![Rule::NotTraced]));
    team.listen(60..=70);
    assert_eq!(team.judged(70), (None, vec![]));
    // The machine has slept.
    assert_eq!(team.judged(3600), (None, vec![]));
    team.listen(3600..=3621);
    assert_eq!(team.judged(3621), (Some(Health::Down), vec![Rule::BotDown]));
}

#[test]
fn a_bot_that_keeps_crashing_has_one_outage_until_it_answers() {
    let team = Stitched::of(&[]);
    for (second, health) in (0..).zip(["down", "starting", "down", "starting"]) {
        team.beat(second, json!({"health": health}));
        let found = team.reader.findings(0, at(second)).unwrap();
        assert_eq!((found[0].rule, found[0].time), (Rule::BotDown, at(0)));
    }
    team.beat(4, json!({"health": "idle"}));
    assert_eq!(team.judged(4), (Some(Health::Idle), vec![]));
}

#[test]
fn a_bot_is_stuck_when_it_does_not_answer_or_its_request_makes_no_progress() {
    let own = open(agent(1, "go", ""));
    let step = |id, start| open(tool(id, "wait", &json!(id), &json!("")).during(start, 0.0));
    let team = Stitched::of(&[step(2, 1.0).under(&own), own.clone()]);
    team.beat(600, json!({"health": "busy"}));
    assert_eq!(team.judged(600), (Some(Health::Busy), vec![]));
    team.beat(1000, json!({"health": "busy"}));
    assert_eq!(team.judged(1000), (Some(Health::Stuck), vec![Rule::BotStuck]));
    team.add(&[step(3, 999.0).under(&own)]);
    assert_eq!(team.judged(1000), (Some(Health::Busy), vec![]));
    team.beat(1001, json!({"health": "stuck"}));
    assert_eq!(team.judged(1001), (Some(Health::Stuck), vec![Rule::BotStuck]));
}

#[test]
fn a_long_turn_is_busy_between_its_steps_until_the_last_one_is_long_past() {
    let own = open(agent(1, "go", ""));
    let step = tool(2, "work", &json!(2), &json!("done")).during(10.0, 990.0).under(&own);
    let team = Stitched::of(&[step, own]);
    team.beat(1000, json!({"health": "busy"}));
    assert_eq!(team.judged(1000), (Some(Health::Busy), vec![]));
    team.beat(2000, json!({"health": "busy"}));
    assert_eq!(team.judged(2000).0, Some(Health::Stuck));
}

#[test]
fn a_bot_whose_spans_do_not_arrive_is_alive_and_not_traced() {
    let team = Stitched::of(&[]);
    team.beat(0, json!({"health": "busy", "traced": false}));
    assert_eq!(team.judged(1), (Some(Health::Busy), vec![Rule::NotTraced]));
}

#[test]
fn a_routine_that_is_overdue_is_missed_unless_its_bot_was_stopped() {
    let team = Stitched::of(&[]);
    let due =
        json!({"health": "idle", "routines": [{"name": "digest", "next_run": EPOCH_SECONDS}]});
    team.beat(100, due.clone());
    assert_eq!(team.judged(100).1, []);
    team.beat(200, due);
    assert_eq!(team.judged(200).1, [Rule::RoutineMissed]);
    team.listen(200..=300);
    assert_eq!(team.judged(300).1, [Rule::BotDown, Rule::RoutineMissed]);
    team.heartbeats().record_stop("solo", at(300)).unwrap();
    assert_eq!(team.judged(300).1, []);
}

#[test]
fn an_idle_bot_is_not_silent_and_one_that_is_long_gone_is_forgotten() {
    let regular = (1..=20).flat_map(|id| turn(id, "solo", ("go", "ok"), (id as f64, 21.0)));
    let others = turn(99, "other", ("go", "ok"), (7200.0, 7201.0));
    let team = Stitched::of(&Vec::from_iter(regular.chain(others)));
    assert_eq!(team.reader.findings(0, at(7300)).unwrap()[0].rule, Rule::BotSilent);
    team.beat(7300, json!({"health": "idle"}));
    assert_eq!(team.judged(7300), (Some(Health::Idle), vec![]));

    team.heartbeats().forget_expired(EPOCH + 15 * DAY).unwrap();
    assert_eq!(team.reader.health(at(7300)).unwrap(), []);
}
