//! Floods and slow senders.

use std::io::Write;
use std::net::TcpStream;
use std::thread;

use swarm_simulator::handmade::{request, span};

use crate::support::Store;

#[test]
fn senders_that_stall_halfway_hold_up_no_other_bot() {
    let store = Store::new();
    let collector = store.collect();
    let flooder = store.run(&["token", "issue", "flooder"]);
    let stalled = Vec::from_iter((0..300).map(|_| {
        let mut connection = TcpStream::connect(collector.http.trim_start_matches("http://")).unwrap();
        let head = format!(
            "POST /v1/traces HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {}\r\ncontent-type: application/x-protobuf\r\ncontent-length: 60000000\r\n\r\n",
            flooder.trim()
        );
        connection.write_all(head.as_bytes()).unwrap();
        connection.set_nonblocking(true).unwrap();
        let _as_much_as_fits = connection.write(&[0; 1 << 20]);
        connection
    }));
    collector.send(&request([&span(1, "large").with("v", "x".repeat(5 << 20))]));
    let metrics = collector.get("/metrics").send().unwrap().text().unwrap();
    assert!(
        !metrics.contains("swarm_requests_refused_total{"),
        "it waited for the stalled to be dropped: {metrics}"
    );
    drop(stalled);
}

#[test]
fn a_burst_from_two_hundred_senders_is_absorbed() {
    let store = Store::new();
    let collector = store.collect();
    thread::scope(|scope| {
        for id in 1..=200 {
            let collector = &collector;
            scope.spawn(move || {
                collector.send(&request([&span(id, "burst").with("v", "x".repeat(300_000))]))
            });
        }
    });
    assert_eq!(store.value("SELECT count(*) FROM spans"), 200);
}
