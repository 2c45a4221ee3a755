//! The team behind `swarm demo`.

use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::script::{Bot, BotIndex, Call, Cast, Conversation, Delivery, Handoff, Turn};
use crate::{Export, Simulation, Team};

const RESEARCHER: BotIndex = 0;
const REVIEWER: BotIndex = 1;
const CRITIC: BotIndex = 2;

/// Four requests to three unmodified Hermes bots, the last of which ends a second before `now`.
///
/// In order: a single handoff, a failed one, a fan-out, and a chain across all three bots.
pub fn demo(now: SystemTime) -> Vec<Export> {
    let seed = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let play = |start| {
        let team = Team { start, concurrency: 1, ..Team::new(seed) };
        let requests = [single(), failed(), fan_out(), chain()];
        Simulation::new(team, cast(), requests.into_iter())
    };
    // A rehearsal shows how long the work takes.
    let mut rehearsal = play(SystemTime::UNIX_EPOCH);
    rehearsal.by_ref().for_each(drop);
    let length_ns = rehearsal.take_truth().turns.iter().map(|turn| turn.end_ns).max();
    play(now - Duration::from_nanos(length_ns.unwrap_or(0)) - Duration::from_secs(1)).collect()
}

fn cast() -> Cast {
    let bot = |name: &str, duty| Bot {
        name: name.to_owned(),
        system_prompt: format!("You are {name}, one of three bots. {duty}"),
        clock_offset_ns: 0,
    };
    let bots = vec![
        bot("researcher", "Find the facts, and have a teammate check what matters."),
        bot("reviewer", "Check claims against their sources before you approve them."),
        bot("critic", "Look for what could go wrong, and say it briefly."),
    ];
    Cast { bots, tool_schemas: Vec::new() }
}

fn single() -> Conversation {
    let check = vec![
        read("CHANGELOG.md", "2.4.0: adds CSV export; removes the --legacy-auth flag."),
        read("notes/2.4.md", "New in 2.4: export any report as CSV."),
    ];
    let review = ask(
        REVIEWER,
        "Check the 2.4 release notes against the changelog.",
        vec![check],
        "One gap: the notes do not say that --legacy-auth is gone.",
    );
    let reply = "Not yet. They need a line on the removal of --legacy-auth.";
    vec![Turn::new(RESEARCHER, "Are the 2.4 release notes ready?", vec![vec![review]], reply)]
}

fn failed() -> Conversation {
    let draft = read("drafts/pricing.md", "Team plan: $12 a seat, billed yearly. No free tier.");
    let refused = Handoff::new(CRITIC, "What would put buyers off this page?", Delivery::Refused);
    let rounds = vec![vec![draft], vec![refused.into()]];
    let reply = "I could not reach the critic, so the page has had no second opinion.";
    vec![Turn::new(REVIEWER, "Get a second opinion on the pricing page.", rounds, reply)]
}

fn fan_out() -> Conversation {
    let plan = read("plans/postgres.md", "Replicate to 17, pause writes, then switch over.");
    let review = ask(
        REVIEWER,
        "Is the Postgres 17 upgrade plan complete?",
        vec![vec![plan]],
        "Yes. Every step has an owner, and the switch was rehearsed on staging.",
    );
    let risks = ask(
        CRITIC,
        "What is the worst risk in upgrading Postgres on Friday?",
        Vec::new(),
        "A slow query plan may show only under Monday's load, when it is too late to go back.",
    );
    let reply = "The plan is sound, but do it on Tuesday, so that real load tests it at once.";
    let rounds = vec![vec![review, risks]];
    vec![Turn::new(RESEARCHER, "Should we upgrade Postgres on Friday?", rounds, reply)]
}

fn chain() -> Conversation {
    let logs = Call::Tool {
        name: "search_files",
        arguments: json!({"path": "logs/checkout", "pattern": "ERROR"}),
        result: "14:02:11 ERROR connection pool exhausted (20 of 20), 1,884 times".to_owned(),
    };
    let challenge = ask(
        CRITIC,
        "We blame the outage on a smaller connection pool. What else could explain it?",
        Vec::new(),
        "A traffic spike could, but traffic was flat and the rollback cured it. The cause holds.",
    );
    let deploy = read("deploys/0412.diff", "-pool_size = 200\n+pool_size = 20");
    let review = ask(
        REVIEWER,
        "Checkout ran out of database connections at 14:02. Please confirm the cause.",
        vec![vec![deploy], vec![challenge]],
        "Confirmed: the 14:00 deploy cut the pool from 200 to 20. The critic agrees.",
    );
    let reply = "A typo in the 14:00 deploy cut the database pool from 200 connections to 20.";
    let rounds = vec![vec![logs], vec![review]];
    vec![Turn::new(RESEARCHER, "Why did checkout go down yesterday?", rounds, reply)]
}

fn ask(bot: BotIndex, message: &str, rounds: Vec<Vec<Call>>, reply: &str) -> Call {
    Handoff::new(bot, message, Delivery::Answered(Turn::new(bot, message, rounds, reply))).into()
}

fn read(path: &str, text: &str) -> Call {
    Call::Tool { name: "read_file", arguments: json!({"path": path}), result: text.to_owned() }
}
