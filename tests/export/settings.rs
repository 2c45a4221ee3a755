//! What turns an export on, and where its key comes from.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use swarm_simulator::handmade::request;

use super::stand_in::{KEY, StandIn};
use super::{TEAM, import, status, team};
use crate::support::{Store, wait_until};

#[test]
fn a_shell_that_is_set_up_for_other_programs_starts_no_export() {
    let target = StandIn::start();
    let own_settings =
        ["", "LANGSMITH_PROJECT=hermes-swarm", "PHOENIX_API_KEY=k\nLANGSMITH_API_KEY=k"];
    for own in own_settings {
        let store = Store::new()
            .with("LANGSMITH_API_KEY", KEY)
            .with("LANGSMITH_PROJECT", "my-app")
            .with("LANGSMITH_ENDPOINT", &target.url)
            .with("PHOENIX_COLLECTOR_ENDPOINT", &target.url);
        store.file("swarm.env", own);
        // The store is empty, so a wrong start would show as a target and send nothing.
        let collector = store.collect();
        store.run(&["traces"]);
        collector.stop();
        assert!(status(&store).is_null(), "{own}");
    }
}

#[test]
fn the_shells_key_goes_to_the_shells_endpoint_and_to_no_other() {
    let (theirs, other) = (StandIn::start(), StandIn::start());
    let store = Store::new()
        .with("LANGCHAIN_API_KEY", KEY)
        .with("LANGCHAIN_ENDPOINT", &theirs.url)
        .with("LANGSMITH_WORKSPACE_ID", "w-1");
    import(&store, &team(60.0));
    store.run(&["export", "langsmith"]);
    assert_eq!(theirs.outline(), TEAM);
    assert_eq!(theirs.held.lock().headers["x-tenant-id"], "w-1");

    let refusal = "was given for another endpoint";
    assert!(store.fail(&["export", "langsmith", "--endpoint", &other.url]).contains(refusal));
    store.file("swarm.env", format!("LANGSMITH_ENDPOINT={}", other.url));
    assert!(store.fail(&["export", "langsmith"]).contains(refusal));
    assert!(other.held.lock().requests.is_empty());
}

#[test]
fn swarms_own_key_never_goes_to_the_shells_endpoint() {
    let (ours, shells) = (StandIn::start(), StandIn::start());
    let store = Store::new().with("LANGSMITH_ENDPOINT", &shells.url);
    import(&store, &team(60.0));
    store.file("swarm.env", format!("LANGSMITH_API_KEY={KEY}"));
    assert!(store.fail(&["export", "langsmith", "--dry-run"]).contains("only the shell has"));
    store.file("swarm.env", format!("LANGSMITH_API_KEY={KEY}\nLANGSMITH_ENDPOINT={}", ours.url));
    store.run(&["export", "langsmith"]);
    assert_eq!(ours.outline(), TEAM);
    assert!(shells.held.lock().requests.is_empty());
}

#[test]
fn headers_are_percent_decoded_and_go_only_to_their_receiver() {
    let (theirs, other) = (StandIn::start(), StandIn::start());
    let store = Store::new()
        .with("SWARM_EXPORT_OTLP", format!("{}/otel", theirs.url))
        .with("SWARM_EXPORT_HEADERS", format!("x-api-key={KEY}, Authorization=Basic%20YQ%3D="));
    import(&store, &team(60.0));
    store.run(&["export", "otlp"]);
    assert_eq!(theirs.held.lock().headers["authorization"], "Basic YQ==");
    store.fail(&["export", "otlp", "--endpoint", &format!("{}/otel", other.url)]);
    assert!(!other.held.lock().headers.contains_key("x-api-key"));
}

#[test]
fn swarm_env_turns_it_on_with_a_key_file_as_an_editor_saves_it() {
    let (target, store) = (StandIn::start(), Store::new());
    store.file("langsmith.key", format!("\u{feff}{KEY}\r\n\r\n"));
    let settings = format!(
        "LANGSMITH_KEY_FILE=~/langsmith.key\nLANGSMITH_PROJECT=ours\n\
         LANGSMITH_ENDPOINT={}/otel\nSWARM_EXPORT_QUIET=0s\n",
        target.url
    );
    store.file("swarm.env", settings);
    let collector = store.collect();
    collector.send(&request(&team(0.0)));
    wait_until("the tree arrives", || target.outline() == TEAM);
    assert_eq!(target.held.lock().headers["langsmith-project"], "ours");
}

#[test]
fn bad_settings_are_named_and_no_key_is_shown() {
    let target = StandIn::start();
    let store = target.store().with("LANGSMITH_API_KEY", "the-wrong-key");
    import(&store, &team(60.0));
    let two_lines = store.file("key", "the-wrong-key\nand more");
    let cases: [(&[&str], _); 5] = [
        (&["langsmith"], "check the key"),
        (&["langsmith", "--langsmith-key-file", "absent"], "no key for LangSmith"),
        (&["langsmith", "--langsmith-key-file", two_lines.to_str().unwrap()], "more than a key"),
        (&["phoenix", "--endpoint", "localhost:6006"], "is not a URL"),
        (&["otlp"], "give --endpoint"),
    ];
    for (arguments, expected) in cases {
        let error = store.fail(&[&["export"], arguments].concat());
        assert!(error.contains(expected) && !error.contains("the-wrong-key"), "{error}");
    }
}

#[test]
fn a_value_in_swarm_env_arrives_as_it_was_written() {
    let (target, store) = (StandIn::start(), Store::new());
    import(&store, &team(60.0));
    let project = r#"LANGSMITH_PROJECT="it's \"ours\" # \$5 \\""#;
    store.file(
        "swarm.env",
        format!("{project}\nLANGSMITH_API_KEY={KEY}\nLANGSMITH_ENDPOINT={}", target.url),
    );
    store.run(&["export", "langsmith"]);
    assert_eq!(target.held.lock().headers["langsmith-project"], r#"it's "ours" # $5 \"#);
}

#[test]
fn the_collector_says_where_spans_will_go_and_shows_no_secret() {
    let target = StandIn::start();
    let store = target.store().with("SWARM_WEBHOOK", format!("{}/secret-path", target.url));
    let mut command = store.command(["collect", "--http", "off", "--grpc", "off", "--ui", "off"]);
    let mut collector = command.stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(collector.stderr.take().unwrap()).lines().map(Result::unwrap);
    let greeting = Vec::from_iter(lines.take_while(|line| !line.starts_with("collecting into")));
    collector.kill().unwrap();
    collector.wait().unwrap();
    for said in ["exporting every tree to langsmith", "posting findings to the webhook"] {
        assert!(greeting.contains(&format!("{said} at {}", target.url)), "{greeting:?}");
    }
}
