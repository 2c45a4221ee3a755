//! What a shared store promises, shown on a shared folder.

use std::fs;

use prost::Message;
use serde_json::json;
use swarm_simulator::handmade::{agent, chat, handoff, request};
use tempfile::TempDir;

use super::{hosts, import_turn, turn, view_folder, wait_for_spans};
use crate::support::logs::{line, logs};
use crate::support::{Collector, Store, corpus, entries, files_holding, wait_until};

fn copy(from: &Store, to: &Store) {
    let mut cp = std::process::Command::new("cp");
    assert!(cp.arg("-a").arg(from.folder()).arg(to.folder()).status().unwrap().success());
}

#[test]
fn a_handoff_between_hosts_is_one_tree_and_a_span_that_reached_both_counts_once() {
    let shared = TempDir::new().unwrap();
    let [east, west, reader] = hosts(&shared);
    let words = format!("Check this key: sk-{}", "a1B2c3D4".repeat(5));
    let asker = agent(1, "Go.", "Done.").of("ada").in_trace(1).during(0.0, 9.0);
    let call = handoff(2, "bob", &words, &json!({"reply": "Fine."})).under(&asker).during(1.0, 5.0);
    let answerer = agent(3, &words, "Fine.").of("bob").in_trace(2).during(1.5, 4.98);
    let (east_collector, west_collector) = (east.collect(), west.collect());
    west_collector.send(&request([&answerer, &asker]));
    wait_for_spans(&reader, 2);
    east_collector.send(&request([&call, &asker]));
    wait_for_spans(&reader, 3);

    assert_eq!(reader.sql("SELECT bots, spans FROM trees"), [json!({"bots": 2, "spans": 3})]);
    let sent = reader.value("SELECT message FROM handoffs WHERE link = 'content'");
    assert!(sent.as_str().unwrap().contains("[masked:"), "{sent}");
    assert_eq!(reader.value("SELECT message FROM turns WHERE bot = 'bob'"), sent);
    assert!(reader.run(&["traces"]).contains("message_teammate → bob"));
    assert!(reader.run(&["export", "atif", "--tree", "0000000000000001"]).contains("Fine."));
    assert_eq!(reader.run(&["store"]).matches(" ago)").count(), 4);
}

#[test]
fn a_log_record_that_reached_two_hosts_is_read_once() {
    let shared = TempDir::new().unwrap();
    let [east, west, reader] = hosts(&shared);
    let to_both = line("both");
    for (host, name) in [(east, "east"), (west, "west")] {
        let collector = host.collect();
        collector.send_logs(&logs([to_both.clone(), line(name)]));
        collector.stop();
    }
    assert_eq!(
        reader.value("SELECT string_agg(body, ' ' ORDER BY body) FROM logs"),
        "both east west"
    );
}

#[test]
fn a_reader_sees_each_span_once_while_segments_are_merged() {
    let shared = TempDir::new().unwrap();
    let [host, reader] = hosts(&shared);
    let collector = host.collect();
    let mut viewing = reader.command(["view", "--ui", "127.0.0.1:0"]);
    viewing.env("SWARM_HTTP", "127.0.0.1:0");
    let view = Collector::start(viewing);
    assert_eq!(view.http, "");
    for number in 1..=6 {
        collector.send(&turn(number, "Hello."));
        wait_for_spans(&reader, 2 * number);
        assert_eq!(reader.value("SELECT sum(spans) FROM trees"), 2 * number);
    }
    assert!(entries(&view_folder(&reader).join("spans")).len() < 6);
    view.stop();
}

#[test]
fn a_views_dashboard_can_be_opened_while_the_shared_store_is_away() {
    let shared = TempDir::new().unwrap();
    let [host, reader] = hosts(&shared);
    host.collect().stop();
    let view = Collector::start(reader.command(["view", "--ui", "127.0.0.1:0"]));
    shared.close().unwrap();
    assert!(reader.run(&["ui"]).starts_with(&view.ui));
}

#[test]
fn a_purge_reaches_every_collector_and_every_view_even_those_that_were_stopped() {
    let shared = TempDir::new().unwrap();
    let [east, west, purger, other] = hosts(&shared);
    let (east_collector, west_collector) = (east.collect(), west.collect());
    for collector in [&east_collector, &west_collector] {
        collector.send(&turn(1, "Keep me."));
        collector.send(&turn(2, "Zanzibar"));
    }
    east_collector.send(&turn(3, "Timbuktu"));
    wait_for_spans(&other, 6);
    fs::create_dir(shared.path().join("purges")).unwrap();
    fs::write(shared.path().join("purges/0"), "a stray file").unwrap();

    assert_eq!(purger.run(&["purge", "--yes", "--text", "timbuktu"]), "deleted 2 spans\n");
    west_collector.stop();
    assert!(purger.fail(&["purge", "--yes", "--text", "zanzibar"]).contains("is stopped"));
    let west_collector = west.collect();
    wait_for_spans(&purger, 2);
    west_collector.send(&turn(3, "Timbuktu"));
    [east_collector, west_collector].into_iter().for_each(Collector::stop);
    for reader in [&purger, &other] {
        assert_eq!(reader.value("SELECT message FROM trees"), "Keep me.");
    }
    for folder in
        [shared.path().into(), east.folder(), west.folder(), purger.folder(), other.folder()]
    {
        for word in ["Zanzibar", "Timbuktu"] {
            assert_eq!(files_holding(&folder, word), [""; 0], "{}", folder.display());
        }
    }
}

#[test]
fn a_redaction_reaches_what_was_not_yet_published_and_leaves_its_text_nowhere() {
    let shared = TempDir::new().unwrap();
    let [host, purger, other] = hosts(&shared);
    let collector = host.collect();
    collector.send(&turn(1, "Go to Zanzibar."));
    wait_for_spans(&other, 2);
    collector.send(&turn(2, "Go to Zanzibar."));
    assert_eq!(
        purger.run(&["purge", "--yes", "--redact", "--text", "Zanzibar"]),
        "redacted 4 spans\n"
    );
    for reader in [&purger, &other] {
        let messages = reader.sql("SELECT message FROM trees");
        assert_eq!(messages, vec![json!({"message": "Go to [redacted]."}); 2]);
    }
    collector.stop();
    for folder in [shared.path().into(), host.folder(), purger.folder(), other.folder()] {
        assert_eq!(files_holding(&folder, "Zanzibar"), [""; 0], "{}", folder.display());
    }
}

#[test]
fn a_redaction_goes_on_in_an_open_trace_at_every_collector() {
    let shared = TempDir::new().unwrap();
    let [east, west, purger] = hosts(&shared);
    let (first, second) = (east.collect(), west.collect());
    let open = agent(1, "Go to Zanzibar.", "").open_since(0.0);
    first.send(&request([&open]));
    wait_for_spans(&purger, 1);
    purger.run(&["purge", "--yes", "--redact", "--text", "Zanzibar"]);
    second.send(&request([&chat(2).saying("Go to Zanzibar.", "Gone.").under(&open)]));
    second.stop();
    assert_eq!(purger.value("SELECT count(*) FROM spans WHERE input LIKE '%[redacted]%'"), 2);
}

#[test]
fn a_redacted_span_that_is_sent_again_to_another_collector_comes_without_the_text() {
    let shared = TempDir::new().unwrap();
    let [east, west, purger] = hosts(&shared);
    let (first, second) = (east.collect(), west.collect());
    first.send(&turn(1, "Go to Zanzibar."));
    wait_for_spans(&purger, 2);
    purger.run(&["purge", "--yes", "--redact", "--text", "Zanzibar"]);
    second.send(&turn(1, "Go to Zanzibar."));
    second.stop();
    assert_eq!(west.value("SELECT message FROM trees"), "Go to [redacted].");
    assert_eq!(files_holding(&west.folder(), "Zanzibar"), [""; 0]);
}

#[test]
fn a_purge_fails_and_names_a_collector_that_may_hold_unpublished_spans() {
    let shared = TempDir::new().unwrap();
    let [host, purger] = hosts(&shared);
    host.collect().stop();
    let name = entries(&shared.path().join("collectors")).remove(0);
    let error = purger.fail(&["purge", "--yes", "--text", "zanzibar"]);
    assert!(error.contains(name.file_name().unwrap().to_str().unwrap()), "{error}");
}

#[test]
fn a_reader_uses_the_collectors_prices_and_budgets_and_says_where_they_differ() {
    let shared = TempDir::new().unwrap();
    let [east, west, reader] = hosts(&shared);
    let prices = east.file("prices.toml", "[Own]\ninput = 1e6\noutput = 0");
    let collector =
        east.collect_with(&["--prices", prices.to_str().unwrap(), "--token-budget", "5"]);
    collector.send(&request([&chat(1).with("gen_ai.response.model", "own").tokens(7, 0)]));
    collector.stop();
    assert_eq!(reader.value("SELECT cost_usd FROM trees"), 7.0);
    assert_eq!(reader.value("SELECT rule FROM findings"), "over_budget");

    west.collect_with(&["--token-budget", "6"]).stop();
    let notes = reader.command(["traces"]).output().unwrap().stderr;
    assert!(String::from_utf8(notes).unwrap().contains("differs on the token budget"));
    assert_eq!(reader.with("SWARM_TOKEN_BUDGET", 100).value("SELECT count(*) FROM findings"), 0);
}

#[test]
#[ignore = "needs the corpus"]
fn a_view_reads_a_collector_of_format_1_beside_a_new_one_and_follows_its_upgrade() {
    let shared = TempDir::new().unwrap();
    let [new, reader] = hosts(&shared);
    let published = shared.path().join("collectors/old");
    fs::create_dir_all(&published).unwrap();
    let mut tar = std::process::Command::new("tar");
    tar.args(["--strip-components=2", "-xf"]).arg(corpus().join("stores/format-1.tar.xz"));
    assert!(tar.current_dir(&published).status().unwrap().success());
    // A collector publishes no log.
    fs::remove_dir_all(published.join("log")).unwrap();
    import_turn(&new, 1, "Hello.");
    let query = "SELECT * FROM spans ORDER BY trace_id, span_id";
    let mixed = reader.sql(query);
    assert!(mixed.len() > 2);

    // Upgraded in place, as its collector would do.
    new.run(&["check", "--data", published.to_str().unwrap()]);
    assert_eq!(reader.sql(query), mixed);
}

#[test]
fn what_retention_deletes_leaves_the_shared_store_and_its_views() {
    let shared = TempDir::new().unwrap();
    let [host, reader] = hosts(&shared);
    let collector = host.collect();
    collector.send(&turn(1, "Zanzibar"));
    collector.stop();
    wait_for_spans(&reader, 2);
    let _collector = host.collect_with(&["--retain", "1d"]);
    wait_for_spans(&reader, 0);
    assert_eq!(reader.value("SELECT count(*) FROM trees"), 0);
    let published = &entries(&shared.path().join("collectors"))[0];
    wait_until("the files are gone", || entries(&published.join("content")).is_empty());
}

#[test]
fn a_collector_restored_from_a_backup_takes_nothing_away() {
    let shared = TempDir::new().unwrap();
    let [host, restored, reader] = hosts(&shared);
    for number in [1, 2] {
        let collector = host.collect();
        collector.send(&turn(number, "Hello."));
        collector.stop();
        if number == 1 {
            copy(&host, &restored);
        }
    }
    let collector = restored.collect();
    collector.send(&turn(3, "Hello."));
    collector.stop();
    assert_eq!(reader.value("SELECT count(*) FROM spans"), 6);
}

#[test]
fn a_view_mends_itself_after_damage_and_after_a_collector_goes_and_returns() {
    let shared = TempDir::new().unwrap();
    let [host, reader] = hosts(&shared);
    import_turn(&host, 1, "Hello.");
    let count_trees = || reader.value("SELECT count(*) FROM trees");
    assert_eq!(count_trees(), 1);

    fs::write(&entries(&view_folder(&reader).join("spans"))[0], "damage").unwrap();
    assert!(reader.fail(&["sql", "SELECT name FROM spans"]).contains("is damaged"));
    assert_eq!(reader.value("SELECT count(*) FROM tree_spans"), 2);

    let (there, away) =
        (&entries(&shared.path().join("collectors"))[0], shared.path().join("away"));
    fs::rename(there, &away).unwrap();
    assert_eq!(count_trees(), 0);
    fs::rename(&away, there).unwrap();
    assert_eq!(count_trees(), 1);
}

#[test]
fn a_wrong_address_is_an_error_and_never_an_empty_answer() {
    let (shared, store) = (TempDir::new().unwrap(), Store::new());
    let unused = format!("file://{}/typo", shared.path().display());
    for (url, fault) in [
        (&*unused, "there is no shared store"),
        ("s3://traces", "AWS_ACCESS_KEY_ID"),
        ("s3://key:secret@traces", "write s3://"),
        ("traces", "write s3://"),
        ("", "there is no store in"),
    ] {
        let error = store.fail(&["findings", "--store", url]);
        assert!(error.contains(fault), "{error}");
    }
    let store = store.with("AWS_ACCESS_KEY_ID", "id").with("AWS_ENDPOINT_URL", "localhost:1");
    assert!(store.fail(&["traces", "--store", "s3://traces"]).contains("http:// or https://"));
}

#[test]
fn a_folder_that_is_not_mounted_is_not_written_to() {
    let (shared, elsewhere) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let [host, reader] = hosts(&shared);
    let file = |number| host.file("turn.pb", turn(number, "Hello.").encode_to_vec());
    host.import(&file(1));
    fs::rename(shared.path(), elsewhere.path()).unwrap();
    fs::create_dir(shared.path()).unwrap();
    assert!(host.fail(&["import", file(2).to_str().unwrap()]).contains("they are safe here"));
    assert_eq!(entries(shared.path()).len(), 0);

    fs::rename(elsewhere.path(), shared.path()).unwrap();
    host.collect().stop();
    assert_eq!(reader.value("SELECT count(*) FROM spans"), 4);
    assert_eq!(entries(&shared.path().join("collectors")).len(), 1);
}

#[test]
fn a_collector_with_a_damaged_segment_goes_on_publishing_and_spares_the_good_copy() {
    let shared = TempDir::new().unwrap();
    let [host, reader] = hosts(&shared);
    (1..4).for_each(|number| import_turn(&host, number, "Hello."));
    fs::write(host.folder().join("spans/00000000.parquet"), "bit rot").unwrap();
    let collector = host.collect();
    collector.send(&turn(4, "Hello."));
    wait_until("it is published", || {
        reader.value("SELECT max(tree_id) FROM trees") == format!("{:016x}", 8)
    });
    collector.stop();
    assert!(entries(&shared.path().join("collectors"))[0].join("spans/00000000.parquet").exists());
}
