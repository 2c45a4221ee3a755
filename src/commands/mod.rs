//! One thin file per command.

mod backup;
mod bot;
mod check;
#[cfg(feature = "cluster")]
mod cluster;
mod collect;
mod compare;
mod completions;
mod demo;
mod deploy;
mod export;
mod findings;
mod gateway;
mod import;
mod mcp;
mod problems;
mod purge;
mod reference;
mod routes;
mod sessions;
mod sql;
mod store;
mod token;
mod traces;
mod ui;
mod view;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Demo),
    Collect(Box<collect::Collect>),
    Import(import::Import),
    Traces(traces::Traces),
    Sql(sql::Sql),
    Export(Box<export::Export>),
    Findings(findings::Findings),
    Problems(problems::Problems),
    Compare(compare::Compare),
    Sessions(sessions::Sessions),
    Bot(bot::Bot),
    Routes(routes::Routes),
    Ui(ui::Ui),
    Mcp(mcp::Mcp),
    View(Box<view::View>),
    #[cfg(feature = "cluster")]
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    Store(store::Store),
    Check(check::Check),
    Backup(backup::Backup),
    Purge(purge::Purge),
    Token(token::Token),
    #[command(flatten)]
    Deploy(deploy::Command),
    Gateway(gateway::Gateway),
    Completions(completions::Completions),
    #[command(hide = true)]
    Reference(reference::Reference),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo(command) => command.run().await,
            Self::Collect(command) => command.run().await,
            Self::Import(command) => command.run().await,
            Self::Traces(command) => command.run().await,
            Self::Sql(command) => command.run().await,
            Self::Export(command) => command.run().await,
            Self::Findings(command) => command.run().await,
            Self::Problems(command) => command.run().await,
            Self::Compare(command) => command.run().await,
            Self::Sessions(command) => command.run().await,
            Self::Bot(command) => command.run().await,
            Self::Routes(command) => command.run().await,
            Self::Ui(command) => command.run().await,
            Self::Mcp(command) => command.run().await,
            Self::View(command) => command.run().await,
            #[cfg(feature = "cluster")]
            Self::Cluster(command) => command.run().await,
            Self::Store(command) => command.run().await,
            Self::Check(command) => command.run().await,
            Self::Backup(command) => command.run().await,
            Self::Purge(command) => command.run().await,
            Self::Token(command) => command.run(),
            Self::Deploy(command) => command.run().await,
            Self::Gateway(command) => command.run().await,
            Self::Completions(command) => command.run(),
            Self::Reference(command) => command.run(),
        }
    }
}
