use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use swarm_deploy::ScriptedModel;
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// Bots are heavy, and the first deployment builds the image for the rest.
static ENGINE: Mutex<()> = Mutex::new(());

const WEB_SERVER: &str = r#"
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        print(self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0)))
        self.send_response(200)
        self.end_headers()
    do_POST = do_GET
HTTPServer(("", 80), Handler).serve_forever()
"#;

/// A `swarm.env` of two bots in a folder of its own, with a model that knows its key.
pub struct Deployment {
    folder: TempDir,
    pub prefix: String,
    pub otlp_port: u16,
    pub ui_port: u16,
    pub model: ScriptedModel,
    _runtime: Runtime,
    engine: Option<MutexGuard<'static, ()>>,
}

impl Deployment {
    /// For a test that must not get as far as Docker.
    pub fn new(more_settings: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let model = runtime.block_on(ScriptedModel::start()).unwrap();
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        // A rebuild meanwhile would look to `up` like an upgrade.
        fs::hard_link(env!("CARGO_BIN_EXE_swarm"), folder.path().join("swarm")).unwrap();
        let prefix = format!("t{:04x}-", rand::random::<u16>());
        let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [otlp_port, ui_port] = free.map(|listener| listener.local_addr().unwrap().port());
        let (root, url, name) = (folder.path().display(), &model.base_url, ScriptedModel::NAME);
        let settings = format!(
            "{more_settings}\nSWARM_RUNTIME=docker\nSWARM_STATE={root}/state\nSWARM_DATA={root}/store\n\
             INFERENCE_BASE_URL={url}\nINFERENCE_MODEL={name}\nINFERENCE_KEY_FILE={root}/key\n\
             HOST_HERMES_HOME={root}/host-hermes\n\
             SANDBOX_PREFIX={prefix}\nOTLP_PORT={otlp_port}\nUI_PORT={ui_port}\nAPI_PORT_BASE=18477\n"
        );
        let deployment =
            Self { folder, prefix, otlp_port, ui_port, model, _runtime: runtime, engine: None };
        deployment.write("swarm.env", &settings);
        swarm_deploy::Key::new(&deployment.model.key)
            .unwrap()
            .save(&deployment.path("key"))
            .unwrap();
        deployment
    }

    /// Whatever it creates is removed when it is dropped.
    pub fn on_docker(more_settings: &str) -> Self {
        let engine = ENGINE.lock().unwrap_or_else(PoisonError::into_inner);
        let mut deployment = Self::new(more_settings);
        deployment.engine = Some(engine);
        deployment
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn add_settings(&self, lines: &str) {
        self.write("swarm.env", &(fs::read_to_string(self.path("swarm.env")).unwrap() + lines));
    }

    /// Where a name is set twice, the first line counts.
    pub fn override_settings(&self, lines: &str) {
        let present = fs::read_to_string(self.path("swarm.env")).unwrap();
        self.write("swarm.env", &format!("{lines}\n{present}"));
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(self.path("swarm"));
        command.args(words.split(' ')).current_dir(self.folder.path()).env_remove("SWARM_ENV");
        command
    }

    pub fn run(&self, words: &str) -> String {
        succeeds(&mut self.command(words))
    }

    pub fn chat(&self, bot: &str, message: &str) -> String {
        succeeds(self.command("chat").args([bot, message]))
    }

    pub fn sql(&self, query: &str) -> Value {
        serde_json::from_str(&succeeds(self.command("sql --format json").arg(query))).unwrap()
    }

    pub fn container(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn containers(&self) -> Vec<String> {
        let ours = format!("name=^{}", self.prefix);
        let names = docker(&["ps", "-a", "--format", "{{.Names}}", "--filter", &ours]);
        names.lines().map(String::from).collect()
    }

    /// When each container last started.
    pub fn started(&self, names: &[&str]) -> Vec<String> {
        let of =
            |name: &&str| docker(&["inspect", "-f", "{{.State.StartedAt}}", &self.container(name)]);
        names.iter().map(of).collect()
    }

    /// What a script prints in a bot's sandbox, whether or not it succeeds.
    pub fn inside(&self, bot: &str, script: &str) -> String {
        docker(&["exec", &self.container(bot), "sh", "-c", &format!("({script}) 2>&1; true")])
    }

    /// All that a bot can read, but for its image, which was built before any key existed.
    pub fn all_that_is_seen_by(&self, bot: &str) -> String {
        let all = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; \
                   find /etc /run /sandbox /tmp /var/tmp -type f -exec cat {} +";
        self.inside(bot, all)
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        if self.engine.is_some() {
            let _ = self.command("down --all --yes").output();
        }
    }
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?} failed, {}:\n{stdout}\n{stderr}", output.status);
    stdout.trim().into()
}

/// Asserts one error, which says both of these things.
#[track_caller]
pub fn fails(command: &mut Command, problem: &str, hint: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && stderr.matches("error:").count() == 1, "{stderr}");
    let (said, hinted) = stderr.split_once("hint:").unwrap_or((&stderr, ""));
    assert!(said.contains(problem) && hinted.contains(hint), "{stderr}");
}

#[track_caller]
pub fn docker(arguments: &[&str]) -> String {
    succeeds(Command::new("docker").args(arguments))
}

/// The host's address on Docker's own bridge, which is the first of its subnet.
pub fn bridge_ip() -> String {
    let subnet =
        docker(&["network", "inspect", "bridge", "-f", "{{(index .IPAM.Config 0).Subnet}}"]);
    subnet.parse::<ipnet::IpNet>().unwrap().hosts().next().unwrap().to_string()
}

/// A container that is not the deployment's: a web server that allows and logs everything.
pub struct StandIn(pub String);

impl StandIn {
    pub fn start(name: &str) -> Self {
        Self::start_with(name, &[])
    }

    pub fn start_with(name: &str, options: &[&str]) -> Self {
        let image = std::env::var("BASE_IMAGE").unwrap_or("python:3.13-slim-trixie".into());
        let command = [&image, "python3", "-uc", WEB_SERVER];
        Self(docker(&[&["run", "-d", "--name", name], options, &command].concat()))
    }

    pub fn address(&self) -> String {
        docker(&["inspect", "-f", "{{.NetworkSettings.Networks.bridge.IPAddress}}", &self.0])
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rm", "-f", &self.0]).output();
    }
}
