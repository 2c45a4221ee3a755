//! Names that go through a resolver, in a network namespace where every address is the stand-in's.

use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;
use std::sync::mpsc;

use super::fixture::{Fixture, exchange};
use super::stand_in::StandIn;

const ADDRESSES: [(&str, Ipv4Addr); 5] = [
    ("public.site.test", Ipv4Addr::new(11, 0, 0, 1)),
    ("private.site.test", Ipv4Addr::new(10, 1, 0, 1)),
    ("beyond.site.test", Ipv4Addr::new(10, 2, 0, 1)),
    ("link.site.test", Ipv4Addr::new(169, 254, 7, 7)),
    ("loop.site.test", Ipv4Addr::new(127, 0, 0, 2)),
];

/// Runs the current test again in namespaces of its own, unless this is that run.
fn is_isolated() -> bool {
    const MARK: &str = "SWARM_TEST_ISOLATED";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let resolver = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&resolver, "nameserver 127.0.0.1\n").unwrap();
    let addresses = ADDRESSES.map(|(_, ip)| format!("ip address add {ip} dev lo")).join("; ");
    let script =
        format!(r#"ip link set lo up; {addresses}; mount --bind "$0" /etc/resolv.conf; exec "$@""#);
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--mount", "sh", "-ec", &script]).arg(resolver.path()).env(MARK, "1");
    unshare.arg(std::env::current_exe().unwrap()).args(["--ignored", "--exact"]);
    let output = unshare.arg(std::thread::current().name().unwrap()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(report.contains("ok. 1 passed"), "{report}");
    false
}

/// Answers DNS from `ADDRESSES`, and tells each name whose IPv4 address is asked for.
fn start_resolver() -> mpsc::Receiver<String> {
    const HEADER_BYTES: usize = 12;
    let (socket, (tell, asked)) = (UdpSocket::bind("127.0.0.1:53").unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        let mut packet = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut packet) {
            let mut reply = packet[..length].to_vec();
            let (labels, kind) = reply[HEADER_BYTES..].split_at(length - HEADER_BYTES - 4);
            let name = String::from_utf8_lossy(labels).replace(char::is_control, ".");
            let (name, wants_ipv4) = (name.trim_matches('.'), kind == [0, 1, 0, 1]);
            reply[2..4].copy_from_slice(&[0x81, 0x80]);
            if wants_ipv4 {
                tell.send(name.to_owned()).unwrap();
            }
            if let Some((_, ip)) = ADDRESSES.iter().find(|(known, _)| wants_ipv4 && *known == name)
            {
                reply[7] = 1;
                reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4].iter().chain(&ip.octets()));
            }
            socket.send_to(&reply, client).unwrap();
        }
    });
    asked
}

#[test]
#[ignore = "needs root, unshare, ip, curl and Python with httpx"]
fn a_name_is_looked_up_once_if_listed_and_its_address_is_checked() {
    if !is_isolated() {
        return;
    }
    let asked = start_resolver();
    let mut fixture =
        Fixture::prepare(StandIn::start("0.0.0.0:443"), &["host: public.site.test, port: 443"]);
    fixture.run();

    let by_address = "GET https://11.0.0.1/";
    fixture.check(
        &[],
        &["GET https://private.site.test/", "GET http://public.site.test/", by_address],
    );
    let mut tunnel = fixture.tunnel("public.site.test:443");
    for _ in 0..2 {
        assert_eq!(exchange(&mut tunnel, "GET / HTTP/1.1"), 200);
    }
    assert_eq!(asked.try_iter().collect::<Vec<_>>(), ["public.site.test"]);
    fixture.server.take();

    let requests = ADDRESSES.map(|(name, _)| format!("GET https://{name}/"));
    let [public, private, beyond, link, looped] = requests.each_ref().map(String::as_str);
    let exact = ADDRESSES.map(|(name, _)| format!("host: {name}, port: 443"));
    fixture.set_policy("ada", &exact.each_ref().map(String::as_str));
    fixture.check(&[public, private], &[link, looped]);
    fixture.set_policy("ada", &["host: '**.site.test', port: 443"]);
    fixture.check(&[public], &[private, looped]);
    fixture.set_policy("ada", &["host: '*.site.test', port: 443, allowed_ips: [10.1.0.0/16]"]);
    fixture.check(&[private], &[public, beyond]);
    fixture.set_policy("ada", &["port: 443, allowed_ips: [10.1.0.0/16]"]);
    fixture.check(&[private, "GET http://10.1.0.1:443/"], &[beyond, by_address]);
}

#[test]
#[ignore = "needs root, unshare and ip"]
fn behind_a_companys_proxy_names_that_only_it_knows_are_reached_and_still_judged() {
    if !is_isolated() {
        return;
    }
    // Another gateway stands in for the proxy. Only it has routes, and no resolver runs.
    let company = Fixture::start(&["host: '*.site.test', ports: [80, 443], tls: skip"]);
    let endpoints = ["host: a.site.test, ports: [80, 443], access: read-only"];
    let mut fixture = Fixture::prepare(StandIn::start("127.0.0.1:0"), &endpoints);
    fixture.write("stand-in.pem", &company.server.root_pem);
    fixture.config.routes.clear();
    let proxy = format!("http://user:password@{}", company.address_of("ada"));
    (fixture.config.proxies.http, fixture.config.proxies.https) = (proxy.clone(), proxy);
    fixture.save();
    fixture.run();

    for url in ["http://a.site.test/", "https://a.site.test/"] {
        assert_eq!(fixture.status(url), 200);
        assert_eq!(company.server.take()[0].header("proxy-authorization"), None);
        assert_eq!(fixture.client().post(url).send().unwrap().status(), 403);
    }
    assert_eq!(fixture.status("http://b.site.test/"), 403);

    fixture.config.proxies.no_proxy = ".site.test".into();
    fixture.save();
    assert_eq!(fixture.status("http://a.site.test/"), 502);
}
