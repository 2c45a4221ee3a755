//! What turns an export on, and where its key comes from.

use swarm_simulator::handmade::request;

use super::stand_in::{KEY, StandIn};
use super::{TEAM, import, status, team};
use crate::support::{Store, wait_until};

#[test]
fn a_key_alone_or_a_project_alone_starts_no_export() {
    let target = StandIn::start();
    let keys = Store::new().with("LANGSMITH_API_KEY", KEY).with("PHOENIX_API_KEY", KEY);
    let blank = keys.with("PHOENIX_COLLECTOR_ENDPOINT", "").with("LANGSMITH_KEY_FILE", "");
    let keyless =
        Store::new().with("LANGSMITH_PROJECT", "p").with("LANGSMITH_ENDPOINT", &target.url);
    for store in [blank, keyless] {
        // The store is empty, so a wrong start would show as a target and send nothing.
        let collector = store.collect();
        store.run(&["traces"]);
        collector.stop();
        assert!(status(&store).is_null());
    }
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
    assert_eq!(target.held.lock().project, "ours");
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
