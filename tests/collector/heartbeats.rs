//! Heartbeats, from the ingest port to each interface.

use serde_json::{Value, json};

use crate::support::{Collector, Store, entries, files_holding};

fn post(collector: &Collector, heartbeat: &Value) -> reqwest::blocking::RequestBuilder {
    collector.post("/v1/heartbeat", "application/json", heartbeat.to_string())
}

#[test]
fn only_the_latest_is_kept_and_every_interface_tells_of_it() {
    let store = Store::new();
    let collector = store.collect();
    let token = store.run(&["token", "issue", "qa"]);
    for health in ["starting", "idle", "busy", "down"] {
        let claim = json!({"bot": "another", "health": health});
        assert_eq!(
            post(&collector, &claim).bearer_auth(token.trim()).send().unwrap().status(),
            200
        );
    }
    let forged = json!({"bot": "QA", "health": "idle"});
    assert_eq!(post(&collector, &forged).send().unwrap().status(), 401);

    assert_eq!(
        store.sql("SELECT bot, health FROM health"),
        [json!({"bot": "qa", "health": "down"})]
    );
    assert_eq!(store.value("SELECT rule FROM problems"), "bot_down");
    let findings = store.command(["findings", "qa"]).output().unwrap();
    assert!(String::from_utf8(findings.stdout).unwrap().contains("bot_down"));
    let cards = collector.get("/panels/bots").bearer_auth(store.operator_token()).send().unwrap();
    assert!(cards.text().unwrap().contains("down<"));
    assert_eq!(store.value("SELECT count(*) FROM spans"), 0);
    assert_eq!(entries(&store.folder().join("heartbeats")).len(), 1);
}

#[test]
fn a_bad_one_is_refused_and_a_routines_name_is_masked_and_can_be_purged() {
    let store = Store::new();
    let collector = store.collect();
    let scheduled = |name: &str| json!({"bot": "../qa", "health": "stopped", "routines": [{"name": name, "next_run": 1e300}]});
    let too_long = scheduled(&"x".repeat(100_000));
    for bad in [json!({"health": "idle"}), json!({"bot": "qa", "health": "fine"}), too_long] {
        assert_eq!(post(&collector, &bad).send().unwrap().status(), 400);
    }

    let key = format!("ghp_{}", "aB3dE6gH9".repeat(4));
    let answer = post(&collector, &scheduled(&format!("Mail Ottoline with {key}"))).send().unwrap();
    assert_eq!(answer.status(), 200);
    assert!(files_holding(&store.folder(), &key).is_empty());
    assert!(store.value("SELECT routines FROM health").as_str().unwrap().contains("Ottoline"));

    store.run(&["purge", "--text", "Ottoline", "--yes"]);
    assert!(files_holding(&store.folder(), "Ottoline").is_empty());
}
