//! What is remembered of each target: it shrinks with the store, and survives damage and upgrades.

use std::fs;

use swarm_simulator::handmade::{Span, agent, request};

use super::stand_in::StandIn;
use super::{TEAM, import, ledger, status, team};
use crate::support::{Store, wait_until};

const EXPORT: &[&str] = &["export", "langsmith", "--shift-old"];

fn greetings(ids: std::ops::Range<u64>) -> Vec<Span> {
    ids.map(|id| agent(id, "Hello.", "Hi.").in_trace(id.into())).collect()
}

#[test]
fn the_ledger_shrinks_with_retention_and_counts_what_went_unsent() {
    let target = StandIn::start();
    let store = target.store();
    import(&store, &greetings(100..2100));
    import(&store, &team(60.0));
    store.run(EXPORT);
    import(&store, &greetings(3000..3007));
    let bytes = |store: &Store| fs::metadata(store.folder().join("exports.sqlite")).unwrap().len();
    assert_eq!(status(&store)["backlog"], 7);
    let before = bytes(&store);

    // The greetings are months old.
    target.held.lock().is_down = true;
    let store = store.with("SWARM_RETAIN", "1d");
    let collector = store.collect();
    wait_until("the old trees are gone", || store.value("SELECT count(*) FROM trees") == 1);
    collector.stop();
    let after = status(&store);
    assert_eq!((&after["deleted_unsent"], &after["backlog"]), (&7.into(), &0.into()));
    let spans: i64 =
        ledger(&store).query_row("SELECT count(*) FROM spans", [], |row| row.get(0)).unwrap();
    assert_eq!(spans, 5);
    assert!(bytes(&store) < before / 3);
}

#[test]
fn damaged_records_of_exports_and_alerts_are_set_aside() {
    let target = StandIn::start();
    let store = target.store().with("SWARM_EXPORT_QUIET", "0s").with("SWARM_WEBHOOK", &target.url);
    import(&store, &team(60.0)[3..]);
    let names = ["exports.sqlite", "alerted.json"];
    for name in names {
        fs::write(store.folder().join(name), "damaged ".repeat(1000)).unwrap();
    }
    let collector = store.collect();
    assert_eq!(collector.get("/metrics").send().unwrap().status(), 200);
    collector.send(&request(&team(60.0)[3..]));
    wait_until("the tree arrives", || target.outline().starts_with("bob"));
    assert!(names.iter().all(|name| store.folder().join("damaged").join(name).exists()));
}

#[test]
fn a_ledger_of_the_first_schema_still_says_what_was_sent() {
    let target = StandIn::start();
    let store = target.store();
    import(&store, &team(60.0));
    store.run(EXPORT);
    let downgrade = "DROP VIEW delivered; DROP TABLE undelivered; DROP TABLE turns; DROP TABLE unconfirmed;
        ALTER TABLE spans RENAME TO later_spans;
        CREATE TABLE spans AS SELECT target, id, trace, parent, stand_in, shift, 1 AS delivered FROM later_spans;
        DROP TABLE later_spans; DROP TABLE traces;
        ALTER TABLE targets DROP deleted_unsent; ALTER TABLE targets DROP epoch;
        ALTER TABLE targets DROP last_stored; UPDATE targets SET revision = 0; PRAGMA user_version = 0";
    ledger(&store).execute_batch(downgrade).unwrap();
    import(&store, &greetings(9..10));
    assert!(store.run(EXPORT).starts_with("sent 1 tree (1 span)"));
    assert_eq!(target.outline(), format!("{TEAM}solo\n"));
    target.assert_no_breach();
}
