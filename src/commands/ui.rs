//! `swarm ui`

use std::process::ExitCode;

use anyhow::Context;
use swarm_model::error::Problem;
use swarm_server::settings::Address;
use swarm_server::{Listen, Location, Server, Settings};

use crate::settings::Spans;
use crate::terminal::{self, Interrupt};

/// Prints the dashboard's address with its token, and serves it if no collector runs
#[derive(clap::Args)]
pub struct Ui {
    /// Where to serve it, if no collector runs
    #[arg(long, env = "SWARM_UI", value_name = "ADDR", default_value = "127.0.0.1:4320")]
    ui: Address,
    #[command(flatten)]
    spans: Spans,
}

impl Ui {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let location = self.spans.to_read()?;
        if swarm_server::is_served(&location.folder()).await? {
            return print_url(&location).map(|()| ExitCode::SUCCESS);
        }
        let interrupt = Interrupt::listen()?;
        // Looking at a store must not delete from it.
        let settings = Settings::from_env()?.without_retention();
        let server =
            Server::start(&location, Listen { ui: self.ui, ..Listen::off() }, &settings).await?;
        print_url(&location)?;
        terminal::note("Serving the dashboard until you press Ctrl-C.");
        server.run_until(interrupt.arrival()).await;
        server.stop().await?;
        Ok(ExitCode::SUCCESS)
    }
}

fn print_url(location: &Location) -> anyhow::Result<()> {
    let url = swarm_server::dashboard_url(&location.folder())?.context(
        Problem::input("the dashboard is off").hint("give the collector an address with --ui"),
    )?;
    Ok(terminal::print(url)?)
}
