//! SeaweedFS, a real S3 server.

use std::env;
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use tempfile::TempDir;

use super::Process;
use crate::support::{Store, wait_until};

const KEYS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "tester"), ("AWS_SECRET_ACCESS_KEY", "only-for-this-test")];
const PORT_FLAGS: [&str; 8] = [
    "s3.port",
    "s3.port.grpc",
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
];

pub struct S3 {
    process: Option<Process>,
    ports: [u16; 8],
    folder: TempDir,
}

impl S3 {
    pub fn new() -> Self {
        let ports = PORT_FLAGS.map(|_| lasting_port());
        let mut s3 = Self { process: None, ports, folder: TempDir::new().unwrap() };
        s3.start();
        s3
    }

    /// A store of its own, with the settings for this server's bucket.
    pub fn client(&self) -> Store {
        let settings = KEYS.iter().fold(Store::new(), |store, (name, key)| store.with(name, key));
        settings.with("AWS_ENDPOINT_URL", self.url()).with("SWARM_STORE", "s3://traces/our/team")
    }

    /// The same, with everything in an AWS profile.
    pub fn client_by_profile(&self) -> Store {
        let (store, keys) = (Store::new(), KEYS.map(|(name, key)| format!("{name} = {key}\n")));
        let files = [
            store.file("config", format!("[profile work]\nendpoint_url = {}", self.url())),
            store.file("credentials", format!("[work]\n{}", keys.concat())),
        ];
        store
            .with("AWS_CONFIG_FILE", files[0].display())
            .with("AWS_SHARED_CREDENTIALS_FILE", files[1].display())
            .with("AWS_PROFILE", "work")
            .with("SWARM_STORE", "s3://traces/our/team")
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn start(&mut self) {
        let mut weed =
            Command::new(env::var_os("SWARM_WEED").expect("SWARM_WEED names the program"));
        weed.args(["server", "-s3", "-ip=127.0.0.1", "-dir=.", "-master.telemetry=false"])
            .args(["-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=64"])
            .args(["-s3.port.iceberg=0", "-s3.localSocket=s3", "-filer.localSocket=filer"])
            .args(PORT_FLAGS.iter().zip(self.ports).map(|(flag, port)| format!("-{flag}={port}")));
        let quiet = weed.current_dir(&self.folder).envs(KEYS).stderr(Stdio::null());
        self.process = Some(Process(quiet.spawn().unwrap()));
        wait_until("S3 takes a write", || {
            self.put("traces", None);
            self.put("traces/probe", Some("something"))
        });
    }

    pub fn keep_versions(&self) {
        let setting = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
        assert!(self.put("traces?versioning=", Some(setting)));
    }

    fn put(&self, path: &str, body: Option<&str>) -> bool {
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--noproxy", "*", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3"])
            .args(["--user", &format!("{}:{}", KEYS[0].1, KEYS[1].1)])
            .args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
            .args(body.map(|body| format!("-d{body}")))
            .arg(format!("{}/{path}", self.url()));
        curl.output().unwrap().status.success()
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[0])
    }
}

/// A free port below those that the system hands out, so that it is still free after a restart.
fn lasting_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 100) as u16 * 100;
    let mut ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}
