//! The work that runs on a schedule.

use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::cast::{ANALYST, BILLING, Bot, ENGINEER};
use super::plot::{Tool, Turn, shell, tool};
use super::{ANALYST_DOWN, DAY, HOUR, MINUTE};

struct Routine {
    name: &'static str,
    bot: &'static Bot,
    message: &'static str,
    /// It runs at this time after midnight in UTC, and again after each interval.
    first_run: f64,
    interval: f64,
    work: fn(Turn, &mut StdRng) -> Turn,
}

const ROUTINES: [Routine; 3] = [
    Routine {
        name: "usage report",
        bot: &ANALYST,
        message: "Report on the last six hours of usage, and flag anything unusual.",
        first_run: 0.0,
        interval: 6.0 * HOUR,
        work: report_usage,
    },
    Routine {
        name: "reconcile payments",
        bot: &BILLING,
        message: "Match yesterday's charges against the bank's settlement file.",
        first_run: 2.0 * HOUR,
        interval: DAY,
        work: reconcile,
    },
    Routine {
        name: "backup check",
        bot: &ENGINEER,
        message: "Restore the latest backup to a scratch database, and check it.",
        first_run: 3.5 * HOUR,
        interval: DAY,
        work: check_backup,
    },
];

impl Routine {
    fn next_run(&self, time: f64) -> f64 {
        time + (self.first_run - time).rem_euclid(self.interval)
    }

    /// When its bot last could have begun a run that is over by now.
    fn last_chance(&self, now: f64) -> f64 {
        now - if self.bot.name == ANALYST.name { ANALYST_DOWN } else { 5.0 * MINUTE }
    }
}

/// Each run of the week, with its start.
pub fn runs(now: f64, random: &mut StdRng) -> Vec<(f64, Turn)> {
    let mut runs = Vec::new();
    for routine in &ROUTINES {
        let mut time = routine.next_run(now - 7.0 * DAY + HOUR);
        while time < routine.last_chance(now) {
            let turn = Turn { routine: Some(routine.name), ..routine.bot.asked(routine.message) };
            runs.push((time, (routine.work)(turn, random)));
            time += routine.interval;
        }
    }
    runs
}

/// A bot's routines, each with its first run after some time, as a heartbeat gives them.
pub fn schedule(bot: &Bot, time: f64) -> Vec<Value> {
    let own = ROUTINES.iter().filter(|routine| routine.bot.name == bot.name);
    own.map(|routine| json!({"name": routine.name, "next_run": routine.next_run(time)})).collect()
}

fn warehouse(query: &str, rows: Value) -> Tool {
    tool("run_sql", json!({"query": query}), json!({"results": rows})).taking(3.0)
}

fn report_usage(turn: Turn, random: &mut StdRng) -> Turn {
    let (sent, paid) = (random.random_range(1800..2600), random.random_range(1200..1700));
    let counts = json!([{"event": "sent", "n": sent}, {"event": "paid", "n": paid}]);
    turn.does("", warehouse("SELECT event, count(*) AS n FROM recent_events GROUP BY 1", counts))
        .does(
            "Now the usual level.",
            warehouse("SELECT * FROM weekly_means", json!([{"sent": 2200, "paid": 1450}])),
        )
        .replies(format!(
            "Nothing unusual.\n\n| Invoices | Six hours | Usual |\n|---|--:|--:|\n\
             | Sent | {sent} | 2200 |\n| Paid | {paid} | 1450 |"
        ))
}

fn reconcile(turn: Turn, random: &mut StdRng) -> Turn {
    let charges = random.random_range(310..420);
    let fetched = format!("settlement.csv: {charges} rows");
    turn.does("First the bank's file.", shell("bank fetch --day yesterday", &fetched).taking(6.0))
        .does(
            "",
            shell("reconcile settlement.csv", &format!("{charges} matched, 0 left")).taking(14.0),
        )
        .replies(format!("All {charges} charges match the settlement."))
}

fn check_backup(turn: Turn, random: &mut StdRng) -> Turn {
    let invoices = random.random_range(2_410_000..2_430_000).to_string();
    turn.does(
        "",
        shell("pg_restore -d scratch /backups/latest.dump", "restored 64 tables").taking(70.0),
    )
    .does(
        "It restores. Is it whole?",
        shell("psql scratch -tc 'SELECT count(*) FROM invoices'", &invoices),
    )
    .replies(format!("The backup restores, and holds all {invoices} invoices."))
}
