//! Running a team safely, on real Hermes. Each stage starts where the last ended.

mod alive;
mod chat;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

use super::endpoint::{Endpoint, KEY, TOKENS_PER_CALL};
use super::harness::{Deployment, docker, fails, succeeds};
use crate::support::wait_until;

/// The first turn, and one for each handoff that the default depth allows.
const DEEPEST_TURN: usize = 7;

struct Team {
    deployment: Deployment,
    model: Endpoint,
}

#[test]
#[ignore = "needs Docker"]
fn runaways_end_and_the_operator_stays_in_charge() {
    let model = Endpoint::start(&[]);
    let settings = format!("INFERENCE_BASE_URL={}", model.url);
    let deployment = Deployment::on_docker(&settings);
    deployment.write("key", KEY);
    deployment.write("mirror/1.md", "An issue");
    deployment.write("folders/qa.yaml", "issues: ../mirror");
    deployment.write("qa.md", "You count spoons.");
    deployment.run("add qa --soul qa.md");
    deployment.run("up");
    let team = Team { deployment, model };

    team.has_no_finding_after_its_test();
    team.reads_a_folder_that_it_cannot_write();
    team.ends_a_runaway_and_answers_a_person_meanwhile("Ping", 7, "handoff-depth");
    team.ends_a_runaway_and_answers_a_person_meanwhile("Fan", 31, "handoff-count");
    team.cancels_a_request_on_three_bots();
    team.cancels_a_command_that_a_teammate_is_running();
    team.a_signal_cancels_a_chats_own_request_and_no_other();
    team.resumes_the_session_of_a_handoff_that_timed_out();
    team.finds_a_loop_while_it_runs();
    team.tells_stopped_frozen_and_killed_bots_apart_and_keeps_their_memories();
    team.finishes_a_turn_before_up_applies_its_own_settings_from_another_folder();
    team.holds_a_bots_shell_to_the_budget();
    team.adds_and_removes_no_bot_until_the_others_have_finished();
}

impl Team {
    fn begin_chat(&self, bot: &str, message: &str) -> Child {
        let mut chat = self.deployment.command("chat");
        chat.args([bot, message]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// That of `qa`, `researcher` and `reviewer`.
    fn health(&self) -> Vec<Value> {
        let rows: Vec<Value> = serde_json::from_str(&self.deployment.run("ls --json")).unwrap();
        rows.iter().map(|row| row["health"].clone()).collect()
    }

    fn has_no_finding_after_its_test(&self) {
        self.deployment.run("test");
        assert_eq!(self.deployment.run("findings"), "");
        assert_eq!(self.health(), ["idle"; 3]);
    }

    fn reads_a_folder_that_it_cannot_write(&self) {
        assert_eq!(self.deployment.inside("qa", "cat /data/issues/1.md"), "An issue");
        assert!(self.deployment.inside("qa", "touch /data/issues/2.md").contains("Read-only"));
        assert!(self.deployment.inside("reviewer", "ls /data").contains("No such"));
    }

    fn ends_a_runaway_and_answers_a_person_meanwhile(
        &self,
        message: &str,
        turns: usize,
        rule: &str,
    ) {
        // Held at its deepest, when every other turn of it is waiting on one bot or the other.
        self.model.hold(message, DEEPEST_TURN);
        let (began, mut runaway) = (Instant::now(), self.begin_chat("researcher", message));
        let taken = || self.model.count_starting(message);
        wait_until("it is at its deepest", || taken() == DEEPEST_TURN);
        let held = Instant::now();
        for person in ["researcher", "reviewer"].map(|bot| self.begin_chat(bot, "Hello")) {
            assert_eq!(person.wait_with_output().unwrap().stdout, b"Hello\n");
        }
        assert_eq!((runaway.try_wait().unwrap(), taken()), (None, DEEPEST_TURN));
        let held = held.elapsed();
        self.model.release();
        let reply = String::from_utf8(runaway.wait_with_output().unwrap().stdout).unwrap();
        println!(
            "{message} ended after {:?}, and {held:?} held for people",
            began.elapsed() - held
        );

        assert!(reply.contains("the most allowed"), "{reply}");
        assert_eq!(taken(), turns);
        let in_a_tree =
            format!("SELECT 1 FROM denials WHERE rule = '{rule}' AND tree_id IS NOT NULL");
        wait_until("it is in the tree", || self.deployment.sql(&in_a_tree) != json!([]));
    }

    fn cancels_a_request_on_three_bots(&self) {
        let mut chat = self.begin_chat("researcher", "Ask reviewer: Ask qa: Hang");
        let mut progress = BufReader::new(chat.stderr.take().unwrap()).lines().map(Result::unwrap);
        wait_until("it reaches the third bot", || self.model.count("Hang") == 1);
        let tree =
            progress.find_map(|line| Some(line.strip_prefix("▸ tree ")?.to_owned())).unwrap();
        assert_eq!(self.health(), ["busy"; 3]);
        let (calls, began) = (self.model.calls(), Instant::now());

        let said = self.deployment.run(&format!("cancel {}", &tree[..8]));

        assert_eq!(said, "cancelled on qa, researcher, reviewer");
        chat.wait().unwrap();
        wait_until("every bot has stopped", || self.health() == ["idle"; 3]);
        println!("cancelled after {:?}", began.elapsed());
        assert_eq!(self.model.calls(), calls);
        fails(&mut self.deployment.command("cancel ffffffff"), "is running", "swarm traces");
    }

    fn cancels_a_command_that_a_teammate_is_running(&self) {
        let mut chat = self.deployment.command("chat researcher --session long");
        let mut chat = chat.arg("Ask qa: Run `sleep 170`").stderr(Stdio::null()).spawn().unwrap();
        let sleeps =
            || self.deployment.inside("qa", "cat /proc/*/comm").lines().any(|name| name == "sleep");
        wait_until("the command runs", sleeps);
        let began = Instant::now();

        self.deployment.run("cancel long");

        chat.wait().unwrap();
        wait_until("every bot has stopped", || !sleeps() && self.health() == ["idle"; 3]);
        println!("interrupted after {:?}", began.elapsed());
    }

    fn finishes_a_turn_before_up_applies_its_own_settings_from_another_folder(&self) {
        let (hung, chat) = (self.model.count("Hang"), self.begin_chat("qa", "Hang"));
        wait_until("the bot is busy", || self.model.count("Hang") > hung);
        let budget = format!("SWARM_TOKEN_BUDGET={}", 3 * TOKENS_PER_CALL);
        self.deployment.add_settings(&format!("INFERENCE_MODEL_QA=another\n{budget}\n"));
        self.deployment.write("qa.md", "You count forks.");
        let mut up: Command = self.deployment.command("up");
        up.current_dir(self.deployment.path("mirror"))
            .env("SWARM_STATE", self.deployment.path("state"));
        let mut up = up.stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let mut progress = BufReader::new(up.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(progress.any(|line| line.contains("waiting for qa")));

        self.model.release();

        assert_eq!(chat.wait_with_output().unwrap().stdout, b"Hang\n");
        assert!(up.wait().unwrap().success(), "{:?}", Vec::from_iter(progress));
        assert!(self.deployment.inside("qa", "cat .hermes/SOUL.md").contains("count forks"));
    }

    fn adds_and_removes_no_bot_until_the_others_have_finished(&self) {
        let teammates = || self.deployment.inside("reviewer", "cat /etc/swarm/team.json");
        let before = teammates();
        let (hung, chat) = (self.model.count("Hang"), self.begin_chat("reviewer", "Hang"));
        wait_until("the bot is busy", || self.model.count("Hang") > hung);
        for words in ["add critic", "rm qa --yes"] {
            let mut change = self.deployment.command(words).stderr(Stdio::piped()).spawn().unwrap();
            let mut progress = BufReader::new(change.stderr.take().unwrap()).lines();
            assert!(progress.any(|line| line.unwrap().contains("waiting for reviewer")));
            assert_eq!(self.health(), ["idle", "idle", "busy"]);
            assert_eq!(teammates(), before);
            change.kill().unwrap();
            change.wait().unwrap();
        }
        self.model.release();
        assert!(chat.wait_with_output().unwrap().status.success());

        self.deployment.run("rm qa --yes");
        let health = self.deployment.sql("SELECT health FROM health WHERE bot = 'qa'");
        assert_eq!(health, json!([{ "health": "stopped" }]));
    }

    fn holds_a_bots_shell_to_the_budget(&self) {
        let url = self.model.url.replace("127.0.0.1", "host.openshell.internal");
        let body = json!({ "messages": [{ "content": "From the shell" }] });
        let call = format!(
            "curl -s -H 'Content-Type: application/json' -d '{body}' {url}/chat/completions"
        );
        self.deployment.inside(
            "qa",
            &format!("cat > spend <<'END'\nfor _ in $(seq 9); do {call}; done\nEND\n"),
        );

        let chat = self.begin_chat("qa", "Run `sh spend`").wait_with_output().unwrap();

        // The turn's own first call is the third of the budget.
        assert_eq!(self.model.count("From the shell"), 2);
        let said = String::from_utf8([chat.stdout, chat.stderr].concat()).unwrap();
        assert!(said.contains("budget of 3000 tokens"), "{said}");
        assert_eq!(self.deployment.chat("qa", "Hello"), "Hello");
    }
}

#[test]
#[ignore = "needs Docker"]
fn an_image_that_cannot_run_swarm_and_tls_that_is_not_served_stop_up_before_any_build() {
    let deployment = Deployment::on_docker("");
    deployment.write("image/empty", "");
    succeeds(
        Command::new("tar").args(["-cf", "image.tar", "image"]).current_dir(deployment.path("")),
    );
    let image = docker(&["import", deployment.path("image.tar").to_str().unwrap()]);
    fails(
        deployment.command("up").env("BASE_IMAGE", &image),
        "cannot run in the bots' image",
        "SWARM_IMAGE",
    );
    // The same once the bots' image exists, as it does after an upgrade of swarm.
    let said = deployment.command("up").env("BASE_IMAGE", &image).output().unwrap().stderr;
    let said = String::from_utf8(said).unwrap();
    let built = said.split([' ', ',']).find(|word| word.starts_with("swarm-hermes:")).unwrap();
    docker(&["tag", &image, built]);
    fails(deployment.command("up").env("BASE_IMAGE", &image), "cannot run in", "SWARM_IMAGE");
    docker(&["rmi", "--force", &image]);

    let tls = [("SWARM_TLS_CERT", "cert.pem"), ("SWARM_TLS_KEY", "key.pem")];
    fails(deployment.command("up").envs(tls), "without TLS", "swarm collect");
    assert_eq!(deployment.containers(), [""; 0]);
}

#[test]
#[ignore = "needs Python with pytest"]
fn the_example_mirror_passes_its_own_tests() {
    let mut pytest = Command::new(std::env::var("SWARM_PYTHON").unwrap());
    succeeds(pytest.args(["-B", "-m", "pytest", "-p", "no:cacheprovider", "examples/mirror"]));
}
