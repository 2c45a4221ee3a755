use std::io::Read;
use std::os::unix::net::UnixStream;

use swarm_gateway::{Address, Authority, Route, Secret};

use super::fixture::{Fixture, exchange};
use super::stand_in::StandIn;

const A: &str = "host: a.site.test, port: 80";
const B: &str = "host: b.site.test, port: 80";

#[test]
fn a_saved_policy_governs_the_next_request_and_a_bad_one_closes_its_bot() {
    let fixture = Fixture::start(&[A]);
    let statuses = || ["http://a.site.test/", "http://b.site.test/"].map(|url| fixture.status(url));
    assert_eq!(statuses(), [200, 403]);
    fixture.set_policy("ada", &[B]);
    assert_eq!(statuses(), [403, 200]);

    fixture.set_policy("ada", &[&format!("{A}, protocol: mcp")]);
    assert_eq!(statuses(), [403, 403]);
    assert!(fixture.logged("ada is closed").contains("ada.yaml: line 4"));

    fixture.write("gateway.toml", "bots = [");
    fixture.set_policy("ada", &[A]);
    assert_eq!(statuses(), [200, 403]);
    fixture.logged("keeping the last good configuration");

    fixture.set_policy("ada", &[A, B]);
    fixture.save();
    assert_eq!(statuses(), [200, 200]);
}

#[test]
fn one_bots_broken_files_hold_up_neither_anothers_change_nor_a_restart() {
    let mut fixture = Fixture::start(&[A, B]);
    fixture.add_bot("bob", "127.0.0.1:0", &[A, B]);
    fixture.add_bot("cat", "127.0.0.1:0", &["not: a rule"]);
    let key = Secret::bearer("key", "missing.key", "http://a.site.test".parse().unwrap());
    fixture.config.bots.get_mut("bob").unwrap().secrets.push(key);
    fixture.save();
    fixture.set_policy("ada", &[A]);
    for _ in 0..2 {
        let statuses = ["ada", "bob", "cat"].map(|bot| {
            let client = fixture.client_trusting(bot, "ca.pem");
            ["http://a.site.test/", "http://b.site.test/"]
                .map(|url| client.get(url).send().unwrap().status().as_u16())
        });
        assert_eq!(statuses, [[200, 403], [403, 200], [403, 403]]);
        fixture.restart();
    }
}

#[test]
fn a_bot_is_known_by_its_socket_and_can_come_and_go() {
    let mut fixture = Fixture::start(&[A]);
    fixture.add_bot("bob", "unix:bob/egress.sock", &[B]);
    fixture.address_of("bob");
    let mut bob = UnixStream::connect(fixture.path("bob/egress.sock")).unwrap();
    assert_eq!(exchange(&mut bob, "GET http://a.site.test/ HTTP/1.1"), 403);
    assert_eq!(exchange(&mut bob, "GET http://b.site.test/ HTTP/1.1"), 200);
    assert_eq!(fixture.status("http://b.site.test/"), 403);

    fixture.config.bots.remove("bob");
    fixture.save();
    fixture.logged("no longer listening for bob");
    assert_eq!(bob.read(&mut [0]).unwrap(), 0);
    assert!(!fixture.path("bob/egress.sock").exists());
}

#[test]
fn a_route_for_one_port_wins_and_may_lead_to_a_unix_socket() {
    let mut fixture = Fixture::start(&["host: a.site.test, ports: [80, 8477]"]);
    let teammate = std::os::unix::net::UnixListener::bind(fixture.path("teammate.sock")).unwrap();
    let to = Address::Unix("teammate.sock".into());
    fixture.config.routes.insert(0, Route { host: "A.site.test".into(), port: Some(8477), to });
    fixture.save();
    let answering = std::thread::spawn(move || {
        let (mut stream, mut method) = (teammate.accept().unwrap().0, [0; 3]);
        stream.read_exact(&mut method).unwrap();
        std::io::Write::write_all(&mut stream, b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        stream
    });
    assert_eq!(fixture.status("http://a.site.test:8477/"), 204);
    assert_eq!(fixture.status("http://a.site.test/"), 200);
    answering.join().unwrap();
}

#[test]
fn a_bad_start_names_the_cause() {
    let error_after = |spoil: fn(&mut Fixture)| {
        let mut fixture = Fixture::prepare(StandIn::start("127.0.0.1:0"), &[A]);
        spoil(&mut fixture);
        let output = fixture.command().output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    let error = error_after(|it| it.write("ca.key", &Authority::generate().unwrap().key_pem));
    assert!(error.contains("ca.key: this is not the key of `ca_certificate`"), "{error}");
    let error = error_after(|it| it.add_bot("bob", &it.server.address.to_string(), &[]));
    assert!(error.contains("cannot listen for bob"), "{error}");
    let error = error_after(|it| {
        ["ada", "bob"].iter().for_each(|bot| it.add_bot(bot, "unix:one.sock", &[]))
    });
    assert!(error.contains("two bots listen on"), "{error}");
}
