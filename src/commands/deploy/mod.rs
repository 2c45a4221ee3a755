//! The commands that stand up and look after a team of bots.

mod adopt;
mod cancel;
mod chat;
mod checks;
mod demo;
mod key;
mod lifecycle;
mod list;
mod logs;
mod options;
mod policy;
mod snapshot;
mod termination;
mod video;

use std::path::PathBuf;
use std::process::ExitCode;

pub use demo::demo;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sets up the model's endpoint, and saves its key for your eyes only
    ///
    /// The key comes from a hidden prompt or standard input. One that the endpoint refuses is not
    /// saved, and one that it cannot confirm replaces no other. With `ngc`, the key goes to NGC_KEY_FILE, and is given to no bot.
    Key(key::SaveKey),
    /// Checks that this machine and the model can run the bots
    ///
    /// It checks the runtime, names, ports, policies, budgets, that swarm runs in its image, each
    /// model, and that the collector can reach each export and the webhook. It changes nothing.
    Doctor(checks::Checks),
    /// Creates, repairs or restores the bots and their collector
    ///
    /// It creates BOTS, and repairs them and the added bots. It says where spans will go, restarts
    /// only what changed, and returns once every bot answers and the collector has all that they
    /// recorded.
    Up(lifecycle::Up),
    /// Adds a bot to the team
    ///
    /// The others learn of it without a restart. `up` reads the --soul file again.
    Add(lifecycle::Add),
    /// Removes a bot, with all that it remembers
    Rm(lifecycle::Remove),
    /// Stops bots, which keep all that they remember
    Stop(lifecycle::Selection),
    /// Starts stopped bots again
    ///
    /// `up` also starts a stopped bot.
    Start(lifecycle::Selection),
    /// Stops bots and starts them again
    Restart(lifecycle::Selection),
    /// Ends a request on every bot that it reached
    Cancel(cancel::Cancel),
    /// Lists the bots, and says whether each is idle, busy, stuck or down
    ///
    /// It gives each bot's sandbox, its phase, its API port, whether Hermes answers there, its
    /// peers and its health.
    Ls(list::List),
    /// Checks that each bot answers and is traced, at the cost of one turn each
    ///
    /// A bot is traced when that turn's spans arrive. It also shows the store, each export and the
    /// webhook, and ends with `N ok, M failed`.
    Status(checks::Checks),
    /// Probes the sandboxes and one real handoff
    ///
    /// It probes each sandbox from inside, then passes a secret between two bots and finds that
    /// handoff as one tree. Its denied requests to swarm-test.invalid are not recorded, so it
    /// leaves no finding. It ends with `SUMMARY: N passed, M failed`.
    Test(checks::Checks),
    /// Removes the bots, with all that they remember, and keeps their traces
    ///
    /// Your keys and the image stay too.
    Down(lifecycle::Down),
    /// Talks to a bot
    ///
    /// On standard error it gives the session's id, the tree's id, and at a terminal each tool call
    /// as it arrives. Ctrl-C, SIGTERM or a closed terminal cancels the request.
    Chat(chat::Chat),
    /// Shows a bot's log
    Logs(logs::Logs),
    /// Checks a policy file, or shows and changes what a bot can reach
    #[command(subcommand)]
    Policy(policy::Command),
    /// Saves a bot's skills, memories, sessions and schedules, without credentials
    Snapshot(snapshot::Snapshot),
    /// Puts a snapshot back into a bot, and restarts it
    Restore(snapshot::Snapshot),
    /// Gives the video bot a clip
    VideoAdd(video::AddVideo),
    /// Traces the bots that NVIDIA's bash tool runs, by replacing its collector
    Adopt(adopt::Adopt),
    /// Keep one bot going on OpenShell; `up` starts this
    #[command(hide = true)]
    Supervise { folder: PathBuf },
    /// Fail unless a server answers; `doctor` runs this in a container
    #[command(hide = true)]
    Reach { url: reqwest::Url },
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Doctor(command) => return command.doctor().await,
            Self::Status(command) => return command.status().await,
            Self::Test(command) => return command.test().await,
            Self::Key(command) => command.run().await?,
            Self::Up(command) => command.run().await?,
            Self::Add(command) => command.run().await?,
            Self::Rm(command) => command.run().await?,
            Self::Stop(command) => command.stop().await?,
            Self::Start(command) => command.start().await?,
            Self::Restart(command) => command.restart().await?,
            Self::Cancel(command) => command.run().await?,
            Self::Ls(command) => command.run().await?,
            Self::Down(command) => command.run().await?,
            Self::Chat(command) => command.run().await?,
            Self::Logs(command) => command.run().await?,
            Self::Policy(command) => command.run().await?,
            Self::Snapshot(command) => command.take().await?,
            Self::Restore(command) => command.restore().await?,
            Self::VideoAdd(command) => command.run().await?,
            Self::Supervise { folder } => swarm_deploy::supervise(&folder).await?,
            Self::Reach { url } => swarm_deploy::reach(&url).await?,
            Self::Adopt(command) => command.run().await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
