//! Backups, copies and `swarm check`.

use std::fs;
use std::process::Command;

use swarm_simulator::handmade::{agent, request, span};

use super::{free_address, records, status};
use crate::support::{Store, entries, wait_until};

#[test]
fn a_backup_of_a_running_store_has_its_spans_tokens_and_purges() {
    let (store, backup) = (Store::new(), Store::new());
    let token = store.run(&["token", "issue", "scout"]);
    let collector = store.collect();
    collector.send(&request([&span(1, "purged")]));
    store.run(&["purge", "--yes", "--text", "purged"]);
    collector.send(&request([&span(2, "only in the log")]));

    let destination = backup.folder();
    let back_up = ["backup", destination.to_str().unwrap()];
    assert!(store.run(&back_up).starts_with("copied 1 span record to"));
    assert!(store.fail(&back_up).contains("name a new or empty folder"));
    assert_eq!(backup.run(&["check"]), "rebuilt the index\nverified 1 span record\n");
    let restored = backup.collect();
    let sent = restored.request(&request([&span(1, "purged"), &span(3, "new")]));
    assert_eq!(sent.bearer_auth(token.trim()).send().unwrap().status(), 200);
    assert_eq!([records(&store), records(&backup)], [1, 2]);
    assert_eq!(backup.value("SELECT bot FROM spans WHERE name = 'new'"), "scout");
}

#[test]
fn a_copy_of_a_containers_store_is_a_store_of_its_own() {
    let (store, ui) = (Store::new(), free_address());
    let collector = store.collect_with(&["--ui", &ui, "--advertise", &format!("http://{ui}")]);
    collector.send(&request([&span(1, "Zanzibar")]));
    let [copy, later_copy] = [(); 2].map(|()| {
        let copy = Store::new();
        let copied = Command::new("cp").arg("-a").arg(store.folder()).arg(copy.folder()).status();
        assert!(copied.unwrap().success());
        copy
    });
    assert_eq!(copy.run(&["purge", "--yes", "--text", "zanzibar"]), "deleted 1 span\n");
    assert_eq!([records(&store), records(&copy)], [1, 0]);

    drop(collector);
    assert!(store.fail(&["store"]).contains("belongs to a container"));
    assert_eq!(records(&later_copy), 1);
}

#[test]
fn a_container_that_sees_the_folder_under_another_identity_is_still_found() {
    let (store, ui) = (Store::new(), free_address());
    let collector = store.collect_with(&["--ui", &ui, "--advertise", &format!("http://{ui}")]);
    collector.send(&request([&span(1, "step")]));
    let announcement = format!(r#"{{"api": "http://{ui}", "in_container": true}}"#);
    fs::write(store.folder().join("collector.json"), announcement).unwrap();
    assert_eq!(records(&store), 1);
}

#[test]
fn check_says_what_is_lost_and_takes_it_back_from_a_backup() {
    let (store, backup) = (Store::new(), Store::new());
    let collector = store.collect();
    collector.send(&request([&agent(1, "go", "done")]));
    store.run(&["backup", backup.folder().to_str().unwrap()]);
    let file = |store: &Store| store.folder().join("content/00000000.parquet");
    fs::write(file(&store), "bit rot").unwrap();

    let output = store.command(["check"]).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(!output.status.success() && report.contains("lost 1 span record"), "{report}");
    assert_eq!(status(&store)["lost_records"], 1);
    fs::copy(file(&backup), file(&store)).unwrap();
    assert!(store.run(&["check"]).contains("took back 1 span record"));
    assert_eq!(store.value("SELECT spans FROM trees"), 1);
}

#[test]
fn a_running_collector_takes_back_a_file_that_was_away() {
    let store = Store::new();
    let collector = store.collect();
    collector.send(&request([&span(1, "step")]));
    store.run(&["backup", Store::new().folder().to_str().unwrap()]);
    let (file, away) = (store.folder().join("spans/00000000.parquet"), store.file("away", ""));
    fs::rename(&file, &away).unwrap();
    store.fail(&["check"]);
    assert_eq!(records(&store), 0);
    fs::rename(&away, &file).unwrap();
    wait_until("it is taken back", || records(&store) == 1);
}

#[test]
fn every_command_warns_of_a_lost_log_until_the_loss_is_accepted() {
    let store = Store::new();
    store.collect().send(&request([&span(1, "step"), &span(2, "step")]));
    fs::remove_file(&entries(&store.folder().join("log"))[0]).unwrap();
    let warnings =
        || String::from_utf8(store.command(["traces"]).output().unwrap().stderr).unwrap();
    assert!(warnings().contains("lost 2 span records"));
    assert!(store.run(&["check", "--accept-loss"]).contains("lost 2 span records"));
    assert!(!warnings().contains("lost"));
}

#[test]
fn a_backup_that_fails_leaves_nothing_and_its_hint_works() {
    let (store, backup) = (Store::new(), Store::new());
    let collector = store.collect();
    collector.send(&request([&span(1, "step")]));
    collector.stop();
    fs::write(store.folder().join("content/00000000.parquet"), "bit rot").unwrap();
    let destination = backup.folder();
    let back_up = ["backup", destination.to_str().unwrap()];
    assert!(store.fail(&back_up).contains("run `swarm check`"));
    assert!(backup.fail(&["check"]).contains("there is no store"));
    store.fail(&["check"]);
    assert!(store.run(&back_up).starts_with("copied 0 span records"));
}

#[test]
fn a_list_of_purged_spans_that_is_harmed_is_written_again() {
    let (store, sent) = (Store::new(), request([&span(1, "Zanzibar")]));
    store.collect().send(&sent);
    store.run(&["purge", "--yes", "--text", "zanzibar"]);
    let list = store.folder().join("purged");
    for contents in [None, Some(&[7; 16][..]), Some(b"")] {
        contents.map_or_else(|| fs::remove_file(&list), |it| fs::write(&list, it)).unwrap();
        assert!(store.run(&["check"]).contains("purged again"));
        store.collect().send(&sent);
        assert_eq!(records(&store), 0);
    }
}

#[test]
fn a_masking_key_that_is_lost_or_short_is_reported_and_never_used() {
    let store = Store::new();
    let (collector, path) = (store.collect(), store.folder().join("masking-key"));
    collector.send(&request([&span(1, "step")]));
    let key = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    assert!(store.run(&["check"]).contains("wrote masking-key again"));
    assert_eq!(fs::read(&path).unwrap(), key);
    collector.stop();
    for contents in [None, Some(""), Some("ab")] {
        contents.map_or_else(|| fs::remove_file(&path), |it| fs::write(&path, it)).unwrap();
        assert!(store.run(&["check"]).contains("made a new masking-key"));
        assert_eq!(fs::read(&path).unwrap().len(), key.len());
    }
}
