//! Each mistake gives one error that says what to do, and changes nothing.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use super::harness::{Deployment, StandIn, docker, fails, succeeds};

const BAD_POLICY: &str = "version: 1\nnetwork_policies:\n  web:\n    endpoint: []\n";

#[test]
fn no_docker() {
    let deployment = Deployment::new("");
    let nowhere = format!("unix://{}", deployment.path("no.sock").display());
    fails(
        deployment.command("up").env("DOCKER_HOST", nowhere),
        "cannot reach Docker",
        "start Docker",
    );
}

#[test]
fn a_bad_policy() {
    let deployment = Deployment::new("");
    deployment.write("policies/reviewer.yaml", BAD_POLICY);
    fails(&mut deployment.command("up"), "policies/reviewer.yaml: line 4", "policy check");
    fails(&mut deployment.command("policy check policies/reviewer.yaml"), "line 4", "");
    assert!(!deployment.path("state/keys").exists());
}

#[test]
fn a_bad_name() {
    let deployment = Deployment::new("");
    fails(&mut deployment.command("add Q_A"), "lower-case", "");
    fails(&mut deployment.command("add too-long-for-prefix"), "SANDBOX_PREFIX", "");
    fails(&mut deployment.command("chat nobody hello"), "no bot named nobody", "swarm ls");
    let status = deployment.command("up").env("BOTS", "qa ../x").output().unwrap().status;
    assert_eq!(status.code(), Some(2));
}

#[test]
fn the_bash_tools_state_is_left_alone() {
    let deployment = Deployment::new("");
    deployment.write("state/owner-token", "theirs");
    deployment.write("state/keys/reviewer.key", "theirs");
    fails(&mut deployment.command("down --all --yes"), "bash tool", "SWARM_STATE");
    assert!(deployment.path("state/keys/reviewer.key").exists());
}

#[test]
fn a_wrong_key_does_not_replace_a_right_one() {
    let deployment = Deployment::new("");
    let save = |text: &str| {
        deployment.write("typed", text);
        let mut command = deployment.command("key");
        command.stdin(File::open(deployment.path("typed")).unwrap());
        command
    };
    fs::remove_file(deployment.path("key")).unwrap();
    succeeds(&mut save(&format!("\u{feff} {}\r\n", deployment.model.key)));
    fails(&mut save("wrong"), "refused the inference key", "swarm key");
    assert_eq!(fs::read_to_string(deployment.path("key")).unwrap().trim(), deployment.model.key);
    assert_eq!(deployment.path("key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
#[ignore = "needs Docker"]
fn a_wrong_key_a_taken_port_or_a_taken_name_stops_up_before_it_creates_anything() {
    let deployment = Deployment::on_docker("");
    deployment.write("wrong", "wrong");
    let mut up = deployment.command("up");
    fails(up.env("INFERENCE_KEY_FILE", "wrong"), "refused the inference key", "swarm key");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    fails(deployment.command("up").env("OTLP_PORT", &port), &port, "OTLP_PORT");

    let foreign = StandIn::start(&deployment.container("reviewer"));
    fails(&mut deployment.command("up"), "did not create it", "SANDBOX_PREFIX");
    deployment.run("down --all --yes");
    assert_eq!(deployment.containers(), [deployment.container("reviewer")]);
    assert_eq!(docker(&["inspect", "-f", "{{.State.Running}}", &foreign.0]), "true");
}
