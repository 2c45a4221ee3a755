//! Work of real size on real Hermes, judged by the model server's own record of what it served.

mod checks;
mod exported;
mod model;

use std::{env, fs, thread};

use itertools::Itertools;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use self::model::Model;
use super::harness::{Deployment, docker};
use crate::export::real_phoenix::run_again_isolated;
use crate::support::wait_until;

const LONG_SESSION_MESSAGES: usize = 30;
const LONG_TURN_STEPS: usize = 30;
const TEXT_BYTES: usize = 20_000;
/// It prints 14 KB.
const LARGE_OUTPUT: &str = "seq 3000";
/// Hermes would otherwise wait and try again for minutes before it gave up on the model.
const NO_RETRIES: &str = "agent: {api_max_retries: 1, auto_recovery_cycles: 0}";

/// The first lines of the messages, which tell the model what to do and name each tree.
const HANDOFF: &str = "Ask reviewer";
const SUBAGENT: &str = "Delegate";
const NEEDS_APPROVAL: &str = "Run 1 times: python3 -c 'print(1)'";
const FAILING_COMMAND: &str = "Run 1 times: exit 3";
const UNKNOWN_TOOL: &str = "Invent";
const CUT_REPLY: &str = "Ramble";
const OUTAGE: &str = "Fail";
const KILLED: &str = "Run 1 times: sleep 150";

/// What a person sent, and the reply if the turn gave one.
struct Exchange {
    message: String,
    reply: Option<String>,
}

#[test]
#[ignore = "needs Docker, Phoenix, root, unshare and ip"]
fn real_work_reads_back_whole_and_true() {
    if let Some(folder) = env::var_os(exported::FOLDER_VARIABLE) {
        return exported::check_in_phoenix(folder.as_ref());
    }
    let deployment = Deployment::on_docker("");
    let model = Model::start(&deployment.path(model::LOG));
    deployment.override_settings(&format!(
        "INFERENCE_BASE_URL={}\nINFERENCE_CONTEXT_LENGTH=128000",
        model.base_url
    ));
    deployment.write("hermes/researcher.yaml", NO_RETRIES);
    deployment.run("up");

    let exchanges = work(&deployment);
    wait_until("the skill review has ended", || {
        let served = model.served();
        let calls = deployment.sql("SELECT count(duration_ms) AS n FROM llm_calls");
        served.iter().any(|call| call["purpose"] == "review") && calls[0]["n"] == served.len()
    });
    kill_in_mid_turn(&deployment);

    let served = model.served();
    checks::calls_are_those_served(&deployment, &served);
    checks::turns_are_whole(&deployment, &exchanges);
    checks::tools_are_whole(&deployment);
    checks::each_handoff_is_linked_once(&deployment);
    checks::failures_are_failures(&deployment);
    checks::dangerous_commands_are_blocked(&deployment);
    for bot in ["researcher", "reviewer"] {
        wait_until("the bot keeps no copy", || {
            deployment.inside(bot, "find traces -type f").is_empty()
        });
    }
    deployment.run("down --all --yes");
    run_again_isolated(exported::FOLDER_VARIABLE, deployment.path(""));
    assert!(served.iter().any(|call| call["purpose"] == "compression"));
}

fn work(deployment: &Deployment) -> Vec<Exchange> {
    let researcher = Bot::first_of(deployment);
    let long_session = (0..LONG_SESSION_MESSAGES).map(|number| {
        researcher.say("long", &format!("Run 1 times: {LARGE_OUTPUT}\n{}", long_text(number)))
    });
    let others = [
        format!("Run {LONG_TURN_STEPS} times: echo step STEP"),
        format!("{HANDOFF}\n{}", handed_off()),
        format!("{SUBAGENT}\n{}", delegated()),
        format!("{CUT_REPLY}\n{}", long_text(102)),
        NEEDS_APPROVAL.into(),
        FAILING_COMMAND.into(),
        UNKNOWN_TOOL.into(),
        OUTAGE.into(),
    ];
    let others = others.iter().enumerate().map(|(at, it)| researcher.say(&format!("s{at}"), it));
    others.chain(long_session).collect()
}

fn handed_off() -> String {
    format!("{NEEDS_APPROVAL}\n{}", long_text(100))
}

fn delegated() -> String {
    format!("Run 2 times: echo subagent STEP\n{}", long_text(101))
}

/// Text that differs with `number`, and has characters that need care on the way.
fn long_text(number: usize) -> String {
    let line =
        |at| format!("Note {number}.{at}: \"дождь\" \\ é 🙂 and {}", at * at * 7919 % 100_003);
    (0..TEXT_BYTES.div_ceil(line(100).len())).map(line).join("\n")
}

fn kill_in_mid_turn(deployment: &Deployment) {
    let researcher = Bot::first_of(deployment);
    thread::scope(|scope| {
        scope.spawn(|| researcher.say("killed", KILLED));
        wait_until("the open command shows", || {
            let open = "SELECT name FROM activity WHERE message LIKE '%sleep%' AND kind = 'tool'";
            deployment.sql(open) != json!([])
        });
        docker(&["kill", &deployment.container("researcher")]);
    });
    deployment.run("up");
}

/// A bot's own API, which lets the caller name the session.
struct Bot {
    url: String,
    key: String,
    client: Client,
}

impl Bot {
    fn first_of(deployment: &Deployment) -> Self {
        let listed: Value = serde_json::from_str(&deployment.run("ls --json")).unwrap();
        let key_file = format!("state/keys/{}.key", listed[0]["name"].as_str().unwrap());
        Self {
            url: format!("http://127.0.0.1:{}/v1/chat/completions", listed[0]["api_port"]),
            key: fs::read_to_string(deployment.path(&key_file)).unwrap(),
            client: Client::builder().no_proxy().timeout(None).build().unwrap(),
        }
    }

    fn say(&self, session: &str, message: &str) -> Exchange {
        let request = self.client.post(&self.url).bearer_auth(self.key.trim());
        let body = json!({ "messages": [{ "role": "user", "content": message }] });
        let answer = request.header("X-Hermes-Session-Id", session).json(&body).send();
        let answer: Value = answer.and_then(|answer| answer.json()).unwrap_or_default();
        let reply = answer["choices"][0]["message"]["content"].as_str();
        let reply = reply.filter(|reply| reply.starts_with("Heard:"));
        Exchange { message: message.into(), reply: reply.map(Into::into) }
    }
}
