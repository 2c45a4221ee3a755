use std::io;
use std::path::{Path, PathBuf};

use swarm_gateway::Fault;
use swarm_model::error::{Diagnosis, ErrorKind};
use url::Url;

use crate::name::{BadName, BotName};
use crate::phase::Phase;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is complete. What the user could try is in [`Diagnosis::hints`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    // Docker and its images.
    #[error("cannot reach Docker: {0}")]
    NoDocker(String),
    #[error("Docker maps its users to other ids here")]
    RootlessDocker,
    #[error(transparent)]
    Docker(#[from] bollard::errors::Error),
    #[error("cannot build the bots' image: {0}")]
    Build(String),
    #[error("Docker has no image named {0}")]
    NoImage(String),
    #[error("this swarm binary cannot run in the bots' image: {0}")]
    BinaryDoesNotRun(String),
    #[error("a container named {0} exists, and this deployment did not create it")]
    ForeignContainer(String),
    #[error("cannot listen on {address}: {problem}")]
    Port { address: std::net::SocketAddr, problem: io::ErrorKind, setting: String },
    #[error("{name} {problem}; its log ends:\n{log}")]
    NotReady { name: String, problem: &'static str, log: String },

    // The deployment and its settings.
    #[error("another swarm command is changing this deployment")]
    Locked,
    #[error("this deployment's settings are in {0}, and that file is not the one in force")]
    OtherSettings(PathBuf),
    #[error("{bot} runs on {host}, but no INFERENCE_BASE_URL is set here")]
    SettingsMissing { bot: BotName, host: String },
    #[error("{name}: {problem}")]
    Setting { name: String, problem: &'static str },
    #[error("SWARM_TLS_CERT is set, but this collector's ports are for this machine, without TLS")]
    TlsNotServed,
    #[error("this deployment's bots are on the other runtime")]
    OtherRuntime,
    #[error("{0} needs the gateway, which runs only with the Docker runtime")]
    NeedsGateway(&'static str),
    #[error("{0} is set, but nothing would enforce it on OpenShell")]
    NotEnforced(&'static str),
    #[error("the gateway can use only a proxy whose URL starts with http://")]
    UnusableProxy,

    // The bash tool's deployments.
    #[error("{0} holds the bash tool's deployment")]
    ForeignState(PathBuf),
    #[error("{0} does not hold a deployment of the bash tool")]
    NotBashState(PathBuf),
    #[error("the bash tool has no collector here")]
    NothingToAdopt,
    #[error("the container {0} belongs to another deployment")]
    ForeignCollector(String),
    #[error("the bash tool still runs these bots")]
    NotTakenOver,

    // OpenShell.
    #[error("cannot run openshell: {0}")]
    NoOpenShell(String),
    #[error("OpenShell {0} is too old: it cannot create a sandbox in the background")]
    OldOpenShell(String),
    #[error("swarm knows OpenShell 0.0 and 0.1, and this is {0:?}")]
    UnknownOpenShell(String),
    #[error("`openshell {action}` failed: {problem}")]
    OpenShell { action: String, problem: String },
    #[error("{0} is not an address of this machine")]
    NoBridge(std::net::IpAddr),
    #[error("a sandbox named {0} exists, and this deployment did not create it")]
    ForeignSandbox(String),
    #[error("the sandbox {sandbox} is still {phase:?}")]
    WrongPhase { sandbox: String, phase: Phase },

    // The model.
    #[error("no inference key in {0}")]
    NoKey(PathBuf),
    #[error("a key is one word of plain ASCII")]
    MalformedKey,
    #[error("swarm does not know whose key is in {0}, so it sends it nowhere")]
    UnknownKeyOwner(PathBuf),
    #[error("the key in {file} was given for {given_for}, so it is not sent to {endpoint}")]
    KeyForOtherEndpoint { file: PathBuf, given_for: String, endpoint: String },
    #[error("{0} has an endpoint of its own, but no key of its own")]
    NoOwnKey(BotName),
    #[error("{0} refused the inference key")]
    WrongKey(Url),
    #[error("cannot try {url}: {problem}")]
    ModelUnavailable { url: Url, problem: String },
    #[error("the endpoint refused a call to {model} with a tool: {problem}")]
    ModelRefused { model: String, problem: String },
    #[error("{model} was asked to call a tool, and only said {reply:?}")]
    NoToolCall { model: String, reply: String },
    #[error("{source_of_limit} allows a context of {tokens} tokens, and Hermes needs {needed}")]
    ContextTooSmall { source_of_limit: &'static str, tokens: u64, needed: u64 },
    #[error("the server allows a context of {served} tokens, but bots are told of {configured}")]
    ContextOverstated { served: u64, configured: u64 },
    #[error("a budget in dollars is set, but {0} has no price")]
    NoPrice(String),

    // Bots.
    #[error(transparent)]
    BadName(#[from] BadName),
    #[error("{0} is the name of one of swarm's own containers")]
    ReservedName(String),
    #[error("this deployment has no bots")]
    NoBots,
    #[error("there is no bot named {0}")]
    UnknownBot(BotName),
    #[error("there already is a bot named {0}")]
    BotExists(BotName),
    #[error("{bot} did not answer: {problem}")]
    NoAnswer { bot: BotName, problem: String },
    /// `reply` is whatever the bot had to say all the same, such as a text that was cut off.
    #[error("{bot}'s turn failed: {problem}")]
    TurnFailed { bot: BotName, problem: String, reply: Option<String> },
    #[error("{0} did not finish working, so nothing was restarted")]
    StillBusy(String),
    #[error("no request {0:?} is running")]
    NotRunning(String),
    #[error("the collector is not taking {0}'s traces")]
    NotCaughtUp(BotName),
    #[error("not in the store after {0:?}")]
    NotTraced(std::time::Duration),

    // A bot's own files.
    #[error("{path}: {fault}")]
    Policy { path: PathBuf, fault: Fault },
    #[error("cannot allow that: {}", .0.message)]
    Rule(Fault),
    #[error("{bot} has no rule named {rule:?} that can be removed")]
    UnknownRule { bot: BotName, rule: String },
    #[error("on this runtime, {bot} cannot {what}")]
    Unenforceable { bot: BotName, what: String },
    #[error("{path}: {name:?}: {problem}")]
    Entry { path: PathBuf, name: String, problem: String },
    #[error("{0}'s policy needs a video server")]
    NoVideoServer(BotName),
    #[error("{0} is not a clip")]
    BadClip(PathBuf),
    #[error("there is no snapshot of {0}")]
    NoSnapshot(BotName),
    #[error("cannot restore {path}: {problem}")]
    BadSnapshot { path: PathBuf, problem: io::Error },

    #[error(transparent)]
    Gateway(#[from] swarm_gateway::Error),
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

    /// The message and the hints on one line, for a warning.
    pub fn with_hints(&self) -> String {
        [vec![self.to_string()], self.hints()].concat().join("; ")
    }

    /// Whether bots may work in spite of this, so that it should only be warned of.
    pub(crate) fn is_only_a_doubt(&self) -> bool {
        matches!(self, Self::ModelUnavailable { .. } | Self::ContextOverstated { .. })
    }
}

impl Diagnosis for Error {
    fn kind(&self) -> ErrorKind {
        use Error::*;
        match self {
            Gateway(error) => error.kind(),
            Store(error) => error.kind(),
            Tokens(error) => error.kind(),
            NoImage(_)
            | NothingToAdopt
            | NoKey(_)
            | NoBots
            | UnknownBot(_)
            | NotRunning(_)
            | UnknownRule { .. }
            | NoSnapshot(_) => ErrorKind::NotFound,
            WrongKey(_)
            | UnknownKeyOwner(_)
            | KeyForOtherEndpoint { .. }
            | ForeignContainer(_)
            | ForeignState(_)
            | ForeignCollector(_)
            | ForeignSandbox(_)
            | NotTakenOver => ErrorKind::Denied,
            NoDocker(_)
            | RootlessDocker
            | Docker(_)
            | Build(_)
            | BinaryDoesNotRun(_)
            | Port { .. }
            | NotReady { .. }
            | Locked
            | NoOpenShell(_)
            | OldOpenShell(_)
            | UnknownOpenShell(_)
            | OpenShell { .. }
            | WrongPhase { .. }
            | NeedsGateway(_)
            | ModelUnavailable { .. }
            | NoAnswer { .. }
            | TurnFailed { .. }
            | StillBusy(_)
            | NotCaughtUp(_)
            | NotTraced(_) => ErrorKind::Unavailable,
            OtherSettings(_)
            | SettingsMissing { .. }
            | Setting { .. }
            | TlsNotServed
            | OtherRuntime
            | NotEnforced(_)
            | UnusableProxy
            | NotBashState(_)
            | NoBridge(_)
            | MalformedKey
            | NoOwnKey(_)
            | ModelRefused { .. }
            | NoToolCall { .. }
            | ContextTooSmall { .. }
            | ContextOverstated { .. }
            | NoPrice(_)
            | BadName(_)
            | ReservedName(_)
            | BotExists(_)
            | Policy { .. }
            | Rule(_)
            | Unenforceable { .. }
            | Entry { .. }
            | NoVideoServer(_)
            | BadClip(_)
            | BadSnapshot { .. } => ErrorKind::Input,
            File { .. } => ErrorKind::Storage,
            Failed { .. } => ErrorKind::Internal,
        }
    }

    fn hints(&self) -> Vec<String> {
        use Error::*;
        let hint = match self {
            Gateway(error) => return error.hints(),
            Store(error) => return error.hints(),
            Tokens(error) => return error.hints(),
            Docker(_) | Setting { .. } | BadName(_) | File { .. } | Failed { .. } => {
                return Vec::new();
            }
            NoDocker(_) => "install or start Docker, or point DOCKER_HOST at it",
            RootlessDocker => "use an engine that is not rootless",
            Build(_) => "check BASE_IMAGE, HERMES_REF and your pip settings",
            NoImage(_) => "build or pull it, or change SWARM_IMAGE",
            BinaryDoesNotRun(_) => {
                "build deploy-cli/image/swarm.Dockerfile and name the image in SWARM_IMAGE, or on \
                 Linux choose a BASE_IMAGE as new as this machine"
            }
            ForeignContainer(_) | ForeignSandbox(_) => {
                "remove it yourself, or set SANDBOX_PREFIX to use other names"
            }
            Port { setting, .. } => &format!("stop what uses it, or change {setting}"),
            NotReady { .. } => "fix that, and run `swarm up` again",
            Locked => "wait for it to finish",
            OtherSettings(_) => {
                "name that file in SWARM_ENV; to change files, name the new one there and run \
                 `swarm up`"
            }
            SettingsMissing { .. } => "run this beside your swarm.env, or name it in SWARM_ENV",
            TlsNotServed => "unset SWARM_TLS_*; to serve other machines, run `swarm collect`",
            OtherRuntime => "unset SWARM_RUNTIME, or first remove them with `swarm down --all`",
            NeedsGateway(_) => "on OpenShell, `swarm restart --now BOT` ends a bot's work",
            NotEnforced(_) => "unset it, or run the bots with SWARM_RUNTIME=docker",
            UnusableProxy => "correct or unset HTTP_PROXY, HTTPS_PROXY and ALL_PROXY",
            ForeignState(_) => {
                "trace its bots with `swarm adopt`, or set SWARM_STATE to another folder"
            }
            NotBashState(_) => "run this beside that tool's swarm.env, or name it in SWARM_ENV",
            NothingToAdopt => "set TRACING=on, and run its `swarm up`",
            ForeignCollector(_) => "check SWARM_STATE",
            NotTakenOver => "take them over with `swarm up`",
            NoOpenShell(_) => "install it, or name it in OPENSHELL_BIN",
            OldOpenShell(_) => {
                "install 0.0.116, as NemoClaw does; moving to 0.1 deletes every sandbox, with \
                 its bot's memory"
            }
            UnknownOpenShell(_) => "use OpenShell 0.0.116 or 0.1, or set SWARM_RUNTIME=docker",
            OpenShell { .. } => "see `openshell status`",
            NoBridge(_) => {
                "set BRIDGE_IP to the gateway in `docker network inspect openshell-docker`"
            }
            WrongPhase { sandbox, .. } => &format!("see `openshell logs {sandbox}`"),
            NoKey(_) => "run `swarm key`",
            MalformedKey => "run `swarm key`, and give the key alone",
            UnknownKeyOwner(_) => "run `swarm key`, or set INFERENCE_BASE_URL to its endpoint",
            KeyForOtherEndpoint { .. } | WrongKey(_) => {
                "check INFERENCE_BASE_URL, and run `swarm key`"
            }
            NoOwnKey(bot) => &format!("run `swarm key --bot {bot}`"),
            ModelUnavailable { .. } => "check INFERENCE_BASE_URL, and that the server runs",
            ModelRefused { .. } | NoToolCall { .. } => {
                "check INFERENCE_MODEL, and that the server reads tool calls: vLLM needs \
                 --enable-auto-tool-choice and --tool-call-parser, and llama.cpp --jinja"
            }
            ContextTooSmall { .. } => {
                "raise it in INFERENCE_CONTEXT_LENGTH and on the server: vLLM's --max-model-len, \
                 llama.cpp's --ctx-size or OLLAMA_CONTEXT_LENGTH"
            }
            ContextOverstated { served, .. } => &format!("set INFERENCE_CONTEXT_LENGTH={served}"),
            NoPrice(_) => "give it one in SWARM_PRICES, or set a budget in tokens",
            ReservedName(_) => "choose another",
            NoBots => "run `swarm up`",
            UnknownBot(_) => "see `swarm ls`",
            BotExists(_) => "`swarm up` repairs it, `swarm rm` removes it",
            NoAnswer { bot, .. } => &format!(
                "see `swarm ls` and `swarm logs {bot}`; `swarm start {bot}` or `swarm up` starts it"
            ),
            TurnFailed { bot, .. } => &format!("see `swarm traces {bot}` and `swarm logs {bot}`"),
            StillBusy(_) => "pass --now to interrupt the work, or end it with `swarm cancel`",
            NotRunning(_) => "give a tree's id from `swarm traces`, or a session's id",
            NotCaughtUp(_) => "see `swarm status`",
            NotTraced(_) => "see `swarm traces` and `swarm logs`",
            Policy { .. } => "correct it, and try it with `swarm policy check`",
            Rule(_) => "write the host as example.com or example.com:8443",
            UnknownRule { bot, .. } => &format!("see `swarm policy ls {bot}`"),
            Unenforceable { .. } => "change that in its policy or its other files",
            Entry { .. } => "correct that entry, or delete it",
            NoVideoServer(_) => "set VSS_BASE_URL",
            BadClip(_) => "give an mp4, webm, mov, mkv or avi file of up to 40 MiB",
            NoSnapshot(_) => "name its file, or take one with `swarm snapshot`",
            BadSnapshot { .. } => "nothing was changed; try another snapshot",
        };
        vec![hint.into()]
    }
}
