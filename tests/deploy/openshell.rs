//! A team's life on OpenShell, from the bash tool's hands to `down`.
//!
//! The command line and Hermes are real. The gateway is `openshell_gateway.py`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use serde_json::json;

use super::adopt::bash_deployment;
use super::harness::{Deployment, StandIn, bridge_ip, docker, fails, succeeds};
use crate::support::wait_until;

const TOKEN: &str = "only-the-service-may-see-this";
/// That of the bash tool's sandboxes, whose version OpenShell 0.0 takes.
const BASH_POLICY: &str =
    "version: 3\nfilesystem_policy: { read_write: [/sandbox, /home/sandbox] }";

struct Gateway {
    process: Child,
    endpoint: String,
    program: String,
}

impl Gateway {
    fn start() -> Self {
        let tools = env::var("SWARM_OPENSHELL").unwrap();
        let mut python = Command::new(env::var("SWARM_PYTHON").unwrap());
        python.args(["-B", "tests/deploy/openshell_gateway.py", &bridge_ip()]);
        python.env("PYTHONPATH", format!("{tools}/wheel")).env("GRPC_ENABLE_FORK_SUPPORT", "0");
        let mut process = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let endpoint = format!("http://127.0.0.1:{port}");
        Self { process, endpoint, program: format!("{tools}/openshell") }
    }

    fn settings(&self, deployment: &Deployment) -> [(&'static str, String); 3] {
        [
            ("OPENSHELL_GATEWAY_ENDPOINT", self.endpoint.clone()),
            ("OPENSHELL_TELEMETRY_ENABLED", "false".into()),
            ("XDG_CONFIG_HOME", deployment.path("config").display().to_string()),
        ]
    }

    fn cli(&self, deployment: &Deployment, words: &str) -> String {
        let mut openshell = Command::new(&self.program);
        succeeds(openshell.args(words.split(' ')).envs(self.settings(deployment)))
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs Docker and OpenShell's command line"]
fn the_bash_tools_team_is_taken_over_and_lives_on_openshell() {
    let gateway = Gateway::start();
    let (deployment, _collectors) = bash_deployment(&format!("OPENSHELL_BIN={}", gateway.program));
    let settings = gateway.settings(&deployment).map(|(name, value)| format!("{name}={value}\n"));
    deployment.add_settings(&settings.concat());
    let service = StandIn::start(&format!("service-{}1", deployment.prefix));
    let secret = format!("mail: {{ file: token, url: 'http://{}' }}", service.address());
    deployment.write("secrets/researcher.yaml", &secret);
    deployment.write("secrets/token", TOKEN);

    up_keeps_an_adopted_bot_and_creates_the_other(&deployment, &gateway);
    for check in ["doctor", "status", "test"] {
        assert!(deployment.run(check).ends_with(", 0 failed"));
    }
    assert_eq!(deployment.run("ls").matches("Ready").count(), 2);
    a_policy_changes_and_a_token_is_swapped_in(&deployment, &service);
    let denied = deployment.sql("SELECT DISTINCT host FROM denials ORDER BY host");
    assert_eq!(denied, json!([{ "host": service.address() }, { "host": "unknown" }]));
    a_killed_hermes_comes_back_and_files_cross_whole(&deployment);

    deployment.run("rm researcher --yes");
    assert!(deployment.chat("reviewer", "Ask researcher: Hello").contains("no teammate"));
    deployment.run("down --all --yes");
    assert_eq!(deployment.containers(), [""; 0]);
    assert!(!gateway.cli(&deployment, "provider list").contains(&deployment.prefix));
}

fn up_keeps_an_adopted_bot_and_creates_the_other(deployment: &Deployment, gateway: &Gateway) {
    deployment.run("adopt");
    let (sandbox, policy) = (deployment.container("reviewer"), deployment.path("bash.yaml"));
    let image = docker(&["inspect", "-f", "{{.Image}}", "swarm-otel"]);
    deployment.write("bash.yaml", BASH_POLICY);
    let from = format!("--from {image} --policy {}", policy.display());
    gateway.cli(
        deployment,
        &format!("sandbox create --name {sandbox} {from} --detach -- sleep infinity"),
    );
    fails(&mut deployment.command("up"), "did not create it", "SANDBOX_PREFIX");
    fails(&mut deployment.command("rm reviewer --yes"), "bash tool still runs", "swarm up");

    let owner = fs::read_to_string(deployment.path("state/owner-token")).unwrap();
    deployment.write(&format!("state/owned/{sandbox}"), &owner);
    let mark = format!("echo {} > .hermes/.swarm-owner", owner.trim());
    let key = format!("echo INFERENCE_API_KEY={} > .hermes/.env", deployment.model.key);
    deployment.inside("reviewer", &format!("mkdir .hermes; {mark}; {key}; echo remembered > note"));
    a_takeover_that_fails_loses_no_span_and_can_be_undone(deployment);
    deployment.run("up");

    assert_eq!(deployment.chat("researcher", "Ask reviewer: Run `cat note`"), "remembered");
    assert_eq!(send_without_token(deployment), 401);
    let again = deployment.command("up").output().unwrap();
    assert!(again.status.success() && !String::from_utf8_lossy(&again.stderr).contains('▸'));
}

fn send_without_token(deployment: &Deployment) -> u16 {
    let url = format!("http://{}:{}/v1/traces", bridge_ip(), deployment.otlp_port);
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    client.post(url).json(&json!({})).send().unwrap().status().as_u16()
}

fn a_takeover_that_fails_loses_no_span_and_can_be_undone(deployment: &Deployment) {
    let rule = "unloadable: { endpoints: [{ host: a.test, port: 443 }] }";
    deployment
        .write("policies/researcher.yaml", &format!("version: 1\nnetwork_policies: {{ {rule} }}"));
    fails(&mut deployment.command("up"), "`openshell policy set` failed", "openshell status");
    assert_eq!(send_without_token(deployment), 200);
    deployment.run("adopt --undo");
    deployment.run("adopt");
    fs::remove_file(deployment.path("policies/researcher.yaml")).unwrap();
}

fn a_policy_changes_and_a_token_is_swapped_in(deployment: &Deployment, service: &StandIn) {
    let address = service.address();
    let request = format!("Run `curl -s -H \"Authorization: Bearer $SWARM_MAIL\" {address}`");
    assert!(deployment.chat("researcher", &request).contains("policy_denied"));
    deployment.run(&format!("policy add researcher {address}:80"));
    for token in [TOKEN.to_owned(), format!("{TOKEN}-renewed")] {
        deployment.write("secrets/token", &token);
        deployment.run("up");
        deployment.chat("researcher", &request);
        assert!(docker(&["logs", &service.0]).contains(&format!("Bearer {token}")));
    }
    let printed = deployment.chat("researcher", "Ask reviewer: Run `echo $INFERENCE_API_KEY`");
    assert!(printed.starts_with("openshell_resolve_env_"), "{printed}");
    deployment.chat("researcher", &request.replace("SWARM_MAIL", "INFERENCE_API_KEY"));
    let misused = "SELECT bot FROM denials WHERE host = 'unknown'";
    wait_until("it is on record", || deployment.sql(misused) == json!([{ "bot": "researcher" }]));
    let seen = deployment.all_that_is_seen_by("researcher");
    assert!(!seen.contains(TOKEN) && !seen.contains(&deployment.model.key));
}

fn a_killed_hermes_comes_back_and_files_cross_whole(deployment: &Deployment) {
    deployment.inside("reviewer", "kill -9 $(jq .pid .hermes/gateway.pid)");
    let answers = || deployment.command("chat reviewer hello").output().unwrap().status.success();
    wait_until("it is back", answers);
    assert!(deployment.run("logs reviewer").contains("Hermes ended, and starts again"));

    // More than OpenShell takes in one message.
    deployment.inside("reviewer", "mkdir -p .hermes/skills; seq 300000 > .hermes/skills/numbers");
    deployment.run("snapshot reviewer");
    deployment.inside("reviewer", "rm .hermes/skills/numbers");
    deployment.run("restore reviewer");
    let compare = "Run `seq 300000 | cmp - .hermes/skills/numbers && echo same`";
    assert_eq!(deployment.chat("reviewer", compare), "same");
}
