use std::io;
use std::path::{Path, PathBuf};

use swarm_gateway::Fault;

use crate::BotName;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is complete, and where the user can act it ends with a hint.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach Docker: {0}\nhint: install or start Docker, or point DOCKER_HOST at it")]
    NoDocker(String),
    #[error("Docker maps its users to other ids here\nhint: use an engine that is not rootless")]
    RootlessDocker,
    #[error(transparent)]
    Docker(#[from] bollard::errors::Error),
    #[error(
        "cannot build the bots' image: {0}\n\
         hint: check BASE_IMAGE, HERMES_REF and your pip settings"
    )]
    Build(String),
    #[error("Docker has no image named {0}\nhint: build or pull it, or change SWARM_IMAGE")]
    NoImage(String),
    #[error(
        "this swarm binary cannot run in a Linux container\n\
         hint: build deploy-cli/image/swarm.Dockerfile, and name the image in SWARM_IMAGE"
    )]
    NoLinuxBinary,
    #[error(
        "a container named {0} exists, and this deployment did not create it\n\
         hint: remove it yourself, or set SANDBOX_PREFIX to use other names"
    )]
    ForeignContainer(String),
    #[error(
        "{0} holds the bash tool's deployment\n\
         hint: trace its bots with `swarm adopt`, or set SWARM_STATE to another folder"
    )]
    ForeignState(PathBuf),
    #[error(
        "{0} does not hold a deployment of the bash tool\n\
         hint: run this beside that tool's swarm.env, or name the file in SWARM_ENV"
    )]
    NotBashState(PathBuf),
    #[error("the bash tool has no collector here\nhint: set TRACING=on, and run its `swarm up`")]
    NothingToAdopt,
    #[error("the container {0} belongs to another deployment\nhint: check SWARM_STATE")]
    ForeignCollector(String),
    #[error("the bash tool still runs these bots\nhint: take them over with `swarm up`")]
    NotTakenOver,
    #[error(
        "this deployment's bots are on the other runtime\nhint: unset SWARM_RUNTIME, or first remove them with `swarm down --all`"
    )]
    OtherRuntime,
    #[error("cannot run openshell: {0}\nhint: install it, or name it in OPENSHELL_BIN")]
    NoOpenShell(String),
    #[error("`openshell {action}` failed: {problem}\nhint: see `openshell status`")]
    OpenShell { action: String, problem: String },
    #[error(
        "{0} is not an address of this machine\nhint: set BRIDGE_IP to the gateway in `docker network inspect openshell-docker`"
    )]
    NoBridge(std::net::IpAddr),
    #[error(
        "a sandbox named {0} exists, and this deployment did not create it\nhint: remove it yourself, or set SANDBOX_PREFIX to use other names"
    )]
    ForeignSandbox(String),
    #[error("the sandbox {sandbox} is still {phase:?}\nhint: see `openshell logs {sandbox}`")]
    WrongPhase { sandbox: String, phase: crate::Phase },
    #[error("another swarm command is changing this deployment\nhint: wait for it to finish")]
    Busy,
    #[error("cannot listen on {address}: {problem}\nhint: stop what uses it, or change {setting}")]
    Port { address: std::net::SocketAddr, problem: io::ErrorKind, setting: String },
    #[error("{name} {problem}; its log ends:\n{log}\nhint: fix that, and run `swarm up` again")]
    NotReady { name: String, problem: &'static str, log: String },
    #[error("the collector is not taking {0}'s traces\nhint: see `swarm status`")]
    NotCaughtUp(BotName),
    #[error("no inference key in {0}\nhint: run `swarm key`")]
    NoKey(PathBuf),
    #[error("a key is one word of plain ASCII\nhint: run `swarm key`, and give the key alone")]
    MalformedKey,
    #[error("{0} refused the inference key\nhint: check INFERENCE_BASE_URL, and run `swarm key`")]
    WrongKey(url::Url),
    #[error(
        "{0:?} cannot name a bot or its sandbox\n\
         hint: use at most 19 lower-case letters, digits and single hyphens, SANDBOX_PREFIX \
         included, starting with a letter"
    )]
    BadName(String),
    #[error("{0} is the name of one of swarm's own containers\nhint: choose another")]
    ReservedName(String),
    #[error("this deployment has no bots\nhint: run `swarm up`")]
    NoBots,
    #[error("there is no bot named {0}\nhint: see `swarm ls`")]
    UnknownBot(BotName),
    #[error("there already is a bot named {0}\nhint: `swarm up` repairs it, `swarm rm` removes it")]
    BotExists(BotName),
    #[error("{path}: {fault}\nhint: correct it, and try it with `swarm policy check`")]
    Policy { path: PathBuf, fault: Fault },
    #[error("cannot allow that: {}\nhint: write the host as example.com or example.com:8443", .0.message)]
    Rule(Fault),
    #[error(
        "{bot} has no rule named {rule:?} that can be removed\nhint: see `swarm policy ls {bot}`"
    )]
    UnknownRule { bot: BotName, rule: String },
    #[error("on this runtime, {bot}'s policy cannot {what}\nhint: change that in its policy file")]
    Unenforceable { bot: BotName, what: String },
    #[error("{bot} did not answer: {problem}\nhint: see `swarm logs {bot}`, or run `swarm up`")]
    NoAnswer { bot: BotName, problem: String },
    #[error("{path}: secret {name:?}: {problem}\nhint: correct that entry, or delete it")]
    Secret { path: PathBuf, name: String, problem: String },
    #[error("{0}'s policy needs a video server\nhint: set VSS_BASE_URL")]
    NoVideoServer(BotName),
    #[error("{0} is not a clip\nhint: give an mp4, webm, mov, mkv or avi file of up to 40 MiB")]
    BadClip(PathBuf),
    #[error("there is no snapshot of {0}\nhint: name its file, or take one with `swarm snapshot`")]
    NoSnapshot(BotName),
    #[error("cannot restore {path}: {problem}\nhint: nothing was changed; try another snapshot")]
    BadSnapshot { path: PathBuf, problem: io::Error },
    #[error("not in the store after {0:?}\nhint: see `swarm traces` and `swarm logs`")]
    NotTraced(std::time::Duration),
    #[error(transparent)]
    Tokens(#[from] swarm_collector::Error),
    #[error(transparent)]
    Store(#[from] swarm_server::Error),
    #[error("{path}: {problem}")]
    File { path: PathBuf, problem: io::Error },
    #[error("cannot {action}: {problem}")]
    Failed { action: &'static str, problem: String },
}

impl Error {
    /// For `map_err`: names the file that an I/O error is about.
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |problem| Self::File { path: path.into(), problem }
    }

    /// For `map_err`: says what was being tried.
    pub(crate) fn trying<E: ToString>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |problem| Self::Failed { action, problem: problem.to_string() }
    }
}
