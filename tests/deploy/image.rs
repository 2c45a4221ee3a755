//! Building the bots' image from a git repository.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};

use super::harness::{Deployment, fails, succeeds};
use crate::support::wait_until;

/// Like Hermes' own, it lets pip install it on any Python, with dependencies only for a new one.
const PROJECT: &str = r#"
[project]
name = "hermes-agent"
version = "0.0.0"
requires-python = ">=3.11"
dependencies = ["rich; python_version >= '3.99'"]
"#;

struct GitServer(Child);

impl Drop for GitServer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs Docker and git"]
fn a_hermes_that_needs_a_newer_python_fails_the_build_and_says_why() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let deployment =
        Deployment::on_docker(&format!("HERMES_REF=new\nHERMES_REPOSITORY=git://{address}/hermes"));
    deployment.write("git/hermes/pyproject.toml", PROJECT);
    deployment.write("git/hermes/.python-version", "3.99\n");
    deployment.write("git/hermes/gateway/run.py", "import rich\n");
    let commit = "git init -qb new && git add . && git -c user.name=a -c user.email=a commit -qm a";
    succeeds(Command::new("sh").args(["-c", commit]).current_dir(deployment.path("git/hermes")));
    // Through `git daemon`, the server would be a grandchild that outlived the test.
    let programs = succeeds(Command::new("git").arg("--exec-path"));
    let mut daemon = Command::new(format!("{programs}/git-daemon"));
    daemon.args(["--export-all", "--listen=127.0.0.1", &format!("--port={}", address.port())]);
    daemon.arg(format!("--base-path={}", deployment.path("git").display()));
    let _server = GitServer(daemon.spawn().unwrap());
    wait_until("git listens", || TcpStream::connect(address).is_ok());

    fails(&mut deployment.command("up"), "it is developed on Python 3.99", "BASE_IMAGE");

    assert_eq!(deployment.containers(), [""; 0]);
}
