//! Floods and slow senders.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::thread;

use swarm_simulator::handmade::{request, span};

use crate::support::{Collector, Store, wait_until};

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

#[test]
fn idle_connections_past_the_limit_of_open_files_keep_no_sender_or_reader_out() {
    let store = Store::new();
    let collect = store.command(["collect", "--http", "0", "--grpc", "off", "--ui", "0"]);
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 256 && exec "$0" "$@""#]).arg(collect.get_program());
    limited.args(collect.get_args()).env_clear();
    limited.envs(collect.get_envs().filter_map(|(name, value)| Some((name, value?))));
    limited.current_dir(collect.get_current_dir().unwrap());
    let collector = Collector::start(limited);
    let address = collector.http.trim_start_matches("http://");
    let _idle = Vec::from_iter((0..300).map(|_| TcpStream::connect(address).unwrap()));
    collector.send(&request([&span(1, "step")]));
    assert_eq!(store.value("SELECT count(*) FROM spans"), 1);
}

#[test]
fn a_request_that_its_sender_gives_up_on_is_counted() {
    let store = Store::new();
    let collector = store.collect();
    let mut connection = TcpStream::connect(collector.http.trim_start_matches("http://")).unwrap();
    let head = "POST /v1/traces HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\ncontent-length: 99";
    write!(connection, "{head}\r\n\r\n{{").unwrap();
    drop(connection);
    wait_until("it is counted", || {
        let metrics = collector.get("/metrics").send().unwrap().text().unwrap();
        metrics.contains(r#"swarm_requests_refused_total{reason="interrupted"} 1"#)
    });
}
