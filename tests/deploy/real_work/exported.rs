//! What a real Phoenix must hold of the work, once it is exported.

use std::path::Path;

use serde_json::Value;

use super::{FAILING_COMMAND, KILLED, LONG_SESSION_MESSAGES, OUTAGE, handed_off, long_text, model};
use crate::export::real_phoenix::{PHOENIX, Phoenix, count_in, spans_of};
use crate::support::{Store, wait_until};

/// Names the deployment's folder, in the test's second run.
pub const FOLDER_VARIABLE: &str = "SWARM_TEST_DEPLOYMENT";
const PROJECT: &str = "real-work";

pub fn check_in_phoenix(deployment: &Path) {
    let _phoenix = Phoenix::start();
    let store = Store::new()
        .with("SWARM_DATA", deployment.join("store").display())
        .with("PHOENIX_PROJECT_NAME", PROJECT);
    store.run(&["export", "phoenix", "--now", "--endpoint", PHOENIX]);
    // A review's own span only groups its calls, and is not exported.
    let stored =
        store.value("SELECT count(*) FROM spans WHERE kind <> 'chain'").as_u64().unwrap() as usize;
    wait_until("Phoenix has stored it", || count_in(PROJECT) >= stored);
    let spans = spans_of(PROJECT);
    let of_kind = |kind: &'static str| spans.iter().filter(move |span| span["span_kind"] == kind);

    let served = model::served(&deployment.join(model::LOG));
    assert_eq!(of_kind("LLM").count(), served.len());
    for (attribute, field) in [("prompt", "prompt_tokens"), ("completion", "completion_tokens")] {
        let key = format!("llm.token_count.{attribute}");
        let held: u64 = spans.iter().filter_map(|span| span["attributes"][&key].as_u64()).sum();
        assert_eq!(held, served.iter().filter_map(|it| it["usage"][field].as_u64()).sum::<u64>());
    }

    let turn_asked = |ending: &str| {
        let asked = |span: &&Value| {
            span["attributes"]["input.value"].as_str().is_some_and(|it| it.ends_with(ending))
        };
        of_kind("AGENT").rfind(asked).unwrap()
    };
    let children_of = |parent: &Value| {
        let id = parent["context"]["span_id"].clone();
        spans.iter().filter(move |span| span["parent_id"] == id)
    };
    for text in (0..LONG_SESSION_MESSAGES).map(long_text) {
        let turn = turn_asked(&text);
        assert_eq!(turn["attributes"]["output.value"], format!("Heard: {text}"));
        assert_ne!(turn["status_code"], "ERROR");
    }
    let handoff = of_kind("TOOL").find(|span| span["name"] == "message_teammate").unwrap();
    let received = children_of(handoff).map(|turn| &turn["attributes"]["input.value"]);
    assert_eq!(Vec::from_iter(received), [&handed_off()]);
    for script in [OUTAGE, KILLED] {
        assert_eq!(turn_asked(script)["status_code"], "ERROR", "{script}");
    }
    for (script, kind) in [(OUTAGE, "LLM"), (FAILING_COMMAND, "TOOL"), (KILLED, "TOOL")] {
        let step = children_of(turn_asked(script)).find(|span| span["span_kind"] == kind);
        assert_eq!(step.unwrap()["status_code"], "ERROR", "{script}");
    }
}
