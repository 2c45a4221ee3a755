//! A collector that starts while something else has its store, and how commands find it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::{fs, thread};

use prost::Message;
use reqwest::blocking::Client;
use serde_json::Value;
use swarm_simulator::handmade::{request, span};
use swarm_store::Options;

use super::{free_address, records};
use crate::support::{PROTOBUF, Store, wait_until};

/// Sends one span as soon as a collector listens there.
fn send_to(address: &str, id: u64) {
    let client = Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
    wait_until("it takes a span", || {
        let post =
            client.post(format!("http://{address}/v1/traces")).header("content-type", PROTOBUF);
        let sent = post.body(request([&span(id, "step")]).encode_to_vec()).send();
        sent.is_ok_and(|response| response.status() == 200)
    });
}

#[test]
fn it_takes_spans_while_another_command_has_the_store_even_if_it_is_then_killed() {
    let (store, http) = (Store::new(), free_address());
    let other_command = swarm_store::Store::open(&store.folder(), Options::default()).unwrap();
    let kill_while_waiting = |id| {
        let mut collect =
            store.command(["collect", "--http", &http, "--grpc", "off", "--ui", "off"]);
        let mut waiting = collect.spawn().unwrap();
        send_to(&http, id);
        waiting.kill().and_then(|()| waiting.wait()).unwrap();
    };
    kill_while_waiting(1);
    drop(other_command);
    assert_eq!(records(&store), 1);

    let other_command = swarm_store::Store::open(&store.folder(), Options::default()).unwrap();
    kill_while_waiting(2);
    let _collector = thread::scope(|scope| {
        let starting = scope.spawn(|| store.collect_with(&["--http", &http]));
        send_to(&http, 3);
        drop(other_command);
        starting.join().unwrap()
    });
    assert_eq!(records(&store), 3);
}

#[test]
fn a_dashboard_that_is_served_alone_gives_way_to_a_collector() {
    let store = Store::new();
    let mut ui = store.command(["ui", "--ui", "0"]).stdout(Stdio::piped()).spawn().unwrap();
    let _its_address = BufReader::new(ui.stdout.take().unwrap()).lines().next();
    let collector = store.collect();
    assert!(ui.wait().unwrap().success());
    collector.send(&request([&span(1, "step")]));
    assert_eq!(records(&store), 1);
}

#[test]
fn a_damaged_announcement_is_set_aside_whether_or_not_the_collector_runs() {
    let store = Store::new();
    let damage = || fs::write(store.folder().join("collector.json"), "{\"api").unwrap();
    store.collect().send(&request([&span(1, "step")]));
    damage();
    let _collector = store.collect();
    assert!(store.folder().join("damaged/collector.json").exists());
    damage();
    assert_eq!(records(&store), 1);
}

#[test]
fn with_tls_no_address_is_plain_and_a_renewed_certificate_is_used() {
    let store = Store::new();
    let issue = || {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let files = [("cert.pem", made.cert.pem()), ("key.pem", made.signing_key.serialize_pem())];
        let root = reqwest::Certificate::from_der(made.cert.der()).unwrap();
        let trusting = Client::builder().no_proxy().tls_built_in_root_certs(false);
        let paths = files.map(|(name, pem)| store.file(name, pem).display().to_string());
        (paths, trusting.add_root_certificate(root).build().unwrap())
    };
    let ([certificate, key], client) = issue();
    let collector = store.collect_with(&["--tls-cert", &certificate, "--tls-key", &key]);
    let health = format!("{}/health", collector.ui);
    assert_eq!(client.get(&health).send().unwrap().status(), 200);

    assert_eq!(records(&store), 0);
    let announced = fs::read(store.folder().join("collector.json")).unwrap();
    let announced: Value = serde_json::from_slice(&announced).unwrap();
    let plain = announced["api"].as_str().unwrap().replace("https:", "http:") + "health";
    assert!(collector.client.get(plain).send().is_err());

    let (_, client) = issue();
    assert_eq!(client.get(&health).send().unwrap().status(), 200);
}
