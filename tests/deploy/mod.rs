//! Deployment, on a real Docker engine with real Hermes. Only the model is a stand-in.

mod adopt;
mod endpoint;
mod errors;
mod extras;
mod harness;
mod hidden_tokens;
mod image;
mod lifecycle;
mod limits;
mod openshell;
mod real_work;
mod settings;
mod walls;

use std::process::Command;

use harness::{Deployment, docker};

#[test]
#[ignore = "needs Docker"]
fn the_demo_prints_one_exactly_linked_tree_and_leaves_nothing_behind() {
    let deployment = Deployment::on_docker("");
    let scratch = deployment.path("tmp");
    std::fs::create_dir(&scratch).unwrap();
    let leftovers = || {
        let containers = docker(&["ps", "-aq", "--filter", "label=swarm.owner"]);
        (containers, docker(&["volume", "ls", "-q", "--filter", "label=swarm.owner"]))
    };
    let before = leftovers();

    let tree = harness::succeeds(deployment.command("demo --bots --once").env("TMPDIR", &scratch));

    assert!(tree.contains("2 bots") && tree.contains("reviewer  "), "{tree}");
    assert!(tree.contains("(linked by token)"), "{tree}");
    assert!(tree.contains(" tokens") && !tree.contains("unknown"), "{tree}");
    assert_eq!(leftovers(), before);
    assert_eq!(std::fs::read_dir(scratch).unwrap().count(), 0);
    assert!(!deployment.path("state").exists() && !deployment.path("store").exists());
}

#[test]
#[ignore = "needs Python with pytest"]
fn the_python_that_runs_in_a_bot_passes_its_own_tests() {
    let mut pytest = Command::new(std::env::var("SWARM_PYTHON").unwrap());
    pytest.args(["-B", "-m", "pytest", "-p", "no:cacheprovider", "deploy-cli/hermes/tests"]);
    harness::succeeds(&mut pytest);
}
