//! A running `swarm gateway` with one bot, `ada`, and a stand-in behind it.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use swarm_gateway::{Address, Authority, Bot, Config, Route};
use tempfile::TempDir;

use super::stand_in::StandIn;

const PATIENCE: Duration = Duration::from_secs(60);
const ROUTED: [&str; 7] = [
    "a.site.test",
    "b.site.test",
    "c.site.test",
    "x.a.site.test",
    "site.test",
    "other.test",
    "192.0.2.7",
];

pub struct Fixture {
    pub server: StandIn,
    pub config: Config,
    folder: TempDir,
    log: Arc<Mutex<String>>,
    gateway: Option<Child>,
}

impl Fixture {
    /// Each endpoint is the inside of a YAML flow mapping.
    pub fn start(endpoints: &[&str]) -> Self {
        let mut fixture = Self::prepare(StandIn::start("127.0.0.1:0"), endpoints);
        fixture.run();
        fixture
    }

    pub fn prepare(server: StandIn, endpoints: &[&str]) -> Self {
        let to = Address::Tcp(server.address.to_string());
        let config = Config {
            ca_certificate: "ca.pem".into(),
            ca_key: "ca.key".into(),
            extra_roots: vec!["stand-in.pem".into()],
            routes: ROUTED
                .map(|host| Route { host: host.into(), port: None, to: to.clone() })
                .into(),
            ..Config::default()
        };
        let folder = TempDir::new().unwrap();
        let mut fixture = Self { server, config, folder, log: Arc::default(), gateway: None };
        let authority = Authority::generate().unwrap();
        fixture.write("ca.pem", &authority.certificate_pem);
        fixture.write("ca.key", &authority.key_pem);
        fixture.write("stand-in.pem", &fixture.server.root_pem);
        fixture.write("trusted.pem", &(authority.certificate_pem + &fixture.server.root_pem));
        fixture.add_bot("ada", "127.0.0.1:0", endpoints);
        fixture
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_swarm"));
        command.env_clear().env("HOME", self.path("")).current_dir(self.path(""));
        command.arg("gateway").arg("--config").arg(self.path("gateway.toml"));
        command
    }

    pub fn run(&mut self) {
        let mut gateway = self.command().stderr(Stdio::piped()).spawn().unwrap();
        let (lines, log) =
            (BufReader::new(gateway.stderr.take().unwrap()).lines(), self.log.clone());
        std::thread::spawn(move || {
            lines.for_each(|line| log.lock().push_str(&(line.unwrap() + "\n")))
        });
        self.gateway = Some(gateway);
        self.logged("configuration applied");
    }

    pub fn restart(&mut self) {
        let mut gateway = self.gateway.take().unwrap();
        gateway.kill().and_then(|()| gateway.wait()).unwrap();
        self.log = Arc::default();
        self.run();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces a file in one step, so that the gateway never sees half of it.
    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path("new"), text).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    pub fn set_policy(&self, bot: &str, endpoints: &[&str]) {
        let list =
            endpoints.iter().map(|each| format!("{{ {each} }}")).collect::<Vec<_>>().join(", ");
        let text = format!("version: 1\nnetwork_policies:\n  web:\n    endpoints: [{list}]\n");
        self.write(&format!("{bot}.yaml"), &text);
    }

    pub fn add_bot(&mut self, name: &str, listen: &str, endpoints: &[&str]) {
        self.set_policy(name, endpoints);
        let (listen, policy) = (listen.to_owned().into(), format!("{name}.yaml").into());
        let bot = Bot {
            listen,
            policy,
            policy_hint: None,
            ingest_token: None,
            api: None,
            model: None,
            secrets: Vec::new(),
        };
        self.config.bots.insert(name.into(), bot);
        self.save();
    }

    pub fn ada(&mut self) -> &mut Bot {
        self.config.bots.get_mut("ada").unwrap()
    }

    pub fn save(&self) {
        self.write("gateway.toml", &self.config.to_toml());
    }

    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    /// Waits for the gateway to log `text`, and returns the rest of that line.
    pub fn logged(&self, text: &str) -> String {
        eventually(|| Some(self.log().split_once(text)?.1.split('\n').next()?.to_owned()))
    }

    pub fn address_of(&self, bot: &str) -> String {
        self.logged(&format!("listening for {bot} on "))
    }

    /// A client of `bot` that trusts the authorities in one file.
    pub fn client_trusting(&self, bot: &str, file: &str) -> reqwest::blocking::Client {
        let root = reqwest::Certificate::from_pem(&fs::read(self.path(file)).unwrap()).unwrap();
        let proxy = reqwest::Proxy::all(format!("http://{}", self.address_of(bot))).unwrap();
        let builder = reqwest::blocking::Client::builder().tls_built_in_root_certs(false);
        builder.add_root_certificate(root).proxy(proxy).timeout(PATIENCE).build().unwrap()
    }

    pub fn client(&self) -> reqwest::blocking::Client {
        self.client_trusting("ada", "ca.pem")
    }

    pub fn status(&self, url: &str) -> u16 {
        self.client().get(url).send().unwrap().status().as_u16()
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address_of("ada")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    pub fn tunnel(&self, authority: &str) -> TcpStream {
        let mut stream = self.connect();
        assert_eq!(exchange(&mut stream, &format!("CONNECT {authority} HTTP/1.1")), 200);
        stream
    }
}

impl Drop for Fixture {
    #[expect(clippy::print_stdout, reason = "a failed test shows the gateway's log")]
    fn drop(&mut self) {
        if let Some(gateway) = &mut self.gateway {
            let _ = gateway.kill().and_then(|()| gateway.wait());
        }
        if std::thread::panicking() {
            println!("{}", self.log());
        }
    }
}

/// Sends a request's head exactly as given, reads the reply, and returns its status.
pub fn exchange(stream: &mut (impl Read + Write), head: &str) -> u16 {
    stream.write_all(format!("{head}\r\n\r\n").as_bytes()).unwrap();
    let (mut reply, mut byte) = (String::new(), [0]);
    while !reply.ends_with("\r\n\r\n") {
        stream.read_exact(&mut byte).unwrap();
        reply.push(byte[0].to_ascii_lowercase().into());
    }
    let length = reply.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
    reply.split(' ').nth(1).unwrap().parse().unwrap()
}

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "the condition was never met");
        std::thread::sleep(Duration::from_millis(10));
    }
}
