//! One team's life, from an interrupted first `up` to `down`. Each stage starts where the last ended.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::{Value, json};

use super::harness::{Deployment, StandIn, docker, fails, succeeds};
use super::walls;
use crate::support::wait_until;

const EVERYTHING: [&str; 4] = ["researcher", "reviewer", "swarm-gateway", "swarm-otel"];

#[test]
#[ignore = "needs Docker"]
fn a_team_lives_through_crashes_and_changes() {
    let deployment = Deployment::on_docker("");
    up_finishes_what_an_interrupted_up_began(&deployment);
    up_restarts_only_what_changed(&deployment);
    assert!(deployment.run("doctor").ends_with(" ok, 0 failed"));
    assert!(deployment.run("test").ends_with(" passed, 0 failed"));
    walls::hold(&deployment);
    a_handoff_during_an_outage_is_whole_afterwards(&deployment);
    up_repairs_killed_containers_and_bots_keep_their_files(&deployment);
    a_bot_joins_and_leaves_without_restarting_the_others(&deployment);
    export_settings_reach_the_collector_unseen(&deployment);
    down_keeps_the_traces(&deployment);
}

#[test]
#[ignore = "needs Docker"]
fn with_tracing_off_bots_hand_off_and_no_collector_runs() {
    let deployment = Deployment::on_docker("TRACING=off");
    deployment.run("up");
    assert_eq!(deployment.chat("researcher", "Ask reviewer: Run `echo untraced`"), "untraced");
    assert!(!deployment.containers().contains(&deployment.container("swarm-otel")));
    assert!(!deployment.path("store").exists());
}

fn up_finishes_what_an_interrupted_up_began(deployment: &Deployment) {
    let mut up = deployment.command("up").stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(up.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut seen = String::new();
    assert!(
        progress.by_ref().inspect(|line| seen += line).any(|line| line.contains("▸ created")),
        "{seen}"
    );
    up.kill().unwrap();
    up.wait().unwrap();

    deployment.run("up");

    let listed: Value = serde_json::from_str(&deployment.run("ls --json")).unwrap();
    assert_eq!(listed[0]["sandbox"], deployment.container("researcher"));
    assert_eq!(listed[0]["peers"], json!(["reviewer"]));
    assert_eq!([&listed[0]["phase"], &listed[1]["phase"]], ["Ready"; 2]);
}

fn up_restarts_only_what_changed(deployment: &Deployment) {
    let before = deployment.started(&EVERYTHING);
    deployment.run("up");
    assert_eq!(deployment.started(&EVERYTHING), before);

    succeeds(deployment.command("up").env("INFERENCE_MODEL_REVIEWER", "another-model"));
    let after = deployment.started(&EVERYTHING);
    let restarted: Vec<_> =
        before.iter().zip(&after).map(|(before, after)| before != after).collect();
    assert_eq!(restarted, [false, true, false, false]);
    assert!(deployment.run("status").contains("reviewer: it is traced"));
    let models = deployment.sql("SELECT DISTINCT model FROM llm_calls WHERE bot = 'reviewer'");
    assert_eq!(models, json!([{ "model": "another-model" }]));
}

fn a_handoff_during_an_outage_is_whole_afterwards(deployment: &Deployment) {
    docker(&["stop", &deployment.container("swarm-otel")]);
    assert_eq!(deployment.chat("researcher", "Ask reviewer: Run `echo outage`"), "outage");
    // Whatever the bots held only in memory is lost too.
    docker(&["kill", &deployment.container("researcher"), &deployment.container("reviewer")]);

    deployment.run("up");

    let tree = deployment.sql(
        "SELECT link, turns, calls_without_usage, trees.reply, \
         (SELECT count(*) FROM llm_calls WHERE llm_calls.tree_id = trees.tree_id) AS calls \
         FROM trees JOIN handoffs USING (tree_id) WHERE trees.message LIKE '%outage%'",
    );
    let whole = json!({ "link": "token", "turns": 2, "calls_without_usage": 0, "reply": "outage", "calls": 4 });
    assert_eq!(tree, json!([whole]));
    assert_eq!(deployment.sql("SELECT tree_id FROM trees WHERE reply IS NULL"), json!([]));
}

fn up_repairs_killed_containers_and_bots_keep_their_files(deployment: &Deployment) {
    deployment.inside("reviewer", "echo remembered > note");
    for container in deployment.containers() {
        docker(&["kill", &container]);
    }
    docker(&["rm", &deployment.container("reviewer")]);
    fails(&mut deployment.command("chat reviewer hello"), "reviewer did not answer", "swarm up");
    let squatter = TcpListener::bind(("127.0.0.1", deployment.ui_port)).unwrap();
    fails(&mut deployment.command("up"), "address in use", "UI_PORT");
    drop(squatter);

    deployment.run("up");

    assert_eq!(deployment.chat("researcher", "Ask reviewer: Run `cat note`"), "remembered");
    assert!(deployment.run("logs reviewer").contains("api_server"));
}

fn a_bot_joins_and_leaves_without_restarting_the_others(deployment: &Deployment) {
    let others = ["researcher", "reviewer", "swarm-otel"];
    let before = deployment.started(&others);
    succeeds(deployment.command("add qa --role").arg("You count the spoons."));
    fails(&mut deployment.command("add qa"), "already is a bot named qa", "swarm rm");
    assert_eq!(deployment.chat("reviewer", "Ask qa: Run `hostname`"), deployment.container("qa"));
    assert!(deployment.inside("reviewer", "cat .hermes/SOUL.md").contains("count the spoons"));

    fails(&mut deployment.command("rm qa"), "nothing was removed", "--yes");
    deployment.run("rm qa --yes");

    assert!(deployment.chat("reviewer", "Ask qa: Still there?").contains("no teammate 'qa'"));
    assert!(!deployment.run("policy ls reviewer").contains("peer-qa"));
    assert_eq!(deployment.started(&others), before);
}

fn export_settings_reach_the_collector_unseen(deployment: &Deployment) {
    let target = StandIn::start(&format!("target-{}1", deployment.prefix));
    let settings = [
        ("SWARM_EXPORT_OTLP", format!("http://{}", target.address())),
        ("SWARM_EXPORT_HEADERS", "x-key=it's $unseen".into()),
        ("SWARM_EXPORT_QUIET", "0s".into()),
    ];
    succeeds(deployment.command("up").envs(settings));

    wait_until("a tree is exported", || docker(&["logs", &target.0]).contains("echo outage"));
    assert!(docker(&["logs", &target.0]).contains("x-key: it's $unseen"));
    assert!(!docker(&["inspect", &deployment.container("swarm-otel")]).contains("unseen"));
    assert!(deployment.run("status").contains("ok    export to "));
}

fn down_keeps_the_traces(deployment: &Deployment) {
    let owner = std::fs::read_to_string(deployment.path("state/owner-token")).unwrap();
    let volumes =
        || docker(&["volume", "ls", "-q", "--filter", &format!("label=swarm.owner={owner}")]);
    assert_ne!(volumes(), "");
    deployment.run("down --yes");
    assert_eq!(deployment.containers(), [deployment.container("swarm-otel")]);
    assert_eq!(volumes(), "");

    // Even a collector that had no chance to let go of its store.
    docker(&["kill", &deployment.container("swarm-otel")]);
    deployment.run("down --all --yes");
    assert_eq!(deployment.containers(), [""; 0]);
    assert!(deployment.run("traces").contains("echo outage"));
}
