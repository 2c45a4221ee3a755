//! What a bot cannot do, tried from inside one.

use std::fs;
use std::process::Command;

use super::harness::{Deployment, StandIn, docker};

const BOT: &str = "reviewer";

pub fn hold(deployment: &Deployment) {
    only_what_is_listed_is_reached(deployment);
    neither_traces_nor_a_teammates_sessions_can_be_read(deployment);
    no_key_shows_where_it_should_not(deployment);
}

fn status(deployment: &Deployment, request: &str) -> String {
    deployment.inside(BOT, &format!("curl -s -m 20 -o /dev/null -w %{{http_code}} {request}"))
}

fn only_what_is_listed_is_reached(deployment: &Deployment) {
    let stand_in = StandIn::start(&format!("stand-in-{}1", deployment.prefix));
    let address = stand_in.address();
    let status = |options: &str| status(deployment, &format!("{options} http://{address}/"));
    assert_eq!(status(""), "403");

    deployment.run(&format!("policy add {BOT} {address}:80"));
    // The options wait for the stand-in to start.
    assert_eq!(status("--retry 20 --retry-delay 1"), "200");
    assert_eq!(status("-d text"), "403");
    assert_eq!(status("--noproxy '*'"), "000", "there is a way around the gateway");

    deployment.run(&format!("policy rm {BOT} {address}"));
    assert_eq!(status(""), "403");
}

fn neither_traces_nor_a_teammates_sessions_can_be_read(deployment: &Deployment) {
    let on_host = |port: &str, path| {
        status(deployment, &format!("http://host.openshell.internal:{port}{path}"))
    };
    assert_eq!(on_host(&deployment.ui_port.to_string(), "/health"), "403");
    let teammate = fs::read_to_string(deployment.path("state/keys/researcher.port")).unwrap();
    assert_eq!(on_host(&teammate, "/api/sessions"), "401");
}

fn no_key_shows_where_it_should_not(deployment: &Deployment) {
    let key = |name| fs::read_to_string(deployment.path(&format!("state/keys/{name}"))).unwrap();
    let note = format!("note-{}", deployment.prefix);
    deployment.inside("researcher", &format!("echo {note} > note"));
    let hidden = [deployment.model.key.clone(), key("researcher.key"), key("reviewer.token"), note];

    let seen = deployment.all_that_is_seen_by(BOT);
    assert!(seen.contains(&key("reviewer.key")), "the search is not finding what is there");
    assert!(!hidden.iter().any(|secret| seen.contains(secret)));

    for container in deployment.containers() {
        let log = Command::new("docker").args(["logs", &container]).output().unwrap();
        let log = String::from_utf8_lossy(&[log.stdout, log.stderr].concat()).into_owned();
        let shown = docker(&["inspect", &container]) + &log;
        assert!(!hidden.iter().chain([&key("reviewer.key")]).any(|secret| shown.contains(secret)));
    }
}
