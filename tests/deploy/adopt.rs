//! `adopt`, on a state folder and a collector that are laid out as the bash tool lays them out.

use std::net::TcpListener;

use serde_json::json;

use super::harness::{Deployment, StandIn, bridge_ip, docker, fails, succeeds};
use crate::support::wait_until;

const COLLECTOR: &str = "swarm-otel";
/// Fixed, like the bots' ports: one deployment at a time has the engine.
const METRICS_PORT: u16 = 18889;
const CONFIG_HASH: &str = "0123456789abcdef";

#[test]
fn only_the_bash_tools_folder_is_adopted_and_never_on_every_address() {
    let deployment = Deployment::new("");
    fails(&mut deployment.command("adopt"), "does not hold a deployment", "swarm.env");
    let status = deployment.command("adopt --bridge-ip 0.0.0.0").output().unwrap().status;
    assert_eq!(status.code(), Some(2));
}

/// A deployment with one bot, `reviewer`, on record. Also returns the bash tool's collector, and
/// whichever container has its name at the end.
pub fn bash_deployment(more_settings: &str) -> (Deployment, [StandIn; 2]) {
    let bridge = bridge_ip();
    let deployment = Deployment::on_docker(&format!(
        "{more_settings}\nBRIDGE_IP=\"{bridge}\"  # as Docker has it\nVSS_BASE_URL=\n\
         SWARM_RUNTIME=openshell\nOTLP_METRICS_PORT={METRICS_PORT}"
    ));
    let owner = hex::encode(rand::random::<[u8; 32]>());
    deployment.write("state/owner-token", &format!("{owner}\n"));
    deployment.write("state/keys/reviewer.key", &hex::encode(rand::random::<[u8; 32]>()));
    deployment.write("state/keys/reviewer.port", "18490\n");
    let theirs = StandIn::start_with(
        COLLECTOR,
        &[
            &format!("--label=swarm.owner={owner}"),
            &format!("--label=swarm.config={CONFIG_HASH}"),
            &format!("--publish={bridge}:{}:4318", deployment.otlp_port),
            &format!("--publish=127.0.0.1:{METRICS_PORT}:8888"),
            "--init",
        ],
    );
    (deployment, [theirs, StandIn(COLLECTOR.into())])
}

#[test]
#[ignore = "needs Docker"]
fn the_collector_is_swapped_in_place_and_back() {
    let (deployment, [theirs, _other]) = bash_deployment("");
    let owner = std::fs::read_to_string(deployment.path("state/owner-token")).unwrap();
    let (owner, spans) = (owner.trim(), format!("{}:{}", bridge_ip(), deployment.otlp_port));
    let inspect = |format: &str| docker(&["inspect", "-f", format, COLLECTOR]);
    let theirs_runs = || inspect("{{.Id}} {{.State.Running}}") == format!("{} true", theirs.0);

    let squatter = TcpListener::bind(("127.0.0.1", deployment.ui_port)).unwrap();
    fails(&mut deployment.command("adopt"), "address already in use", "");
    assert!(theirs_runs(), "a failed swap leaves the bots with no collector");
    drop(squatter);

    let langsmith = StandIn::start(&format!("langsmith-{}1", deployment.prefix));
    deployment.write("langsmith.key", "their-langsmith-key");
    succeeds(deployment.command("adopt").envs([
        ("SWARM_LANGSMITH_ENDPOINT", format!("http://{}/otel", langsmith.address()).as_str()),
        ("SWARM_LANGSMITH_KEY_FILE", "langsmith.key"),
        ("SWARM_EXPORT_QUIET", "0s"),
        ("SWARM_EXPORT_HOLD", "0s"),
    ]));

    let labels =
        r#"{{index .Config.Labels "swarm.owner"}} {{index .Config.Labels "swarm.config"}}"#;
    assert_eq!(inspect(labels), format!("{owner} {CONFIG_HASH}"));
    spans_need_no_token_and_are_counted(&spans);
    assert!(std::net::TcpStream::connect(("127.0.0.1", deployment.otlp_port)).is_err());
    let stored = json!([{ "bot": "nemoclaw-qa", "sender": null }]);
    assert_eq!(deployment.sql("SELECT bot, sender FROM spans"), stored);
    let exported = || docker(&["logs", &langsmith.0]);
    wait_until("it is exported", || exported().contains("x-api-key: their-langsmith-key"));
    assert!(exported().contains("/otel/v1/traces"));

    deployment.run("adopt --undo");
    assert!(theirs_runs());
    assert_eq!(deployment.sql("SELECT bot, sender FROM spans"), stored);
}

fn spans_need_no_token_and_are_counted(address: &str) {
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let text = |key, value| json!({ "key": key, "value": { "stringValue": value } });
    let now = chrono::Utc::now().timestamp_nanos_opt().unwrap().to_string();
    let span = json!({
        "traceId": "1".repeat(32), "spanId": "2".repeat(16), "name": "hermes.turn",
        "startTimeUnixNano": now, "endTimeUnixNano": now,
    });
    let turn = json!({ "resourceSpans": [{
        "resource": { "attributes": [text("agent.name", "nemoclaw-qa")] },
        "scopeSpans": [{ "spans": [span] }],
    }]});
    for body in [json!({}), turn] {
        let answer = client.post(format!("http://{address}/v1/traces")).json(&body).send();
        assert_eq!(answer.unwrap().status(), 200);
    }
    let metrics = client.get(format!("http://127.0.0.1:{METRICS_PORT}/metrics")).send();
    let metrics = metrics.unwrap().text().unwrap();
    let sum = |name| -> u64 {
        let lines = metrics.lines().filter(|line| line.starts_with(name));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    assert_eq!(
        ["otelcol_exporter_sent_spans", "otelcol_exporter_send_failed_spans"].map(sum),
        [1, 0]
    );
}
