//! A shared store on S3, through crashes.

use std::net::TcpListener;

use super::s3::S3;
use super::{split_storm, turn, wait_for_spans};

#[test]
#[ignore = "needs SeaweedFS and the corpus"]
fn a_storm_split_between_collectors_gives_the_same_trees_as_on_one() {
    let s3 = S3::new();
    for version in ["0.19.0", "0.20.0"] {
        for projection in ["gen_ai", "openinference"] {
            let client =
                || s3.client().with("SWARM_STORE", format!("s3://traces/{version}/{projection}"));
            let recording = format!("hermes-{version}_relay-0.7.3_stock/{projection}");
            let (whole, reader) = (split_storm(recording.as_ref(), [client(), client()]), client());
            assert!(whole.value("SELECT max(bots) FROM trees").as_u64() > Some(1));
            for query in [
                "SELECT * FROM trees ORDER BY tree_id",
                "SELECT * FROM handoffs ORDER BY call_span_id",
                "SELECT * FROM llm_calls ORDER BY span_id",
                "SELECT * FROM tree_spans ORDER BY span_id",
            ] {
                assert!(reader.sql(query) == whole.sql(query), "{recording}: {query}");
            }
        }
    }
}

#[test]
#[ignore = "needs SeaweedFS"]
fn killing_a_collector_or_the_server_loses_no_acknowledged_span() {
    let mut s3 = S3::new();
    let (hosts, reader) = ([s3.client(), s3.client()], s3.client());
    let mut turns = 0;
    let mut send_to_both = || {
        hosts.each_ref().map(|host| {
            let collector = host.collect();
            for _ in 0..20 {
                turns += 1;
                collector.send(&turn(turns, "Hello."));
            }
            collector
        })
    };
    let collectors = send_to_both();
    wait_for_spans(&reader, 80);
    drop(collectors);
    drop(send_to_both());

    s3.kill();
    drop(send_to_both());
    let _collectors = send_to_both();
    assert!(reader.fail(&["traces"]).contains("cannot use s3://traces/our/team"));
    s3.start();
    wait_for_spans(&reader, 320);
    assert_eq!(s3.client().value("SELECT count(*) FROM trees WHERE spans = 2"), 160);
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_stop_does_not_wait_for_a_bucket_that_hangs_and_the_next_start_publishes() {
    let mut s3 = S3::new();
    let host = s3.client();
    host.collect().stop();
    s3.kill();
    let silent = TcpListener::bind(s3.url().trim_start_matches("http://")).unwrap();
    let collector = host.collect_with(&["--stop-timeout", "100ms"]);
    let never_answered = silent.accept().unwrap();
    collector.send(&turn(1, "Hello."));
    collector.stop();
    drop((silent, never_answered));

    s3.start();
    let _collector = host.collect();
    wait_for_spans(&s3.client_by_profile(), 2);
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_purge_in_a_bucket_that_keeps_versions_fails_and_says_so() {
    let s3 = S3::new();
    let (host, purger) = (s3.client(), s3.client());
    let collector = host.collect();
    collector.send(&turn(1, "Zanzibar"));
    assert_eq!(purger.run(&["purge", "--yes", "--text", "zanzibar"]), "deleted 2 spans\n");

    s3.keep_versions();
    collector.send(&turn(2, "Timbuktu"));
    assert!(purger.fail(&["purge", "--yes", "--text", "timbuktu"]).contains("keeps old versions"));
    assert_eq!(purger.value("SELECT count(*) FROM spans"), 0);
}
