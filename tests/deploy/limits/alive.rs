//! The stages in which the operator must learn of trouble while it lasts.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Team;
use crate::deploy::harness::{docker, succeeds};
use crate::support::wait_until;

const HERMES_PID: &str =
    r#"$(python -c 'import json; print(json.load(open(".hermes/gateway.pid"))["pid"])')"#;
const TWO_ROUTINES_DUE_NOW: &str = r#"python -c '
from cron.jobs import create_job, trigger_job
trigger_job(create_job("Sum up the day", "every 60m", name="digest")["id"])
trigger_job(create_job("", "every 60m", name="backup", script="lost.py", no_agent=True)["id"])
print("scheduled")'"#;

impl Team {
    pub(super) fn finds_a_loop_while_it_runs(&self) {
        let hung = self.model.count("Hang");
        let rounds = "Ask reviewer: Ask researcher: ".repeat(2);
        let chat = self.begin_chat("researcher", &format!("{rounds}Ask reviewer: Hang"));
        wait_until("the last turn waits for the model", || self.model.count("Hang") > hung);

        let of_open_trees = "SELECT rule FROM findings JOIN trees USING (tree_id) \
                             WHERE status = 'incomplete'";
        wait_until("it is found", || {
            self.deployment.sql(of_open_trees) == json!([{ "rule": "loop" }])
        });

        self.model.release();
        assert!(chat.wait_with_output().unwrap().status.success());
    }

    pub(super) fn tells_stopped_frozen_and_killed_bots_apart_and_keeps_their_memories(&self) {
        let chat =
            |message| succeeds(self.deployment.command("chat qa --session kept").arg(message));
        chat("Run `echo remembered > note`");
        self.deployment.run("stop qa");
        let calls = self.model.calls();
        self.deployment.inside("researcher", &format!("kill -STOP {HERMES_PID}"));
        docker(&["kill", &self.deployment.container("reviewer")]);

        self.waits_for_the_killed_bot_to_be_down();
        self.agrees_everywhere_on(["stopped", "stuck", "down"]);
        let faults = json!([
            { "bot": "researcher", "rule": "bot_stuck" },
            { "bot": "reviewer", "rule": "bot_down" },
        ]);
        assert_eq!(self.findings_from_heartbeats(), faults);
        assert_eq!(self.model.calls(), calls);

        self.runs_the_routines_that_are_due_once_a_frozen_hermes_is_killed();
        let untouched = self.deployment.started(&["researcher"]);
        self.deployment.run("start");

        assert!(chat("Run `cat note`").contains("remembered"));
        assert_eq!(self.deployment.started(&["researcher"]), untouched);
        self.agrees_everywhere_on(["idle"; 3]);
        assert_eq!(self.findings_from_heartbeats(), json!([]));
        assert!(!self.deployment.run("logs qa").contains("/health"));
    }

    /// Only an answer to a question that was asked too late can fail, so a slow machine cannot.
    fn waits_for_the_killed_bot_to_be_down(&self) {
        let killed = Instant::now();
        wait_until("the killed bot is down", || {
            let asked_after = killed.elapsed();
            let is_down = self.cards().contains(">down<");
            assert!(is_down || asked_after < Duration::from_secs(30));
            is_down
        });
        println!("down after {:?}", killed.elapsed());
    }

    /// The health of `qa`, `researcher` and `reviewer`: in SQL, in `ls` and on the team's page.
    fn agrees_everywhere_on(&self, expected: [&str; 3]) {
        let rows = json!(expected.map(|health| json!({ "health": health })));
        wait_until("the collector has judged", || {
            self.deployment.sql("SELECT health FROM health ORDER BY bot") == rows
        });
        assert_eq!(self.health(), expected);
        let cards = self.cards();
        let cards = Vec::from_iter(cards.split("<article").skip(1));
        assert_eq!(cards.len(), expected.len());
        for (card, health) in cards.iter().zip(expected) {
            assert!(card.contains(&format!(">{health}<")), "{card}");
        }
    }

    fn runs_the_routines_that_are_due_once_a_frozen_hermes_is_killed(&self) {
        let said = self.deployment.inside("researcher", TWO_ROUTINES_DUE_NOW);
        assert!(said.ends_with("scheduled"), "{said}");
        // The sandbox ends with its Hermes, and takes this command with it. Docker starts it again.
        let (sandbox, kill) =
            (self.deployment.container("researcher"), format!("kill -KILL {HERMES_PID}"));
        docker(&["exec", "--detach", &sandbox, "sh", "-c", &kill]);

        let query = "SELECT routine, message, status FROM trees \
                     WHERE routine IS NOT NULL AND status <> 'incomplete' ORDER BY routine";
        wait_until("both have run", || self.deployment.sql(query)[1].is_object());
        let runs = json!([
            { "routine": "backup", "message": "lost.py", "status": "error" },
            { "routine": "digest", "message": "Sum up the day", "status": "ok" },
        ]);
        assert_eq!(self.deployment.sql(query), runs);
        let scheduled = "SELECT 1 FROM health WHERE routines LIKE '%digest%' AND traced";
        wait_until("the next run is known", || self.deployment.sql(scheduled) != json!([]));
    }

    fn findings_from_heartbeats(&self) -> serde_json::Value {
        self.deployment.sql("SELECT bot, rule FROM findings WHERE span_id IS NULL ORDER BY bot")
    }

    fn cards(&self) -> String {
        let token = fs::read_to_string(self.deployment.path("store/operator-token")).unwrap();
        let url = format!("http://127.0.0.1:{}/panels/bots", self.deployment.ui_port);
        let client = reqwest::blocking::Client::builder().no_proxy().tls_built_in_root_certs(false);
        client.build().unwrap().get(url).bearer_auth(token).send().unwrap().text().unwrap()
    }
}
